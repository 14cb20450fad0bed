"""Vinyals, Toshev, Bengio and Erhan (2015): Table 1 with controls, and the journal version's changes."""

from dataclasses import replace
from functools import partial
from typing import Any

from reports.schema import Column
from reproductions.design.design import Claim, Design, Paper, Row, Table, better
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
    entered = {way: variant(way, model={"image_entry": way}) for way in ("first-input", "initial-state")}
    frozen = variant("nic", training={"finetune_steps": 0})
    tuned = variant("nic", training={"finetune_steps": steps}) if steps else None
    variants = [
        Row("nic-first-input", "The image as the first input", entered["first-input"]),
        Row("nic-initial-state", "The image as the initial state", entered["initial-state"]),
        Row("nic-frozen", "A frozen CNN", frozen),
        Row("nic-finetuned", "A fine-tuned CNN", tuned, note=f"For {steps:,} steps." if steps else ""),
    ]
    ids, published_on = [table_row.id for table_row in table1], "4,000 held-out COCO images"
    return Design(
        rows=[*table1, *variants],
        tables=[
            Table("table1", "Table 1: captioning", ids, shared.COLUMNS, published_on, shared.METEOR_NOTE),
            Table("further", "Further scores", ids, _FURTHER, published_on),
            Table(
                "variants",
                "How the image enters, and whether its CNN learns",
                [v.id for v in variants],
                [BLEU4, CIDER],
            ),
        ],
        claims=[
            Claim(
                "beats-nearest-neighbour",
                "The captioner beats the nearest training image's caption.",
                better(nic, nearest),
                ["nic", "nearest-neighbour"],
                85.5 - 36.5,
                note="The published gain is an ensemble's.",
            ),
            Claim(
                "uses-the-image",
                "The captioner does better on its own image than on another.",
                better(nic[:1], shuffled),
                ["nic", "nic-shuffled"],
                ours=True,
            ),
            Claim(
                "beam-helps",
                f"Beam {beam} beats greedy search.",
                better(nic, greedy),
                ["nic", "nic-beam1"],
                2,
                metric=BLEU4.key,
                note="The paper gives the gain roughly.",
            ),
            Claim(
                "narrow-beam-is-best",
                f"Beam 3 beats beam {beam}.",
                better(narrow, nic),
                ["nic-beam3", "nic"],
                2,
                metric=BLEU4.key,
                note=_JOURNAL,
            ),
            Claim(
                "ensembles-help",
                "An ensemble beats a single model.",
                better(ensemble, nic),
                ["nic-ensemble", "nic"],
                1.5,
                metric=BLEU4.key,
                note=_JOURNAL,
            ),
            Claim(
                "fine-tuning-helps",
                "Fine-tuning the CNN beats keeping it frozen.",
                better(tuned, frozen),
                ["nic-finetuned", "nic-frozen"],
                1,
                metric=BLEU4.key,
                note=_JOURNAL,
                remedy="set experiment.finetune_steps",
            ),
            Claim(
                "initial-state-helps",
                "The image as the initial state, as the lecture draws it, beats the image as the first "
                "input.",
                better(entered["initial-state"], entered["first-input"]),
                ["nic-initial-state", "nic-first-input"],
                ours=True,
            ),
        ],
        departures=shared.departures(lab),
    )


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
