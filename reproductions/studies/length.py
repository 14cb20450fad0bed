"""The lecture's section "The Summary Is the Limit", judged on joined sentences.

It says that a fixed summary fails past about 20 words, and that every remedy short of attention raises the
curve's level and leaves its slope. Sutskever et al. report the opposite of long sentences and of reversal.
"""

from dataclasses import replace

from reports.schema import Figure
from reproductions import bahdanau2015
from reproductions.bahdanau2015 import FIXED, SEARCH
from reproductions.design.design import Claim, Design, Jobs, Paper, Row, Table, Term, better, each
from reproductions.design.settings import LengthExperiment
from reproductions.errors import UsageError
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.lengths import KEPT_MARGIN, JoinedTest
from reproductions.tasks.translation.presentation import PERPLEXITY
from reproductions.verdicts.outcome import Outcome

_PHRASE_BASED = "phrase-based"
# For each remedy: its name in a sentence, its row, and the row that it improves on.
_REMEDIES = {
    "reversal": ("Reversal", "reversed", "forward"),
    "bidirectional": ("A bidirectional encoder", "bidirectional", "forward"),
    "width": ("A summary of twice the width", "forward", "narrow"),
    "ensemble": ("An ensemble", "ensemble", "forward"),
    "beam": ("A wider beam", "forward", "greedy"),
}
_OUR_MARGIN = "The margin is ours."
_ADD_BASELINE = "add --with-baseline"


def _design(lab: TextLab) -> Design:
    if lab.settings.data.join == 1:
        raise UsageError("length studies joined sentences, so it needs data.join of at least 2.")
    systems = _systems(lab)
    joined = JoinedTest.of(lab, systems)
    joined = replace(
        joined,
        labels={**joined.labels, _PHRASE_BASED: "Phrase-based"},
        jobs={**joined.jobs, _PHRASE_BASED: [lab.joined_phrase_based()] if lab.with_baseline else []},
    )

    def figures(outcome: Outcome) -> list[Figure]:
        return [*joined.figures(outcome, "The lecture says that only attention changes the slope.")]

    exposure_rows, exposure_table, exposure_claims = _exposure(lab, systems)
    return Design(
        rows=[
            *joined.rows(),
            *(Row(name, label, jobs, only_mean=True) for name, (label, jobs) in systems.items()),
            *exposure_rows,
        ],
        tables=[
            *joined.tables(),
            Table("level", "The level: sentences one by one", list(systems)),
            exposure_table,
        ],
        claims=[
            *_curve_claims(joined),
            *_remedy_claims(joined, systems),
            *_sutskever_claims(joined),
            *exposure_claims,
        ],
        figures=figures,
        departures=[
            "The fixed summary is bahdanau2015's RNNencdec, and attention is its RNNsearch. The departures "
            "in their settings are from that paper.",
            "Sutskever's claims are judged on that gated network, and not on his deep LSTM.",
            "The bidirectional encoder gives each direction half of the summary. The lecture's doubles it.",
            "The phrase-based system is Thot, which trains on the pairs as they are.",
        ],
    )


def _systems(lab: TextLab) -> dict[str, tuple[str, Jobs]]:
    """Each row's label, and its outputs on the sentences one by one."""
    fixed = [bahdanau2015.train(lab, member, FIXED) for member in lab.headline_seeds]
    search = [bahdanau2015.train(lab, member, SEARCH) for member in lab.headline_seeds]
    triples = [fixed[first : first + 3] for first in range(0, len(fixed) - 2, 3)]

    def changed(name: str, **model: object) -> Jobs:
        return [lab.decode([bahdanau2015.train_rnnencdec(lab, member, name, model)]) for member in lab.seeds]

    return {
        "attention": ("Attention", [lab.decode([model], keep_attention=True) for model in search]),
        "forward": ("Fixed summary", [lab.decode([model], keep_attention=False) for model in fixed]),
        "reversed": ("Reversed source", changed("reversed", reader="reversed")),
        "bidirectional": ("Bidirectional encoder", changed("bidirectional", reader="bidirectional")),
        "narrow": (
            "Half the width",
            changed("narrow", hidden=max(2, fixed[0].settings["model"]["hidden"] // 2)),
        ),
        "ensemble": ("Ensemble of 3", [lab.decode(triple) for triple in triples]),
        "greedy": ("Greedy search", [lab.decode([model], 1) for model in fixed]),
    }


def _curve_claims(joined: JoinedTest) -> list[Claim]:
    longest = joined.longest_trained

    def against_one_by_one(name: str, count: int) -> list[Term]:
        jobs = joined.jobs[name]
        return [Term(1, jobs, metric=f"kept_{count}"), Term(-1, jobs, metric=f"kept_apart_{count}")]

    def holds(claim: str, subject: str, name: str, count: int) -> Claim:
        return Claim(
            claim,
            f"On {count} sentences joined, {subject} keeps at least {100 - KEPT_MARGIN}% of its BLEU.",
            against_one_by_one(name, count),
            [joined.row_id(name)],
            metric=f"kept_{count}",
            margin=KEPT_MARGIN,
            compared_names=("joined", "one by one"),
            source="lecture",
            note=_OUR_MARGIN,
        )

    return [
        Claim(
            "summary-falls-with-length",
            f"On {longest} sentences joined, the fixed summary keeps less of its BLEU than attention does.",
            better(joined.jobs["attention"], joined.jobs["forward"]),
            [joined.row_id("attention"), joined.row_id("forward")],
            metric=joined.kept,
            source="lecture",
            note=joined.note,
        ),
        holds("attention-holds", "attention", "attention", longest),
        holds("holds-to-20-words", "the fixed summary", "forward", 2),
        Claim(
            "summary-falls-more-than-phrase-based",
            f"On {longest} sentences joined, the fixed summary keeps less than a phrase-based system does.",
            better(joined.jobs[_PHRASE_BASED], joined.jobs["forward"]),
            [joined.row_id(_PHRASE_BASED), joined.row_id("forward")],
            metric=joined.kept,
            note="Cho's claim. The phrase-based system is the control: it has no summary.",
            remedy=_ADD_BASELINE,
        ),
    ]


def _remedy_claims(joined: JoinedTest, systems: dict[str, tuple[str, Jobs]]) -> list[Claim]:
    claims = []
    for name, (remedy, changed, before) in _REMEDIES.items():
        level = Claim(
            f"{name}-raises-the-level",
            f"{remedy} raises BLEU on the sentences one by one.",
            better(systems[changed][1], systems[before][1]),
            [changed, before],
            source="lecture",
        )
        slope = Claim(
            f"{name}-leaves-the-slope",
            f"{remedy} leaves the share of BLEU that is kept as it was, to within {KEPT_MARGIN} points.",
            better(joined.jobs[changed], joined.jobs[before]),
            [joined.row_id(changed), joined.row_id(before)],
            metric=joined.kept,
            margin=KEPT_MARGIN,
            either_way=True,
            source="lecture",
            note=_OUR_MARGIN,
        )
        claims += [level, slope]
    return claims


def _sutskever_claims(joined: JoinedTest) -> list[Claim]:
    return [
        Claim(
            "long-sentences-do-not-suffer",
            f"With the source reversed, a fixed summary keeps at most {KEPT_MARGIN} points less of its BLEU "
            "than a phrase-based system does.",
            # With one reversed model, the forward ones lend their spread over seeds.
            [*better(joined.jobs["reversed"], joined.jobs[_PHRASE_BASED]), Term(0, joined.jobs["forward"])],
            [joined.row_id("reversed"), joined.row_id(_PHRASE_BASED)],
            metric=joined.kept,
            margin=KEPT_MARGIN,
            note="Sutskever's claim, with our margin. The lecture disagrees.",
            remedy=_ADD_BASELINE,
        ),
        Claim(
            "reversal-helps-long-most",
            "Reversal raises the share of BLEU that is kept, and so helps long sentences most.",
            better(joined.jobs["reversed"], joined.jobs["forward"]),
            [joined.row_id("reversed"), joined.row_id("forward")],
            metric=joined.kept,
            note="Sutskever's claim. The lecture says that reversal leaves the slope.",
        ),
    ]


def _exposure(lab: TextLab, systems: dict[str, tuple[str, Jobs]]) -> tuple[list[Row], Table, list[Claim]]:
    rows, claims = [], []
    for name, subject in (("forward", "the fixed summary"), ("attention", "attention")):
        label, outputs = systems[name]
        own, true = (
            Row(
                f"{name}-after-{prefix}",
                f"{label}, after {words}",
                [lab.exposure(output, own_prefix=prefix == "own") for output in each(outputs)],
                only_mean=True,
            )
            for prefix, words in (("own", "its own words"), ("references", "the references"))
        )
        rows += [true, own]
        claims.append(
            Claim(
                f"own-words-hurt-{subject.split()[-1]}",
                f"Feeding {subject} the references, in place of its own words, lowers the next "
                "sentence's perplexity.",
                better(own.jobs, true.jobs),
                [own.id, true.id],
                metric=PERPLEXITY.key,
                source="lecture",
                note="The lecture's exposure bias. The measure is ours.",
            )
        )
    note = (
        f"The perplexity of the last of {lab.settings.data.join} joined sentences. The decoder is first fed "
        "the earlier ones, either as their references or as its own one-by-one translations."
    )
    table = Table("exposure", "Exposure bias", [row.id for row in rows], [PERPLEXITY], note=note)
    return rows, table, claims


PAPER = Paper(
    name="length",
    title="The summary is the limit: BLEU against length, and five remedies",
    citation="Our study of the lecture's claims, and of Sutskever, Vinyals and Le (2014), arXiv:1409.3215",
    system="bahdanau",
    config="length",
    experiment=LengthExperiment,
    design=_design,
    main_model=bahdanau2015.train,
    has_baseline=True,
    varies=bahdanau2015.PAPER.varies,
)
