"""Cho et al. (2014): Table 1 of the EMNLP paper, SSST-8's table and length curve, and an ablation of ours."""

from functools import partial

from reproductions.design.design import Design, Paper, Row, Table, beats, each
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
_ABLATION_NOTE = "RNNenc reads forward, with the summary at every step. Each other row changes one thing."
_SLOW_START = "Given the summary once, a small network barely learns under Adadelta. Try --recipe modern."


def _rnnenc(lab: TextLab, member: int) -> Job:
    return lab.train("rnnenc", member)


def _design(lab: TextLab) -> Design:
    models, lists = [_rnnenc(lab, member) for member in lab.headline_seeds], lab.phrase_based()
    outputs = [lab.decode([model]) for model in models]
    network = Row("rnnenc", "RNNenc", outputs, published(13.92, 23.45), derived=shared.BY_LENGTH)
    moses = published(33.30, 35.63)
    baseline = Row("phrase-based", "Phrase-based baseline", lists, moses, derived=shared.BY_LENGTH)
    chosen = [lab.rescored([model], tuned=True) for model in models]
    rescored = Row("rescored", "Baseline + RNN", chosen, published(33.87))
    without_source, uses_the_source = shared.source_control(rescored)
    arms = {
        name: Row(name, label, [lab.decode([lab.train(name, seed, model=change)]) for seed in lab.seeds])
        for name, (label, change) in _ABLATION.items()
    }
    curves = {row.label: row.jobs for row in (network, *arms.values())} | {"Phrase-based": lists}
    caption = "SSST-8's Figures 4 and 5. Published, read off the plots: RNNenc falls beyond 15 words."
    departures = ["The pairs are shuffled anew every epoch.", *shared.baseline_departures(lab, "")]
    if each(chosen):
        departures.append("The network rescores whole sentences. The paper's scored phrase pairs.")

    with_baseline = partial(beats, remedy=ADD_BASELINE)
    ablation = partial(beats, ours=True, all_must_learn=True)
    design = Design(
        rows=[
            network,
            Row("grconv", "grConv", None, published(9.97, 18.22)),
            baseline,
            rescored,
            without_source,
            Row("rescored-cslm", "Baseline + CSLM + RNN", None, published(34.64)),
            *arms.values(),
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
                note="" if lists else shared.WITHOUT_LISTS,
            ),
            shared.length_table("lengths", ["rnnenc", "phrase-based"]),
            Table("ablation", "Our ablation", ["rnnenc", *arms], published_on=NEWSTEST, note=_ABLATION_NOTE),
        ],
        claims=[
            with_baseline(
                "rescoring-helps", "The network's score improves the phrase-based system.", rescored, baseline
            ),
            uses_the_source,
            with_baseline("phrase-based-leads", "A phrase-based system beats RNNenc.", baseline, network),
            kept_claim(
                lab,
                "long-sentences-suffer",
                "On long sentences, RNNenc keeps less of its BLEU than a phrase-based system does.",
                [baseline, network],
                remedy=ADD_BASELINE,
            ),
            ablation(
                "summary-every-step-helps",
                "In this network, giving the summary at every step beats giving it once.",
                network,
                arms["summary-once"],
                note=_SLOW_START if lab.recipe == "paper" else "",
            ),
            *(
                ablation(f"{name}-helps", f"{encoder} beats a forward one.", arms[name], network)
                for name, encoder in _ENCODERS.items()
            ),
        ],
        figures=[shared.bleu_by_length(curves, caption)],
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
