"""Cho et al. (2014): Table 1 of the EMNLP paper, SSST-8's table and length curve, and an ablation of ours."""

from reproductions.design.design import Claim, Design, Jobs, Paper, Row, Table, better, each
from reproductions.design.settings import RescoringExperiment
from reproductions.jobs.job import Job
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.lengths import kept_claim, with_joined_test
from reproductions.tasks.translation.presentation import ADD_BASELINE, NEWSTEST, NO_UNK, published
from reproductions.verdicts.tables import CHRF, SACREBLEU, TOKENIZED

_ABLATION = {
    "summary-once": ("Summary given once", {"summary": "once"}),
    "reader-reversed": ("Reversed encoder", {"reader": "reversed"}),
    "reader-bidirectional": ("Bidirectional encoder, half the width each way", {"reader": "bidirectional"}),
    "reader-doubled": ("Bidirectional encoder, doubled summary", {"reader": "doubled"}),
}
_ENCODERS = {
    "reader-reversed": "A reversed encoder",
    "reader-bidirectional": "A bidirectional encoder with a summary of the same width",
    "reader-doubled": "The lecture's bidirectional encoder, which doubles the summary,",
}
_SLOW_START = "Given the summary once, a small network barely learns under Adadelta. Try --recipe modern."


def _rnnenc(lab: TextLab, member: int) -> Job:
    return lab.train("rnnenc", member)


def _design(lab: TextLab) -> Design:
    rnnenc = [lab.decode([_rnnenc(lab, member)]) for member in lab.headline_seeds]
    arms = {
        name: [lab.decode([lab.train(name, member, model=change)]) for member in lab.seeds]
        for name, (_, change) in _ABLATION.items()
    }
    baseline = lab.phrase_based()
    rescored = [lab.rescored([_rnnenc(lab, member)], tuned=True) for member in lab.headline_seeds]

    systems: dict[str, Jobs] = {"RNNenc": rnnenc, **{_ABLATION[name][0]: jobs for name, jobs in arms.items()}}
    caption = "SSST-8's Figures 4 and 5. Published, read off the plots: RNNenc falls beyond 15 words."
    network = Row("rnnenc", "RNNenc", rnnenc, published(13.92, 23.45), derived=shared.BY_LENGTH)
    moses = published(33.30, 35.63)
    phrase_based = Row("phrase-based", "Phrase-based baseline", baseline, moses, derived=shared.BY_LENGTH)
    with_network = Row("rescored", "Baseline + RNN", rescored, published(33.87))
    without_source, uses_the_source = shared.source_control(with_network)

    departures = ["The pairs are shuffled anew every epoch.", *shared.baseline_departures(lab, "")]
    if each(rescored):
        departures.append("The network rescores whole sentences. The paper's scored phrase pairs.")
    design = Design(
        rows=[
            network,
            Row("grconv", "grConv", None, published(9.97, 18.22)),
            phrase_based,
            with_network,
            without_source,
            Row("rescored-cslm", "Baseline + CSLM + RNN", None, published(34.64)),
            *(Row(name, _ABLATION[name][0], jobs) for name, jobs in arms.items()),
        ],
        tables=[
            Table(
                "ssst8",
                "SSST-8: translating directly",
                ["rnnenc", "grconv", "phrase-based"],
                [TOKENIZED, NO_UNK, SACREBLEU, CHRF],
                NEWSTEST,
                shared.no_unk_note,
            ),
            Table(
                "table1",
                "Table 1: the network as a feature of a phrase-based system",
                ["phrase-based", "rescored", without_source.id, "rescored-cslm"],
                published_on=NEWSTEST,
                note="" if baseline else shared.WITHOUT_LISTS,
            ),
            Table(
                "lengths",
                "Tokenised BLEU on short and on long sentences",
                ["rnnenc", "phrase-based"],
                shared.LENGTH_COLUMNS,
                NEWSTEST,
                shared.length_ranges,
            ),
            Table(
                "ablation",
                "Our ablation",
                ["rnnenc", *arms],
                published_on=NEWSTEST,
                note="RNNenc reads forward and is given the summary at every step. Each other row changes "
                "one thing.",
            ),
        ],
        claims=[
            Claim(
                "rescoring-helps",
                "The network's score improves the phrase-based system.",
                better(rescored, baseline),
                ["rescored", "phrase-based"],
                33.87 - 33.30,
                remedy=ADD_BASELINE,
            ),
            uses_the_source,
            Claim(
                "phrase-based-leads",
                "A phrase-based system beats RNNenc.",
                better(baseline, rnnenc),
                ["phrase-based", "rnnenc"],
                33.30 - 13.92,
                remedy=ADD_BASELINE,
            ),
            kept_claim(
                lab,
                "long-sentences-suffer",
                "On long sentences, RNNenc keeps less of its BLEU than a phrase-based system does.",
                [phrase_based, network],
                remedy=ADD_BASELINE,
            ),
            Claim(
                "summary-every-step-helps",
                "In this network, giving the summary at every step beats giving it once.",
                better(rnnenc, arms["summary-once"]),
                ["rnnenc", "summary-once"],
                ours=True,
                all_must_learn=True,
                note=_SLOW_START if lab.recipe == "paper" else "",
            ),
            *(
                Claim(
                    f"{name}-helps",
                    f"{encoder} beats a forward one.",
                    better(arms[name], rnnenc),
                    [name, "rnnenc"],
                    ours=True,
                    all_must_learn=True,
                )
                for name, encoder in _ENCODERS.items()
            ),
        ],
        figures=[shared.bleu_by_length(systems | {"Phrase-based": baseline}, caption)],
        departures=departures,
    )
    return with_joined_test(design, lab, ["rnnenc", *arms, "phrase-based"])


PAPER = Paper(
    name="cho2014",
    title="Learning Phrase Representations using RNN Encoder-Decoder",
    citation="Cho et al. (2014), arXiv:1406.1078, and Cho et al. (2014, SSST-8), arXiv:1409.1259",
    system="cho",
    config="cho2014",
    experiment=RescoringExperiment,
    design=_design,
    main_model=_rnnenc,
    has_baseline=True,
    varies=("model.reader", "model.summary"),
)
