"""The grid of ensemble size by beam width."""

from collections.abc import Sequence

from reports.schema import Column
from reproductions.experiment.design import Row, Table
from reproductions.experiment.lab import Lab
from reproductions.job import Job

_SPEED = Column(key="sentences_per_second", label="Sentences a second", digits=0)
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
    cells = [
        Row(
            f"ensemble{size}-beam{beam}" + (f"-alpha{alpha:g}" if len(alphas) > 1 else ""),
            f"{size} model{'s' * (size > 1)}, beam {beam}"
            + (f", alpha {alpha:g}" if len(alphas) > 1 else ""),
            lab.decode(models[:size], beam, alpha=alpha),
            alpha=alpha,
        )
        for alpha in alphas or [lab.settings.decoding.alpha]
        for size in ensembles
        for beam in beams
        if size <= len(models)
    ]
    table = Table(
        id="grid",
        title="Ensemble size and beam width",
        kind="grid",
        columns=[*_COLUMNS[lab.paper.task], _SPEED],
        rows=[cell.id for cell in cells],
        note="Speeds are those of each cell's own job, which may have shared the machine with others.",
    )
    return cells, table
