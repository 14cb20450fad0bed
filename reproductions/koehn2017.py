"""Koehn and Knowles (2017), the sixth challenge: BLEU against beam width."""

from reports.schema import Column, Figure, LineFigure, Series, Table
from reproductions import bahdanau2015
from reproductions.experiment.design import Design, Entry, Finding, Paper, Term, better
from reproductions.experiment.outcome import Outcome
from reproductions.experiment.settings import BeamExperiment
from reproductions.tasks.translation.lab import TextLab

_CURVES = {"unnormalised": 0.0, "normalised": 1.0}
_MEASURES = [Column(key="bleu", label="BLEU"), Column(key="length_ratio", label="Length ratio", digits=3)]
_NARROW = 4  # the narrowest of the paper's best widths


def _design(lab: TextLab) -> Design:
    beams, models = (
        sorted(set(lab.settings.experiment.beams)),
        [bahdanau2015.train(lab, member) for member in lab.seeds],
    )
    jobs = {
        (curve, beam): [lab.decode([model], beam, alpha=alpha, penalty="power") for model in models]
        for curve, alpha in _CURVES.items()
        for beam in beams
    }
    narrow, widest = min(beams, key=lambda beam: abs(beam - _NARROW)), beams[-1]
    rows = [
        Entry(f"{curve}-beam{beam}", f"Beam {beam}, {curve}", own[0], alpha=_CURVES[curve])
        for (curve, beam), own in jobs.items()
    ]

    def figures(outcome: Outcome) -> list[Figure]:
        return [
            LineFigure(
                id=f"{measure.key.replace('_', '-')}-by-beam",
                title=f"{measure.label} against beam width",
                caption="Published: wide beams hurt, mainly by shortening the output; normalisation delays "
                "that.",
                x_label="Beam width",
                y_label=measure.label,
                log_x=True,
                series=[
                    Series(
                        label=curve,
                        x=beams,
                        y=[outcome.scores(jobs[curve, b][0])[measure.key] for b in beams],
                    )
                    for curve in _CURVES
                ],
            )
            for measure in _MEASURES
        ]

    def compared(name: str, statement: str, winner: tuple[str, int], loser: tuple[str, int]) -> Finding:
        terms: list[Term] = better(jobs[winner], jobs[loser])
        return Finding(name, statement, terms, [f"{curve}-beam{beam}" for curve, beam in (winner, loser)])

    return Design(
        rows=rows,
        tables=[
            Table(
                id="beams",
                title="Beam width, without (α 0) and with (α 1) length normalisation",
                kind="grid",
                columns=[
                    *_MEASURES,
                    Column(key="sentences_per_second", label="Sentences a second", digits=0),
                ],
                rows=[row.id for row in rows],
                note="The paper gives curves and no table. Its best widths are 4 to 30, and 30 to 50 when "
                "normalised.",
            )
        ],
        claims=[
            compared(
                "beam-helps",
                f"Beam {narrow} beats beam {beams[0]}.",
                ("unnormalised", narrow),
                ("unnormalised", beams[0]),
            ),
            compared(
                "wide-beams-hurt",
                f"Without length normalisation, beam {widest} is worse than beam {narrow}.",
                ("unnormalised", narrow),
                ("unnormalised", widest),
            ),
            compared(
                "normalisation-helps-wide-beams",
                f"At beam {widest}, length normalisation improves BLEU.",
                ("normalised", widest),
                ("unnormalised", widest),
            ),
        ],
        figures=figures,
        departures=[
            "The model is bahdanau2015's rnnsearch-long, and departures in its settings are from that paper. "
            "Koehn and Knowles used their own systems, on eight other language pairs, and beams up to 1,000."
        ],
    )


PAPER = Paper(
    name="koehn2017",
    title="Six Challenges for Neural Machine Translation: beam search",
    citation="Koehn and Knowles (2017), arXiv:1706.03872",
    task="translation",
    system="bahdanau",
    experiment=BeamExperiment,
    design=_design,
    main_model=bahdanau2015.train,
    varies=(*bahdanau2015.PAPER.varies, "decoding.beam", "decoding.alpha", "decoding.penalty"),
)
