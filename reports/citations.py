"""BibTeX for the papers and the data that a report used, chosen from references.bib."""

import re
from pathlib import Path

from reports.schema import Results

_OF_SYSTEM = {
    "sutskever": "sutskever2014",
    "cho": "cho2014",
    "bahdanau": "bahdanau2015",
    "show-and-tell": "vinyals2015",
}
_OF_DATA = {  # by a pattern for the data's name
    r"^multi30k\b": ["elliott2016", "elliott2017"],
    r"^(WMT'14|News Commentary v9)": ["bojar2014"],
    r"\bcoco\b": ["lin2014", "chen2015"],
}


def bibtex(results: Results) -> str:
    """The papers that the citation names by arXiv number, those of the trained systems, and the data's."""
    keys = [_OF_SYSTEM[model.system] for model in results.training if model.system in _OF_SYSTEM]
    for pattern, cited in _OF_DATA.items():
        if re.search(pattern, results.data.name, re.IGNORECASE):
            keys += cited
    marks = [*(f"{{{key}," for key in keys), *re.findall(r"arXiv:\d{4}\.\d{4,5}", results.citation)]
    entries = Path(__file__).with_name("references.bib").read_text("utf-8").strip().split("\n\n")
    return "\n".join(f"{entry}\n" for entry in entries if any(mark in entry for mark in marks))
