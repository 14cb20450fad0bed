"""Koehn and Knowles (2017), the sixth challenge: BLEU against beam width, and whose fault an error is."""

from typing import Any

from reports.schema import Column
from reproductions import bahdanau2015
from reproductions.design.design import Claim, Design, Paper, Plot, Row, Table, beats, better
from reproductions.design.settings import BeamExperiment
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.figures import At, score_plot
from reproductions.verdicts.tables import COST, SACREBLEU, TOKENIZED

_CURVES = {"unnormalised": 0.0, "normalised": 1.0}
_LENGTH = Column(key="length_ratio", label="Length ratio", digits=3)
_LOG_PROB = Column(key="log_prob", label="Log-probability")
_REFERENCE = Column(key="reference_wins", label="Reference outranks the output, %", digits=1)
_CAPTIONS = [
    (SACREBLEU, "Published: wide beams hurt, and normalisation delays that."),
    (_LENGTH, "Published: wide beams hurt mainly by shortening the output."),
    (_LOG_PROB, "The mean over sentences. A wider beam finds what the model prefers, whether better or not."),
    (
        _REFERENCE,
        "These are surely errors of the search. It makes more, as the rising log-probability shows.",
    ),
]
_MORE_WIDTHS = "give experiment.beams a width below 4 and one far above it"
_NARROW = 4  # the narrowest of the paper's best widths
_LECTURE_ALPHA = 0.65  # the middle of the 0.6 to 0.7 that the lecture quotes
_ALPHAS = (0.0, 0.3, _LECTURE_ALPHA, 1.0, 1.3)
_ALPHA_MARGIN = 0.5


def _design(lab: TextLab) -> Design:
    beams = sorted(set(lab.settings.experiment.beams))
    narrow, wide = min(beams, key=lambda beam: abs(beam - _NARROW)), beams[-1]
    models = [bahdanau2015.train(lab, member) for member in lab.headline_seeds]

    def row(curve: str, beam: int) -> Row:
        outputs = [lab.decode([model], beam, alpha=_CURVES[curve], penalty="power") for model in models]
        weighed = dict.fromkeys((_LOG_PROB.key, _REFERENCE.key), [lab.likelihood(job) for job in outputs])
        label = f"Beam {beam}, {curve}"
        return Row(f"{curve}-beam{beam}", label, outputs, borrowed=weighed, alpha=_CURVES[curve])

    cells = {(curve, beam): row(curve, beam) for curve in _CURVES for beam in beams}
    greedy, best, widest = (cells["unnormalised", beam] for beam in (beams[0], narrow, wide))
    normalised = cells["normalised", wide]
    quoted = [lab.decode([model], alpha=_LECTURE_ALPHA, penalty="power") for model in models]
    lectures = Row("lecture-alpha", f"The lecture's α of {_LECTURE_ALPHA}", quoted)
    chosen = [lab.with_best_alpha(output, _ALPHAS) for output in quoted]
    validated = Row("validated-alpha", "The α that validates best", chosen)

    def compared(name: str, statement: str, winner: Row, loser: Row, **options: Any) -> Claim:
        first, second = (row.borrowed.get(options.get("metric", ""), row.jobs) for row in (winner, loser))
        terms = better(first if winner != loser else None, second)
        return Claim(name, statement, terms, [winner.id, loser.id], remedy=_MORE_WIDTHS, **options)

    def plot(measure: Column, caption: str) -> Plot:
        return score_plot(
            f"{measure.key.replace('_', '-')}-by-beam",
            {At(*cell, measure.key): row.borrowed.get(measure.key, row.jobs) for cell, row in cells.items()},
            "seeds",
            title=f"{measure.label}, by beam width",
            caption=f"{caption} A band spans the seeds.",
            x_label="Beam width",
            y_label=measure.label,
            log_x=True,
        )

    hurts = f"Without length normalisation, beam {wide} is worse than beam {narrow}."
    mends = f"At beam {wide}, length normalisation improves BLEU."
    return Design(
        rows=[*cells.values(), lectures, validated],
        tables=[
            Table(
                "errors",
                "Narrow and wide beams, and whose fault an error is",
                list(dict.fromkeys(row.id for row in (greedy, best, widest, normalised))),
                [TOKENIZED, _LENGTH, _LOG_PROB, _REFERENCE],
                note="Output and reference are scored from their text, under the row's own normalisation.",
            ),
            Table(
                "beams",
                "Beam width, without (α 0) and with (α 1) length normalisation",
                [row.id for row in cells.values()],
                [SACREBLEU, _LENGTH, _LOG_PROB, _REFERENCE, COST],
                note="The first seed. The paper gives curves and no table. Read off them, its best widths "
                "are 4 to 30, and 30 to 50 when normalised.",
                kind="grid",
            ),
            Table(
                "alpha",
                f"The strength of length normalisation, at beam {lab.settings.decoding.beam}",
                [lectures.id, validated.id],
                [TOKENIZED, _LENGTH, Column(key="chosen_alpha", label="Chosen α")],
                note=f"Each model chooses among {', '.join(f'{alpha:g}' for alpha in _ALPHAS)}, by its "
                "tokenised BLEU on the validation set.",
            ),
        ],
        claims=[
            compared("wide-beams-hurt", hurts, best, widest),
            compared("beam-helps", f"Beam {narrow} beats beam {beams[0]}.", best, greedy),
            compared("normalisation-helps-wide-beams", mends, normalised, widest),
            compared(
                "wide-beams-score-higher",
                f"Beam {wide} finds outputs that the model prefers to those of beam {narrow}.",
                widest,
                best,
                metric=_LOG_PROB.key,
                source="lecture",
                note="The model's own maximum is not the best translation.",
            ),
            beats(
                "lecture-alpha-suffices",
                f"An α of {_LECTURE_ALPHA} loses at most {_ALPHA_MARGIN} BLEU to the α that validates best.",
                validated,
                lectures,
                bounds=(None, _ALPHA_MARGIN),
                source="lecture",
                note="The lecture quotes 0.6 to 0.7 from Google's system. The margin is ours.",
            ),
        ],
        figures=[plot(*described) for described in _CAPTIONS],
        departures=[
            "The model is bahdanau2015's rnnsearch-long, so the departures in its data and settings are from "
            "that paper. Koehn and Knowles used their own systems, on other languages, and beams up to 1,000."
        ],
    )


PAPER = Paper(
    name="koehn2017",
    title="Six Challenges for Neural Machine Translation: beam search",
    citation="Koehn and Knowles (2017), arXiv:1706.03872",
    system="bahdanau",
    config="koehn2017",
    experiment=BeamExperiment,
    design=_design,
    main_model=bahdanau2015.train,
    varies=(*bahdanau2015.PAPER.varies, "decoding.beam", "decoding.alpha", "decoding.penalty"),
)
