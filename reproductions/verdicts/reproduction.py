"""A run's results as Python sees them: tables for pandas, and a display for notebooks."""

import html
import os
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from tabulate import tabulate

from reports import files, tables, words
from reports.schema import MEAN_SUFFIX, Results, Row

if TYPE_CHECKING:
    import pandas as pd

_CLAIM_COLUMNS = ["id", "verdict", "reason", "effect", "low", "high", "published", "metric", "statement"]


class Reproduction:
    """What `reproduce` and `load_results` return."""

    def __init__(self, results: Results, wandb_report: str | None = None) -> None:
        self.results = results  # all that results.json holds
        self.wandb_report = wandb_report  # the address of the Report that this call saved

    @property
    def folder(self) -> Path:
        return Path(self.results.dir)

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def scores(self) -> "pd.DataFrame":
        """A line for each row, seed and measure. `seed` is missing where a score is not one seed's."""
        import pandas as pd

        rows = {row.id: row for row in self.results.rows}
        lines = []
        for row in rows.values():
            first_seeds = rows.get(row.id.removesuffix(MEAN_SUFFIX), row)
            if first_seeds is not row and first_seeds.seed_scores:
                continue  # only the mean of those
            search = row.ensemble, row.beam, row.alpha
            for seed, scores in self._by_seed(row):
                lines += [(row.id, seed, measure, value, *search) for measure, value in scores.items()]
        frame = pd.DataFrame(lines, columns=["row", "seed", "measure", "value", "ensemble", "beam", "alpha"])
        return frame.astype(
            dict.fromkeys(["seed", "ensemble", "beam"], "Int64") | {"value": float, "alpha": float}
        )

    def claims(self) -> "pd.DataFrame":
        """A line for each claim. `low` and `high` are the ends of the effect's 95% interval."""
        import pandas as pd

        lines = []
        for claim in self.results.claims:
            low, high = claim.interval or (None, None)
            lines.append(claim.model_dump() | {"low": low, "high": high, "published": claim.published_effect})
        frame = pd.DataFrame(lines, columns=_CLAIM_COLUMNS)
        return frame.astype(dict.fromkeys(["effect", "low", "high", "published"], float))

    def __repr__(self) -> str:
        return f"<Reproduction of {self.results.paper} at {self.results.scale} scale, in {self.folder}>"

    def _repr_html_(self) -> str:
        results = self.results
        warnings = [f"Warning: {warning}" for warning in words.warnings(results)]
        opening = [words.run_title(results), *warnings, f"The figures and departures are in {self.report}."]
        parts = [f"<p>{html.escape(text)}</p>" for text in opening]
        for table in results.tables:
            parts += [_as_html(sheet) for sheet in tables.sheets(results, table)]
        claims = self.claims().query("reason != 'not-run'")
        return "\n".join([*parts, claims.to_html(index=False, na_rep="", float_format="{:.2f}".format)])

    def _by_seed(self, row: Row) -> list[tuple[int | None, dict[str, float]]]:
        if (row.subsets or 1) > 1:
            return [(None, row.scores or {})]
        if row.seed_scores:
            return list(zip_longest(row.seed_numbers, row.seed_scores))
        # Older results hold only the first seed's scores, and the mean in a row of its own.
        seed_of = {model.folder: model.seed for model in self.results.training}
        seed = seed_of.get(row.models[0]) if row.models and row.seeds == 1 else None
        return [(seed, row.scores or {})]


def load_results(folder: str | os.PathLike[str]) -> Reproduction:
    """Opens a run's folder, or the results.json in it. Nothing runs."""
    path = Path(folder).expanduser()
    return Reproduction(files.load_results(path.parent if path.name == files.RESULTS_NAME else path))


def _as_html(sheet: tables.Sheet) -> str:
    headings, *lines = ([tables.bracketed(cell) for cell in line] for line in (sheet.headings, *sheet.lines))
    body = tabulate(lines, headings, "html", disable_numparse=True)
    return f"<h4>{html.escape(sheet.title)}</h4>{body}<p>{html.escape(' '.join(sheet.notes))}</p>"
