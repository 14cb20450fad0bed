"""What `Translator.inspect` returns."""

from pathlib import Path

from datamodules.storage.stored import write_atomically
from lightning_modules.inspection.findings import list_findings
from lightning_modules.inspection.page import render_page, render_svg
from lightning_modules.inspection.record import Record


class Inspection(Record):
    """The search for one sentence. A notebook displays it as a page."""

    def findings(self) -> list[str]:
        """What the search shows, in a few sentences."""
        return list_findings(self)

    def save(self, file: str | Path) -> None:
        """Writes an HTML page that needs no other file, or only the tree if the name ends in .svg."""
        path = Path(file)
        if path.suffix.lower() == ".svg":
            write_atomically(path, render_svg(self))
        else:
            write_atomically(path, render_page(self, whole_page=True))

    def _repr_html_(self) -> str:
        return render_page(self, whole_page=False)

    def __repr__(self) -> str:
        return f"<Inspection of {self.sentence!r} at beam {self.beam}: {self.translation!r}>"
