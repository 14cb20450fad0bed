"""The lecture's section "The Summary Is the Limit", judged on joined sentences.

It says that a fixed summary fails past about 20 words, and that every remedy short of attention raises the
curve's level and leaves its slope.
"""

from reproductions import bahdanau2015
from reproductions.bahdanau2015 import FIXED, SEARCH
from reproductions.design.design import Claim, Design, Paper, Row, Subset, Table, Term, beats, each
from reproductions.design.settings import LengthExperiment
from reproductions.errors import UsageError
from reproductions.jobs.job import Job
from reproductions.tasks.translation import lengths
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.presentation import ADD_BASELINE, PERPLEXITY
from reproductions.verdicts.judge import TENTH

# For each remedy: its name in a sentence, its row, and the row that it improves on.
_REMEDIES = {
    "reversal": ("Reversal", "reversed", "forward"),
    "bidirectional": ("A bidirectional encoder", "bidirectional", "forward"),
    "width": ("A summary of twice the width", "forward", "narrow"),
    "ensemble": ("An ensemble", "ensemble", "forward"),
    "beam": ("A wider beam", "forward", "greedy"),
}
_NEARLY_ALL = 100 * (1 - TENTH)


def _design(lab: TextLab) -> Design:
    if lab.settings.data.join == 1:
        raise UsageError("length studies joined sentences, so it needs data.join of at least 2.")
    systems = _systems(lab)
    exposure_rows, exposure_table, exposure_claims = _exposure(lab, systems)
    design = Design(
        rows=[*systems.values(), *exposure_rows],
        tables=[],
        claims=[*_curve_claims(lab, systems), *_remedy_claims(lab, systems), *exposure_claims],
        departures=[
            "The fixed summary is bahdanau2015's RNNencdec, and attention is its RNNsearch. The departures "
            "in their settings are from that paper.",
            "The bidirectional encoder gives each direction half of the summary. The lecture's doubles it.",
            "The phrase-based system is Thot, which trains on the pairs as they are.",
        ],
    )
    design = lengths.with_joined_test(
        design, lab, list(systems), "The lecture says that only attention changes the slope."
    )
    one_by_one = [name for name, row in systems.items() if row.jobs]
    design.tables += [Table("level", "The level: sentences one by one", one_by_one), exposure_table]
    return design


def _systems(lab: TextLab) -> dict[str, Row]:
    """On the sentences one by one."""
    fixed = [bahdanau2015.train(lab, member, FIXED) for member in lab.headline_seeds]
    search = [bahdanau2015.train(lab, member, SEARCH) for member in lab.headline_seeds]
    width = fixed[0].settings["model"]["hidden"]
    triples = [fixed[first : first + 3] for first in range(0, len(fixed) - 2, 3)]

    def changed(name: str, **model: object) -> list[Job]:
        return [lab.decode([bahdanau2015.train_rnnencdec(lab, member, name, model)]) for member in lab.seeds]

    systems = {
        "attention": ("Attention", [lab.decode([model], keep_attention=True) for model in search]),
        "forward": ("Fixed summary", [lab.decode([model], keep_attention=False) for model in fixed]),
        "reversed": ("Reversed source", changed("reversed", reader="reversed")),
        "bidirectional": ("Bidirectional encoder", changed("bidirectional", reader="bidirectional")),
        "narrow": ("Half the width", changed("narrow", hidden=max(2, width // 2))),
        "ensemble": ("Ensemble of 3", [lab.decode(triple) for triple in triples]),
        "greedy": ("Greedy search", [lab.decode([model], 1) for model in fixed]),
        lengths.PHRASE_BASED: ("Phrase-based", []),  # only its joined row is made
    }
    rows = [Row(name, label, jobs, only_mean=True) for name, (label, jobs) in systems.items()]
    return {row.id: row for row in [*rows, bahdanau2015.unjoined_control(lab)]}


def _curve_claims(lab: TextLab, systems: dict[str, Row]) -> list[Claim]:
    longest = lab.settings.data.join

    def holds(name: str, statement: str, system: str, count: int, subset: Subset | None = None) -> Claim:
        row = lengths.joined_row(lab, systems[system])
        return Claim(
            name,
            f"{statement} keeps at least {_NEARLY_ALL:g}% of its BLEU.",
            [Term(1, row.jobs, subset)],
            [row.id],
            metric=f"kept_{count}",
            bounds=(_NEARLY_ALL, None),
            source="lecture",
            note="The margin is ours.",
        )

    return [
        lengths.kept_claim(
            lab,
            "summary-falls-with-length",
            f"On {longest} sentences joined, the fixed summary keeps less of its BLEU than attention does.",
            [systems["attention"], systems["forward"]],
            source="lecture",
        ),
        holds("attention-holds", f"On {longest} sentences joined, attention", "attention", longest),
        holds(
            "holds-to-20-words",
            "On two joined sentences of at most 20 words together, the fixed summary",
            "forward",
            2,
            lambda outcome: lengths.joined_words(outcome, 2) <= 20,
        ),
        lengths.kept_claim(
            lab,
            "summary-falls-more-than-phrase-based",
            f"On {longest} sentences joined, the fixed summary keeps less than a phrase-based system does.",
            [systems[lengths.PHRASE_BASED], systems["forward"]],
            note="Cho's claim, on his network. The phrase-based system is the control: it has no summary.",
            remedy=ADD_BASELINE,
        ),
    ]


def _remedy_claims(lab: TextLab, systems: dict[str, Row]) -> list[Claim]:
    claims = []
    for name, (remedy, changed, before) in _REMEDIES.items():
        pair = systems[changed], systems[before]
        statement = f"{remedy} raises BLEU on the sentences one by one."
        level = beats(f"{name}-raises-the-level", statement, *pair, source="lecture")
        slope = lengths.kept_claim(
            lab,
            f"{name}-leaves-the-slope",
            f"{remedy} leaves the share of BLEU that is kept as it was, to within a tenth of it.",
            pair,
            note="The margin is ours. It is judged only where the remedy is shown to raise the level.",
            margin=TENTH,
            relative=True,
            either_way=True,
            premise=level,
            source="lecture",
        )
        claims += [level, slope]
    return claims


def _exposure(lab: TextLab, systems: dict[str, Row]) -> tuple[list[Row], Table, list[Claim]]:
    rows, claims = [], []
    for name, subject in (("forward", "the fixed summary"), ("attention", "attention")):
        label, outputs = systems[name].label, systems[name].jobs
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
            beats(
                f"own-words-hurt-{subject.split()[-1]}",
                f"Feeding {subject} the references, in place of its own words, lowers the next "
                "sentence's perplexity.",
                own,
                true,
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
    citation="Our study of the lecture's claims, on the network of Cho et al. (2014), arXiv:1409.1259",
    system="bahdanau",
    config="length",
    experiment=LengthExperiment,
    design=_design,
    main_model=bahdanau2015.train,
    has_baseline=True,
    varies=bahdanau2015.PAPER.varies,
)
