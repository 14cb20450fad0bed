"""Koehn and Knowles (2017), the sixth challenge: BLEU against beam width, and whose fault an error is."""

from reports.schema import Column
from reproductions import bahdanau2015
from reproductions.design.design import Claim, Design, Paper, Plot, Row, Table, better
from reproductions.design.settings import BeamExperiment
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.figures import At, score_plot
from reproductions.verdicts.tables import COST, SACREBLEU, TOKENIZED

Cell = tuple[str, int]  # a curve and a width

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
        "These are surely errors of the search. It makes many more, as the rising log-probability shows.",
    ),
]
_MORE_WIDTHS = "give experiment.beams a width below 4 and one far above it"
_NARROW = 4  # the narrowest of the paper's best widths
_LECTURE_ALPHA = 0.65  # the middle of the 0.6 to 0.7 that the lecture quotes
_ALPHAS = (0.0, 0.3, _LECTURE_ALPHA, 1.0, 1.3)
_ALPHA_MARGIN = 0.5


def _design(lab: TextLab) -> Design:
    beams = sorted(set(lab.settings.experiment.beams))
    narrow = min(beams, key=lambda beam: abs(beam - _NARROW))
    greedy, best, wide = (("unnormalised", beam) for beam in (beams[0], narrow, beams[-1]))
    claimed = list(dict.fromkeys([greedy, best, wide, ("normalised", beams[-1])]))
    models = [bahdanau2015.train(lab, member) for member in lab.headline_seeds]
    jobs = {
        (curve, beam): [lab.decode([model], beam, alpha=alpha, penalty="power") for model in models]
        for curve, alpha in _CURVES.items()
        for beam in beams
    }
    weighed = {cell: [lab.likelihood(output) for output in outputs] for cell, outputs in jobs.items()}
    quoted = [lab.decode([model], alpha=_LECTURE_ALPHA, penalty="power") for model in models]
    validated = [lab.with_best_alpha(output, _ALPHAS) for output in quoted]

    def name(cell: Cell) -> str:
        return f"{cell[0]}-beam{cell[1]}"

    def row(cell: Cell) -> Row:
        borrowed = dict.fromkeys((_LOG_PROB.key, _REFERENCE.key), weighed[cell])
        return Row(
            name(cell), f"Beam {cell[1]}, {cell[0]}", jobs[cell], borrowed=borrowed, alpha=_CURVES[cell[0]]
        )

    def compared(claim: str, statement: str, winner: Cell, loser: Cell) -> Claim:
        terms = better(jobs[winner] if winner != loser else None, jobs[loser])
        return Claim(claim, statement, terms, [name(winner), name(loser)], remedy=_MORE_WIDTHS)

    def plot(measure: Column, caption: str) -> Plot:
        measured = weighed if measure in (_LOG_PROB, _REFERENCE) else jobs
        return score_plot(
            f"{measure.key.replace('_', '-')}-by-beam",
            {At(*cell, measure.key): outputs for cell, outputs in measured.items()},
            "seeds",
            title=f"{measure.label}, by beam width",
            caption=f"{caption} A band spans the seeds.",
            x_label="Beam width",
            y_label=measure.label,
            log_x=True,
        )

    return Design(
        rows=[
            *(row(cell) for cell in jobs),
            Row("lecture-alpha", f"The lecture's α of {_LECTURE_ALPHA}", quoted),
            Row("validated-alpha", "The α that validates best", validated),
        ],
        tables=[
            Table(
                "errors",
                "Narrow and wide beams, and whose fault an error is",
                [name(cell) for cell in claimed],
                [TOKENIZED, _LENGTH, _LOG_PROB, _REFERENCE],
                note="Output and reference are scored from their text, under the row's own normalisation.",
            ),
            Table(
                "beams",
                "Beam width, without (α 0) and with (α 1) length normalisation",
                [name(cell) for cell in jobs],
                [SACREBLEU, _LENGTH, _LOG_PROB, _REFERENCE, COST],
                note="The first seed. The paper gives curves and no table. Read off them, its best widths "
                "are 4 to 30, and 30 to 50 when normalised.",
                kind="grid",
            ),
            Table(
                "alpha",
                f"The strength of length normalisation, at beam {lab.settings.decoding.beam}",
                ["lecture-alpha", "validated-alpha"],
                [TOKENIZED, _LENGTH, Column(key="chosen_alpha", label="Chosen α")],
                note=f"Each model chooses among {', '.join(f'{alpha:g}' for alpha in _ALPHAS)}, by its "
                "tokenised BLEU on the validation set.",
            ),
        ],
        claims=[
            compared(
                "wide-beams-hurt",
                f"Without length normalisation, beam {wide[1]} is worse than beam {narrow}.",
                best,
                wide,
            ),
            compared("beam-helps", f"Beam {narrow} beats beam {greedy[1]}.", best, greedy),
            compared(
                "normalisation-helps-wide-beams",
                f"At beam {wide[1]}, length normalisation improves BLEU.",
                ("normalised", wide[1]),
                wide,
            ),
            Claim(
                "wide-beams-score-higher",
                f"Beam {wide[1]} finds outputs that the model prefers to those of beam {narrow}.",
                better(weighed[wide] if wide != best else None, weighed[best]),
                [name(wide), name(best)],
                metric=_LOG_PROB.key,
                remedy=_MORE_WIDTHS,
                source="lecture",
                note="The model's own maximum is not the best translation.",
            ),
            Claim(
                "lecture-alpha-suffices",
                f"An α of {_LECTURE_ALPHA} loses at most {_ALPHA_MARGIN} BLEU to the α that validates best.",
                better(validated, quoted),
                ["validated-alpha", "lecture-alpha"],
                bounds=(None, _ALPHA_MARGIN),
                source="lecture",
                note="The lecture quotes 0.6 to 0.7 from Google's system. The margin is ours.",
            ),
        ],
        figures=[plot(*described) for described in _CAPTIONS],
        departures=[
            "The model is bahdanau2015's rnnsearch-long, so the paper that is named above, with its data and "
            "settings, is Bahdanau's. "
            "Koehn and Knowles used their own systems, on eight other language pairs, and beams up to 1,000."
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
