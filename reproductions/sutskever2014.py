"""Sutskever, Vinyals and Le (2014): Tables 1 and 2, Figures 2 and 3."""

from dataclasses import replace

from datamodules.corpora import probe_sentences
from reports.schema import Figure, Point, ScatterFigure, Table
from reproductions.experiment.design import Design, Entry, Finding, Paper, Term, better
from reproductions.experiment.grid import grid
from reproductions.experiment.outcome import Outcome
from reproductions.experiment.settings import RescoringExperiment
from reproductions.runner import Job
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.presentation import CHRF, NEWSTEST, SACREBLEU, TOKENIZED, published

_VERBS = ("admires", "respects", "is in love with")
# In each group the second half swaps the roles of the first.
_FIGURE_2 = {
    "John and Mary": [f"{a} {verb} {b}" for a, b in (("John", "Mary"), ("Mary", "John")) for verb in _VERBS],
    "the card": [
        sentence
        for giver, taker, receiver, agent in (("I", "her", "She", "me"), ("she", "me", "I", "her"))
        for sentence in (
            f"{giver.capitalize()} gave {taker} a card in the garden",
            f"In the garden, {giver} gave {taker} a card",
            f"{receiver} was given a card by {agent} in the garden",
        )
    ],
}
_EVERYDAY = {
    "the man and the dog": [
        f"A {a} {verb} a {b}."
        for a, b in (("man", "dog"), ("dog", "man"))
        for verb in ("watches", "follows", "is playing with")
    ]
}


def _reversed(lab: TextLab, member: int) -> Job:
    return lab.train("reversed" if lab.settings.model.reverse_source else "forward", member)


def _design(lab: TextLab) -> Design:
    forward_model = lab.train("forward", model={"reverse_source": False})
    models = [_reversed(lab, member) for member in lab.seeds]
    forward, singles = lab.decode([forward_model], 12), [lab.decode([model], 12) for model in models]
    two, five = lab.ensemble(models, 2, 12), {beam: lab.ensemble(models, 5, beam) for beam in (1, 2, 12)}
    baseline = lab.choose("baseline")
    rescored = lab.choose("equal", models[:5]) if len(models) >= 5 else None
    phrase_based = Entry("phrase-based", "Phrase-based baseline", baseline, published(33.30))
    best = Entry("best-2014", "Best WMT'14 system", None, published(37.0))
    table1 = [
        phrase_based,
        Entry("forward-beam12", "Single forward LSTM, beam 12", forward, published(26.17)),
        Entry("reversed-beam12", "Single reversed LSTM, beam 12", singles[0], published(30.59)),
        Entry("ensemble5-beam1", "5 reversed LSTMs, beam 1", five[1], published(33.00)),
        Entry("ensemble2-beam12", "2 reversed LSTMs, beam 12", two, published(33.27)),
        Entry("ensemble5-beam2", "5 reversed LSTMs, beam 2", five[2], published(34.50)),
        Entry("ensemble5-beam12", "5 reversed LSTMs, beam 12", five[12], published(34.81)),
        best,
    ]
    table2 = [
        phrase_based,
        Entry(
            "rescored-forward",
            "Rescored by a forward LSTM",
            lab.choose("equal", [forward_model]),
            published(35.61),
        ),
        Entry(
            "rescored-reversed",
            "Rescored by a reversed LSTM",
            lab.choose("equal", models[:1]),
            published(35.85),
        ),
        Entry("rescored-ensemble5", "Rescored by 5 reversed LSTMs", rescored, published(36.5)),
        best,
        Entry(
            "oracle",
            "Oracle of the lists",
            lab.choose("oracle"),
            published(45),
            "The published value is approximate.",
        ),
    ]
    cells, grid_table = grid(lab, models, (1, 2, 5), (1, 2, 12))
    in_grid = {cell.id: cell for cell in cells}
    rows = {row.id: row for row in [*table1, *table2]}
    for name in in_grid.keys() & rows.keys():
        rows[name] = replace(rows[name], alpha=in_grid[name].alpha)
    groups = _probes(lab)
    summaries = lab.summaries(models[0], groups) if groups else None

    def figures(outcome: Outcome) -> list[Figure]:
        systems = {
            "Forward": forward,
            "Reversed": singles[0],
            "5 reversed": five[12],
            "Phrase-based": baseline,
        }
        return [
            shared.bleu_by_length(outcome, systems, "Figure 3, left. Published: no loss below 35 words."),
            shared.bleu_by_rarity(
                outcome, systems, "Figure 3, right. Published: the LSTM falls from 38.6 to 28.8."
            ),
            *(_projections(groups, outcome.result(summaries)["points"]) if summaries else ()),
        ]

    def table(name: str, title: str, entries: list[Entry], note: str) -> Table:
        columns, ids = [TOKENIZED, SACREBLEU, CHRF], [entry.id for entry in entries]
        return Table(id=name, title=title, columns=columns, rows=ids, published_on=NEWSTEST, note=note)

    return Design(
        rows=[*rows.values(), *(cell for cell in cells if cell.id not in rows)],
        tables=[
            table(
                "table1",
                "Table 1: translating directly",
                table1,
                "Single models are those of the first seed.",
            ),
            table(
                "table2", "Table 2: rescoring n-best lists", table2, "" if baseline else shared.WITHOUT_LISTS
            ),
            grid_table,
        ],
        claims=[
            Finding(
                "reversal-helps",
                "Reversing the source improves translation.",
                better(singles, [forward]),
                ["reversed-beam12", "forward-beam12"],
                30.59 - 26.17,
            ),
            Finding(
                "ensembles-help",
                "An ensemble of five beats a single model.",
                better([five[12]], singles),
                ["ensemble5-beam12", "reversed-beam12"],
                34.81 - 30.59,
            ),
            Finding(
                "beam-helps",
                "Beam 12 beats greedy search.",
                better([five[12]], [five[1]]),
                ["ensemble5-beam12", "ensemble5-beam1"],
                34.81 - 33.00,
            ),
            Finding(
                "beam2-gives-most",
                "Beam 2 gives most of the beam's gain: more from 1 to 2 than from 2 to 12.",
                [Term(2, [five[2]]), Term(-1, [five[1]]), Term(-1, [five[12]])],
                ["ensemble5-beam1", "ensemble5-beam2", "ensemble5-beam12"],
                (34.50 - 33.00) - (34.81 - 34.50),
            ),
            Finding(
                "long-sentences-do-not-suffer",
                "The ensemble scores at least as well on the longest third of the sentences as on the "
                "shortest.",
                [Term(1, [five[12]], shared.longest_third), Term(-1, [five[12]], shared.shortest_third)],
                ["ensemble5-beam12"],
                note="Published as a curve, which rises from 33.8 at 12 words to 36.4 at 35.",
            ),
            Finding(
                "beats-phrase-based",
                "The ensemble beats a phrase-based system.",
                better([five[12]], [baseline]),
                ["ensemble5-beam12", "phrase-based"],
                34.81 - 33.30,
            ),
            Finding(
                "rescoring-helps",
                "Rescoring with the ensemble improves the phrase-based system.",
                better([rescored], [baseline]),
                ["rescored-ensemble5", "phrase-based"],
                36.5 - 33.30,
            ),
        ],
        figures=figures,
        further_jobs=[summaries] if summaries else [],
        departures=[
            "The LSTM cells have no peepholes. The paper cites a formulation that has them.",
            "The paper does not say how ensembles combine. Ours average probabilities.",
            *shared.baseline_departures(lab),
        ],
    )


def _probes(lab: TextLab) -> dict[str, list[str]]:
    """English sentences in words that the model has learnt."""
    source = lab.corpus.source
    if source is None or source.langs[0] != "en":
        return {}
    return {"synthetic": probe_sentences(), "multi30k": _EVERYDAY}.get(source.kind, _FIGURE_2)


def _projections(groups: dict[str, list[str]], points: dict[str, list[list[float]]]) -> list[Figure]:
    return [
        ScatterFigure(
            id=f"summaries-{number}",
            title=f"Sentence summaries: {name}",
            caption="Figure 2: PCA of the reader's last states. Published: they cluster by who does what "
            "to whom.",
            x_label="First component",
            y_label="Second component",
            points=[
                Point(
                    x=x,
                    y=y,
                    label=text,
                    group="roles swapped" if 2 * place >= len(sentences) else "first roles",
                )
                for place, (text, (x, y)) in enumerate(zip(sentences, points[name], strict=True))
            ],
        )
        for number, (name, sentences) in enumerate(groups.items(), 1)
    ]


PAPER = Paper(
    name="sutskever2014",
    title="Sequence to Sequence Learning with Neural Networks",
    citation="Sutskever, Vinyals and Le (2014), arXiv:1409.3215",
    task="translation",
    system="sutskever",
    experiment=RescoringExperiment,
    design=_design,
    main_model=_reversed,
    has_baseline=True,
    varies=("model.reverse_source", "decoding.beam"),
)
