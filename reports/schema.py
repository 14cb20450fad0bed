"""The stored form of a paper's results (results.json), which every renderer reads.

Paths are relative to the folder that holds results.json.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

RESULTS_FORMAT = 1
RESULTS_NAME = "results.json"
MEAN_SUFFIX = "-mean"  # row ID holds the first seed and its outputs, and row ID-mean the mean over seeds


def file_stem(identifier: str) -> str:
    """The name of the files that belong to a row, a table or a figure."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", identifier).strip(".-")[:100] or "unnamed"


class Data(BaseModel):
    name: str
    synthetic: bool
    own: bool = False  # the user gave the files
    langs: list[str] = []
    sha256: str = ""
    sizes: dict[str, int] = {}  # items per split


class Row(BaseModel):
    """One system under one decoding setting."""

    id: str
    label: str
    published: float | None = None  # the paper's value for its table's first column
    published_scores: dict[str, float] = {}  # keyed like `scores`
    scores: dict[str, float] | None = None  # None: not run
    hypotheses: str | None = None  # a text file, one line per test item
    alignments: str | None = None  # JSON Lines, an Alignment for each test item
    copies: str | None = None  # JSON Lines of Copy
    submission: str | None = None  # captions in COCO's results format
    models: list[str] = []
    system: str | None = None
    ensemble: int | None = None
    beam: int | None = None
    alpha: float | None = None
    combine: Literal["probability", "log-probability"] | None = None  # what a grid's ensemble averages
    subsets: int | None = None  # a grid's `scores` are means over this many subsets of the members
    subset_range: tuple[float, float] | None = None  # the lowest and highest of them, in the first column
    against_choice: tuple[float, float] | None = None  # paired 95% interval of this cell less the chosen one
    note: str = ""
    seeds: int = 1  # above 1, `scores` are means over that many trained models; the outputs are the first's
    intervals: dict[str, tuple[float, float]] = {}  # 95%, over seeds and test items; keyed like `scores`
    # Every seed's scores, on the row with the plain id. Empty on row ID-mean and in older results.
    seed_scores: list[dict[str, float]] = []
    seed_numbers: list[int] = []  # the seed behind each (an ensemble's first); empty if none was trained here


class Column(BaseModel):
    key: str  # into a row's `scores` and `published_scores`
    label: str
    digits: int = 2


class Table(BaseModel):
    """A "grid" table's rows are the cells of ensemble size x beam width, for each alpha."""

    id: str
    title: str
    kind: Literal["list", "grid"] = "list"
    columns: list[Column]
    rows: list[str]  # a row may stand in several tables
    published_on: str = ""  # the data behind the published values, e.g. "WMT'14 newstest2014"
    note: str = ""


Reason = Literal[
    "not-run",
    "not-testable",
    "premise-unmet",
    "too-little-data",
    "not-learnt",
    "one-seed",
    "seeds-disagree",
    "within-noise",
]
# What an interval knows of the spread over seeds.
SeedSpread = Literal[
    "measured",  # every trained side has several seeds
    "borrowed",  # a side has one, and is taken to vary as much as the other side, or as its members
    "same-models",  # both sides come from one model or ensemble, and the verdict is about that one
    "given",  # no side was trained by this run, and the verdict is about those very systems
    "unknown",  # a side has one seed and there is no spread to borrow, so there is no verdict
]


class Side(BaseModel):
    """The models behind one of the two numbers that a claim compares."""

    seeds: int  # models, or ensembles; 0 for a system without any, such as the phrase-based one
    ensemble: int = 1  # the members of each
    range: tuple[float, float] | None = None  # of the number over those seeds, where there are several


class Claim(BaseModel):
    """A finding, as a measured effect. It holds when the effect's whole interval lies within `bounds`."""

    id: str
    statement: str
    verdict: Literal["holds", "unresolved", "contradicted"]
    reason: Reason | None = None  # why it is unresolved
    remedy: str = ""  # what would resolve it, such as "add --with-baseline"
    ours: bool = False  # the source makes no such claim
    source: Literal["paper", "lecture", "note"] = "paper"  # who makes the claim, unless it is ours
    margin: float = 0.0  # of a claim that says "no worse" or "at most"
    either_way: bool = False  # it says that nothing changes, and holds when the difference is within `margin`
    metric: str
    compared: tuple[float, float] | None = None  # the effect is the first less the second
    compared_names: tuple[str, str] | None = None
    bounds: tuple[float | None, float | None] = (0, None)  # it holds between these; None is open
    level: bool = False  # `effect` is one measured quantity, such as a share kept, and no difference
    rows: list[str] = []
    published_effect: float | None = None
    effect: float | None = None  # None: the rows it needs were not run
    interval: tuple[float, float] | None = None  # 95%, over seeds and test items
    seeds: int = 1  # trained models (or ensembles) on the side that has fewer; 0 if neither has any
    sides: list[Side] = []  # in the order of `compared`
    seed_spread: SeedSpread | None = None  # None: not measured, or in older results
    seed_effects: list[float] = []  # the effect under each seed; empty where the sides' seeds do not pair up
    note: str = ""


class Series(BaseModel):
    label: str
    x: list[float]
    y: list[float | None]
    low: list[float] | None = None  # with `high`: a band, or error bars in a figure with `x_ticks`
    high: list[float] | None = None
    published: bool = False


class _Figure(BaseModel):
    id: str
    title: str
    caption: str = ""


class LineFigure(_Figure):
    kind: Literal["lines"] = "lines"
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    log_y: bool = False
    x_ticks: list[str] | None = None  # names for the first series' x values, such as length bins
    counts: list[int] | None = None  # test items behind each of the first series' x values


class Point(BaseModel):
    x: float
    y: float
    label: str
    group: str = ""


class ScatterFigure(_Figure):
    kind: Literal["scatter"] = "scatter"
    x_label: str
    y_label: str
    points: list[Point]


class CostFigure(LineFigure):
    """A grid's quality against its cost. It is drawn from the rows, and never stored."""

    beams: list[list[int]]  # of each series' cells
    choice: tuple[float, float] | None


class Alignment(BaseModel):
    source: list[str]
    target: list[str]
    weights: list[list[float]]  # [target][source]

    @property
    def is_empty(self) -> bool:
        return not self.source or not self.target

    @model_validator(mode="after")
    def _has_its_shape(self) -> Self:
        if not self.is_empty and list(map(len, self.weights)) != [len(self.source)] * len(self.target):
            raise ValueError("an alignment needs one weight for each pair of source and target token")
        return self


class AlignmentFigure(_Figure):
    kind: Literal["alignments"] = "alignments"
    panels: list[Alignment]


Figure = Annotated[LineFigure | ScatterFigure | AlignmentFigure, Field(discriminator="kind")]


class Item(BaseModel):
    source: str = ""  # for captions, the file's name
    references: list[str | None] = []
    image: str | None = None


class Copy(BaseModel):
    """The training pair whose target a system wrote for the test item with this index."""

    item: int
    source: str
    target: str


class EvaluationSet(BaseModel):
    items: str  # JSON Lines of Item


class TrainedModel(BaseModel):
    name: str
    folder: str  # the model folder
    job: str  # the training job's folder, which holds metrics.jsonl and wandb/
    wandb_id: str
    system: str
    seed: int
    parameters: int
    steps: int
    seconds: float
    tokens_per_second: float
    valid_perplexity: float
    pairs: int | None = None  # that it trained on
    precision: str = ""  # of training's arithmetic, as the setting training.precision names it
    padding_waste: float = 0.0
    curves: dict[str, list[tuple[int, float]]] = {}  # metric -> (step, value), thinned


class Provenance(BaseModel):
    command: list[str]
    settings: dict[str, Any]
    seeds: list[int]
    data_checksums: dict[str, str]
    commit: str | None
    versions: dict[str, str]
    hardware: str
    finished: str  # ISO 8601, UTC
    seconds: float  # of this command
    job_seconds: float  # summed over the jobs behind the results, whenever they ran
    signatures: dict[str, str] = {}
    request: dict[str, Any] | None = None  # what `rerun` needs to ask for the same experiment again


class Choice(BaseModel):
    """The cheapest cell of a grid that validation data cannot tell from the best."""

    row: str
    ties: list[str] = []


class Results(BaseModel):
    format: int = RESULTS_FORMAT
    paper: str
    title: str
    citation: str
    task: Literal["translation", "captioning", "reverse-copy"]
    scale: str
    recipe: Literal["paper", "modern", "mixed"] | None = None  # None: stored before there were two
    dir: str  # the folder that holds it; `report` corrects it after a move
    data: Data
    rows: list[Row]
    tables: list[Table]
    choice: Choice | None = None  # None without a grid, or without validation data
    no_choice: str = ""  # a sentence that says why a grid has none
    varied: dict[str, list[str]] = {}  # settings that differ between rows, with a study's values
    claims: list[Claim] = []
    wrong_by_chance: float | None = None  # at most this many verdicts, on average: 5% of the claims weighed
    figures: list[Figure] = []
    departures: list[str] = []
    warnings: list[str] = []  # reasons to distrust the numbers, such as test sentences found in training
    test: EvaluationSet | None = None
    evidence: str | None = None  # the file that ties each number to its per-item counts, for `verify`
    training: list[TrainedModel] = []
    provenance: Provenance
