"""The grid of ensemble size by beam width."""

from collections.abc import Sequence
from itertools import product

from reports.schema import Column
from reproductions.design.design import Row, Table
from reproductions.design.lab import Lab
from reproductions.jobs.job import Job
from reproductions.verdicts.tables import COST

COST_NOTE = (
    "The cost is counted, so the machine's load cannot change it: models x beam width x (words written + 1)."
)
_COLUMNS = {
    "translation": [
        Column(key="bleu", label="sacreBLEU"),
        Column(key="length_ratio", label="Length ratio", digits=3),
    ],
    "captioning": [
        Column(key="cider", label="CIDEr", digits=1),
        Column(key="bleu4", label="BLEU-4", digits=1),
    ],
}


def grid(
    lab: Lab,
    models: Sequence[Job],
    ensembles: Sequence[int],
    beams: Sequence[int],
    alphas: Sequence[float] = (),
) -> tuple[list[Row], Table]:
    cells = []
    for alpha, size, beam in product(alphas or [lab.settings.decoding.alpha], ensembles, beams):
        if size > len(models):
            continue
        name = f"ensemble{size}-beam{beam}"
        label = f"1 model, beam {beam}" if size == 1 else f"{size} models, beam {beam}"
        if len(alphas) > 1:
            name, label = f"{name}-alpha{alpha:g}", f"{label}, alpha {alpha:g}"
        cells.append(Row(name, label, lab.decode(models[:size], beam, alpha=alpha), alpha=alpha))
    table = Table(
        id="grid",
        title="Ensemble size and beam width",
        kind="grid",
        columns=[*_COLUMNS[lab.paper.task], COST],
        rows=[cell.id for cell in cells],
        note=COST_NOTE,
    )
    return cells, table
