"""How the translation papers measure length: always as the share of BLEU that is kept, and never in points.

On joined sentences the share is of the same model's one-by-one translations. On natural text it is of the
model's BLEU on the shorter sentences.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reports.schema import Column, LineFigure, Series
from reproductions.design.design import Design, Jobs, Row, Subset, Table, Term, each
from reproductions.jobs.job import Job
from reproductions.scoring.evidence import KEPT_ON_SUBSET
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.figures import measured_series
from reproductions.verdicts.judge import FEWEST_ITEMS
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.selection import were_run
from reproductions.verdicts.tables import TOKENIZED

LONG_WORDS = 30  # the limit of Cho's and Bahdanau's short models, beyond which their curves part
KEPT_MARGIN = 10  # in percentage points: two shares that lie closer than this count as the same
RUN_LENGTH = "run `length`, which joins sentences"
_BAND = "A band is a 95% interval over seeds and joined items."


def longer_than(words: int) -> Subset:
    """Empty unless both these sentences and the others are enough to measure."""

    def subset(outcome: Outcome) -> np.ndarray:
        long = outcome.of_items("words") > words
        return long & (min(long.sum(), (~long).sum()) >= FEWEST_ITEMS)

    return subset


def kept_on_long(jobs: Jobs, weight: float = 1, words: int = LONG_WORDS) -> Term:
    """On natural text. Its claim's metric is KEPT_ON_SUBSET."""
    return Term(weight, jobs, longer_than(words), KEPT_ON_SUBSET)


def natural_note(outcome: Outcome, words: int = LONG_WORDS) -> str:
    lengths = outcome.of_items("words")
    return (
        f"The share is tokenised BLEU on the sentences of over {words} words, as a percentage of that on the "
        f"others. We have {(lengths > words).sum():,} of them, and the longest has {lengths.max()} words."
    )


@dataclass(frozen=True)
class JoinedTest:
    """Systems on the evaluation set, joined 1, 2, ... sentences at a time."""

    lab: TextLab
    labels: Mapping[str, str]  # by row id, like the next
    jobs: Mapping[str, Sequence[Job]]  # one for each seed

    @classmethod
    def of(cls, lab: TextLab, systems: Mapping[str, tuple[str, Jobs]]) -> "JoinedTest":
        """`systems` gives a label and the one-by-one outputs for each row id."""
        return cls(
            lab,
            {name: label for name, (label, _) in systems.items()},
            {name: [lab.joined(job) for job in each(outputs)] for name, (_, outputs) in systems.items()},
        )

    @property
    def counts(self) -> list[int]:
        return [1, *self.lab.join_counts]

    @property
    def longest_trained(self) -> int:
        return self.lab.settings.data.join

    @property
    def kept(self) -> str:
        """The measure of the claims: the share that is kept on the longest runs of training."""
        return f"kept_{self.longest_trained}"

    def row_id(self, name: str) -> str:
        return f"{name}-joined"

    def rows(self) -> list[Row]:
        return [
            Row(self.row_id(name), self.labels[name], jobs, only_mean=True)
            for name, jobs in self.jobs.items()
        ]

    def tables(self) -> list[Table]:
        rows = [self.row_id(name) for name in self.jobs]
        kept = [Column(key=f"kept_{n}", label=f"% kept, {n} joined", digits=1) for n in self.counts[1:]]
        bleu = [Column(key=f"bleu_joined_{n}", label=f"BLEU, {_joined(n)}") for n in self.counts]
        ratios = [Column(key=f"length_ratio_{n}", label=f"Length ratio, {_joined(n)}") for n in self.counts]
        return [
            Table(
                "joined-kept",
                "The share of BLEU that is kept on joined sentences",
                rows,
                kept,
                note=self.note,
            ),
            Table(
                "joined-ratio",
                "The outputs' length on joined sentences",
                rows,
                ratios,
                note="Below 1, the outputs are shorter than the references.",
            ),
            Table(
                "joined-bleu",
                "Tokenised BLEU on joined sentences",
                rows,
                bleu,
                note="Joining alone raises BLEU, since words then match across sentences.",
            ),
        ]

    def note(self, outcome: Outcome) -> str:
        words = ", ".join(f"{mean:.0f}" for mean in self._source_words(outcome)[1:])
        return (
            f"{self._made_how()} Joined {', '.join(map(str, self.counts[1:]))} at a time, they average "
            f"{words} words. The share is BLEU on them, as a percentage of the BLEU of the same system's "
            "one-by-one translations, joined afterwards."
        )

    def figures(self, outcome: Outcome, published: str, names: Sequence[str] = ()) -> list[LineFigure]:
        """BLEU against length, and then the share kept, for the systems `names` or for all."""
        x = self._source_words(outcome)
        systems = [name for name in names or self.jobs if were_run(outcome, self.jobs[name])]

        def curve(name: str, measure: str) -> Series:
            points = [outcome.measure(self.jobs[name], f"{measure}_{count}") for count in self.counts]
            return measured_series(outcome, self.labels[name], x, points)

        def figure(name: str, title: str, measure: str, y_label: str, caption: str) -> LineFigure:
            return LineFigure(
                id=name,
                title=title,
                caption=f"{caption} {self._made_how()} {_BAND}".strip(),
                x_label="Source length in words, by joining sentences",
                y_label=y_label,
                series=[curve(system, measure) for system in systems],
            )

        kept = "100 means that joining costs nothing against translating one by one."
        return [
            figure(
                "bleu-by-joined-length",
                "BLEU against length, on joined sentences",
                "bleu_joined",
                TOKENIZED.label,
                published,
            ),
            figure("kept-by-joined-length", "The share of BLEU kept", "kept", "BLEU kept, %", kept),
        ]

    def _source_words(self, outcome: Outcome) -> list[float]:
        words = outcome.of_items("words")
        return [float(words.sum() / np.ceil(len(words) / count)) for count in self.counts]

    def _made_how(self) -> str:
        captions = getattr(self.lab.corpus.source, "kind", "") == "multi30k"
        return (
            "The long sentences are not natural: they are unrelated "
            f"{'captions' if captions else 'sentences'} joined end to end. Training joined up to "
            f"{self.longest_trained}."
        )


def with_joined_test(design: Design, lab: TextLab, names: Sequence[str]) -> Design:
    """Under `data.join`, adds the tables and figures of these rows on joined sentences."""
    if not lab.join_counts:
        return design
    joined = JoinedTest.of(lab, {row.id: (row.label, row.jobs) for row in design.rows if row.id in names})
    return replace(
        design,
        rows=[*design.rows, *joined.rows()],
        tables=[*design.tables, *joined.tables()],
        figures=lambda outcome: [*design.figures(outcome), *joined.figures(outcome, "")],
    )


def _joined(count: int) -> str:
    return "one by one" if count == 1 else f"{count} joined"
