"""The columns and rows that the captioning papers share."""

from reports.schema import Column
from reproductions.design.design import Jobs, Row
from reproductions.jobs.job import Job
from reproductions.tasks.captioning.lab import CaptionLab
from reproductions.verdicts.tables import BLEU4, CIDER

COLUMNS = [BLEU4, Column(key="meteor", label="METEOR", digits=1), CIDER]
METEOR_NOTE = "Our METEOR needs Java and pycocoevalcap, and is of the first seed."


def row(
    lab: CaptionLab, name: str, label: str, jobs: Jobs, published: tuple[float, ...] = (), note: str = ""
) -> Row:
    """`published` is in the order of COLUMNS."""
    values = dict(zip((column.key for column in COLUMNS), published, strict=False))
    return Row(name, label, jobs, values, note, lab.meteor(jobs))


def nic(lab: CaptionLab, member: int) -> Job:
    return lab.train("nic", member)


def departures(lab: CaptionLab) -> list[str]:
    encoder = lab.settings.data.encoder
    cnn = "a small untrained one" if encoder == "random" else encoder
    return [
        f"The CNN is {cnn}, with its features centred and scaled. The paper's is of the GoogLeNet family.",
        "The LSTM cell is the standard one. The paper prints one without biases or the output's tanh.",
        "The paper states no recipe, so the one called the paper's is that of the authors' released code.",
    ]
