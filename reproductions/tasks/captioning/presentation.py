"""The columns and rows that the captioning papers share."""

from reports.schema import Column
from reproductions.experiment.design import Entry
from reproductions.runner import Job
from reproductions.tasks.captioning.lab import CaptionLab

COLUMNS = [
    Column(key="bleu4", label="BLEU-4", digits=1),
    Column(key="meteor", label="METEOR", digits=1),
    Column(key="cider", label="CIDEr", digits=1),
]
METEOR_NOTE = "Our METEOR needs Java and pycocoevalcap."


def entry(
    lab: CaptionLab, name: str, label: str, job: Job | None, published: tuple[float, ...] = (), note: str = ""
) -> Entry:
    """`published` is in the order of COLUMNS."""
    values = dict(zip((column.key for column in COLUMNS), published, strict=False))
    return Entry(name, label, job, values, note, lab.meteor(job))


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
