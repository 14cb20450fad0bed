"""Cho et al. (2014): Table 1 of the EMNLP paper, SSST-8's table and length curve, and an ablation of ours."""

from reports.schema import Figure, Table
from reproductions.experiment.design import Design, Entry, Finding, Paper, Term, better
from reproductions.experiment.outcome import Outcome
from reproductions.experiment.settings import RescoringExperiment
from reproductions.runner import Job
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.presentation import (
    CHRF,
    NEWSTEST,
    NO_UNK,
    SACREBLEU,
    TOKENIZED,
    published,
)

_ABLATION = {
    "summary-once": ("Summary given once", {"summary": "once"}),
    "reader-reversed": ("Reversed reader", {"reader": "reversed"}),
    "reader-bidirectional": ("Bidirectional reader", {"reader": "bidirectional"}),
}


def _rnnenc(lab: TextLab, member: int) -> Job:
    return lab.train("rnnenc", member)


def _design(lab: TextLab) -> Design:
    rnnenc = [lab.decode([_rnnenc(lab, member)]) for member in lab.seeds]
    arms = {
        name: [lab.decode([lab.train(name, member, model=change)]) for member in lab.seeds]
        for name, (_, change) in _ABLATION.items()
    }
    baseline, rescored = lab.choose("baseline"), lab.choose("tuned", [_rnnenc(lab, 0)])

    def figures(outcome: Outcome) -> list[Figure]:
        systems = {"RNNenc": rnnenc[0], **{_ABLATION[name][0]: jobs[0] for name, jobs in arms.items()}}
        caption = "SSST-8's Figures 4 and 5. Published: RNNenc falls beyond 15 words; Moses does not."
        return [shared.bleu_by_length(outcome, systems | {"Phrase-based": baseline}, caption)]

    def ablation(name: str, statement: str, winner: list[Job], loser: list[Job], rows: list[str]) -> Finding:
        return Finding(
            name, statement, better(winner, loser), rows, note="Our ablation; the papers have none."
        )

    return Design(
        rows=[
            Entry("rnnenc", "RNNenc", rnnenc[0], published(13.92, 23.45)),
            Entry("grconv", "grConv", None, published(9.97, 18.22)),
            Entry("phrase-based", "Phrase-based baseline", baseline, published(33.30, 35.63)),
            Entry("rescored", "Baseline + RNN", rescored, published(33.87)),
            Entry("rescored-cslm", "Baseline + CSLM + RNN", None, published(34.64)),
            *(Entry(name, _ABLATION[name][0], jobs[0]) for name, jobs in arms.items()),
        ],
        tables=[
            Table(
                id="ssst8",
                title="SSST-8: translating directly",
                columns=[TOKENIZED, NO_UNK, SACREBLEU, CHRF],
                rows=["rnnenc", "grconv", "phrase-based"],
                published_on=NEWSTEST,
                note=shared.no_unk_note(lab),
            ),
            Table(
                id="table1",
                title="Table 1: the network as a feature of a phrase-based system",
                columns=[TOKENIZED, SACREBLEU, CHRF],
                rows=["phrase-based", "rescored", "rescored-cslm"],
                published_on=NEWSTEST,
                note="" if baseline else shared.WITHOUT_LISTS,
            ),
            Table(
                id="ablation",
                title="Ablation at equal width",
                columns=[SACREBLEU, CHRF],
                rows=["rnnenc", *arms],
                note="RNNenc reads forward and is given the summary at every step. Each other row changes "
                "one thing.",
            ),
        ],
        claims=[
            Finding(
                "long-sentences-suffer",
                "RNNenc translates the longest third of the sentences worse than the shortest third.",
                [Term(1, rnnenc, shared.shortest_third), Term(-1, rnnenc, shared.longest_third)],
                ["rnnenc"],
            ),
            Finding(
                "phrase-based-leads",
                "A phrase-based system beats RNNenc.",
                better([baseline], rnnenc),
                ["phrase-based", "rnnenc"],
                33.30 - 13.92,
            ),
            Finding(
                "rescoring-helps",
                "The network's score improves the phrase-based system.",
                better([rescored], [baseline]),
                ["rescored", "phrase-based"],
                33.87 - 33.30,
            ),
            ablation(
                "summary-every-step-helps",
                "Giving the summary at every step beats giving it once.",
                rnnenc,
                arms["summary-once"],
                ["rnnenc", "summary-once"],
            ),
            *(
                ablation(
                    f"{name}-helps",
                    f"A {name[7:]} reader beats a forward one.",
                    arms[name],
                    rnnenc,
                    [name, "rnnenc"],
                )
                for name in ("reader-reversed", "reader-bidirectional")
            ),
        ],
        figures=figures,
        departures=[
            "The pairs are shuffled anew every epoch.",
            *["The network rescores whole sentences. The paper's scored phrase pairs."] * bool(rescored),
            *shared.baseline_departures(lab),
        ],
    )


PAPER = Paper(
    name="cho2014",
    title="Learning Phrase Representations using RNN Encoder-Decoder",
    citation="Cho et al. (2014), arXiv:1406.1078, and Cho et al. (2014, SSST-8), arXiv:1409.1259",
    task="translation",
    system="cho",
    experiment=RescoringExperiment,
    design=_design,
    main_model=_rnnenc,
    has_baseline=True,
    varies=("model.reader", "model.summary"),
)
