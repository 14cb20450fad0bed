"""Vinyals, Toshev, Bengio and Erhan (2015): Table 1 with controls, and the journal version's changes."""

from dataclasses import replace
from functools import partial
from typing import Any

from reports.schema import Column
from reproductions.design.design import Claim, Design, Paper, Row, Table, beats, each
from reproductions.design.settings import CaptionExperiment
from reproductions.jobs.job import Job
from reproductions.tasks import captioning as shared
from reproductions.tasks.captioning import CaptionLab
from reproductions.verdicts.tables import BLEU4, CIDER

_FURTHER = [
    *(Column(key=f"bleu{order}", label=f"BLEU-{order}", digits=1) for order in (1, 2, 3)),
    Column(key="rouge_l", label="ROUGE-L", digits=1),
    Column(key="in_training", label="Found in training, %", digits=0),
]
_JOURNAL = "The published gain is the journal version's."
_ROUGHLY = "The paper gives the gain roughly."


def _design(lab: CaptionLab) -> Design:
    models = [shared.nic(lab, member) for member in lab.headline_seeds]
    beam, row = lab.settings.decoding.beam, partial(shared.row, lab)
    nic, greedy, narrow = ([lab.decode([model], width) for model in models] for width in (beam, 1, 3))
    # More than five seeds make more ensembles and not a larger one, so that they can settle its claim.
    size = len(models) if len(models) <= 5 else 3
    groups = [models[first : first + size] for first in range(0, len(models) - size + 1, size)]
    ensemble = [lab.decode(group) for group in groups] if size > 1 else None
    shuffled, nearest = lab.decode(models[:1], shuffled=True), lab.retrieve("nearest")
    generated = lab.settings.data.corpus == "synthetic" and not lab.corpus.own
    whole = row(
        "nic-ensemble",
        f"{size} NICs, beam {beam}",
        ensemble,
        (27.7, 23.7, 85.5),
        "The published scores are those of an ensemble with dropout, whose size the paper does not state.",
    )
    table1 = [
        row("nic", f"NIC, beam {beam}", nic),
        row("nic-beam3", "NIC, beam 3", narrow),
        row("nic-beam1", "NIC, beam 1", greedy),
        replace(whole, published={**whole.published, "in_training": 80}),
        row("nic-shuffled", "NIC, shown another image", shuffled),
        row("random", "Random", lab.retrieve("random"), (4.6, 9.0, 5.1)),
        row("nearest-neighbour", "Nearest neighbour", nearest, (9.9, 15.7, 36.5)),
        row(
            "human",
            "The generated references" if generated else "Human",
            lab.human(nic[0]),
            () if generated else (21.7, 25.2, 85.4),
            "Each reference against the others, with BLEU corrected for the missing one; METEOR of the "
            "first only.",
        ),
    ]

    def variant(name: str, **changes: Any) -> list[Job]:
        return [lab.decode([lab.train(name, member, **changes)]) for member in lab.seeds]

    steps = lab.settings.training.finetune_steps or lab.settings.experiment.finetune_steps
    first, initial = (variant(way, model={"image_entry": way}) for way in ("first-input", "initial-state"))
    tuned = variant("nic", training={"finetune_steps": steps}) if steps else None
    variants = [
        Row("nic-first-input", "The image as the first input", first),
        Row("nic-initial-state", "The image as the initial state", initial),
        Row("nic-frozen", "A frozen CNN", variant("nic", training={"finetune_steps": 0})),
        Row("nic-finetuned", "A fine-tuned CNN", tuned, note=f"For {steps:,} steps." if steps else ""),
    ]
    ids, published_on = [table_row.id for table_row in table1], "4,000 held-out COCO images"
    title = "How the image enters, and whether its CNN learns"
    return Design(
        rows=[*table1, *variants],
        tables=[
            Table("table1", "Table 1: captioning", ids, shared.COLUMNS, published_on, shared.METEOR_NOTE),
            Table("further", "Further scores", ids, _FURTHER, published_on),
            Table("variants", title, [variant.id for variant in variants], [BLEU4, CIDER]),
        ],
        claims=_claims({row.id: row for row in [*table1, *variants]}, beam),
        departures=shared.departures(lab),
    )


def _claims(rows: dict[str, Row], beam: int) -> list[Claim]:
    nic = rows["nic"]

    def gains(name: str, statement: str, winner: str, loser: str, bleu: float, note: str = _JOURNAL) -> Claim:
        return beats(name, statement, rows[winner], rows[loser], published=bleu, metric=BLEU4.key, note=note)

    fine_tuning = "Fine-tuning the CNN beats keeping it frozen."
    return [
        beats(
            "beats-nearest-neighbour",
            "The captioner beats the nearest training image's caption.",
            nic,
            rows["nearest-neighbour"],
            published=85.5 - 36.5,
            note="The published gain is an ensemble's.",
        ),
        beats(
            "uses-the-image",
            "The captioner does better on its own image than on another.",
            replace(nic, jobs=each(nic.jobs)[:1]),
            rows["nic-shuffled"],
            ours=True,
        ),
        gains("beam-helps", f"Beam {beam} beats greedy search.", "nic", "nic-beam1", 2, _ROUGHLY),
        gains("narrow-beam-is-best", f"Beam 3 beats beam {beam}.", "nic-beam3", "nic", 2),
        gains("ensembles-help", "An ensemble beats a single model.", "nic-ensemble", "nic", 1.5),
        replace(
            gains("fine-tuning-helps", fine_tuning, "nic-finetuned", "nic-frozen", 1),
            remedy="set experiment.finetune_steps",
        ),
        beats(
            "initial-state-helps",
            "The image as the initial state, as the lecture draws it, beats the image as the first input.",
            rows["nic-initial-state"],
            rows["nic-first-input"],
            ours=True,
        ),
    ]


PAPER = Paper(
    name="vinyals2015",
    title="Show and Tell: A Neural Image Caption Generator",
    citation="Vinyals, Toshev, Bengio and Erhan (2015), arXiv:1411.4555; journal version arXiv:1609.06647",
    system="show-and-tell",
    config="vinyals2015",
    experiment=CaptionExperiment,
    design=_design,
    main_model=shared.nic,
)
