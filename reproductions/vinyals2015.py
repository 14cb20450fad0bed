"""Vinyals, Toshev, Bengio and Erhan (2015): Table 1, with controls."""

from dataclasses import replace
from functools import partial

from reports.schema import Column, Table
from reproductions.experiment.design import Design, Finding, Paper, better
from reproductions.experiment.settings import CaptionExperiment
from reproductions.tasks.captioning import presentation as shared
from reproductions.tasks.captioning.lab import CaptionLab

_FURTHER = [
    *(Column(key=f"bleu{order}", label=f"BLEU-{order}", digits=1) for order in (1, 2, 3)),
    Column(key="rouge_l", label="ROUGE-L", digits=1),
    Column(key="in_training", label="Found in training, %", digits=0),
]


def _design(lab: CaptionLab) -> Design:
    models, beam, entry = (
        [shared.nic(lab, member) for member in lab.seeds],
        lab.settings.decoding.beam,
        partial(shared.entry, lab),
    )
    nic, greedy, narrow = ([lab.decode([model], width) for model in models] for width in (beam, 1, 3))
    ensemble = lab.decode(models) if len(models) > 1 else None
    shuffled, nearest = lab.decode(models[:1], shuffled=True), lab.retrieve("nearest")
    rows = [
        entry("nic", f"NIC, beam {beam}", nic[0], (27.7, 23.7, 85.5)),
        entry("nic-beam3", "NIC, beam 3", narrow[0]),
        entry("nic-beam1", "NIC, beam 1", greedy[0]),
        entry("nic-ensemble", f"{len(models)} NICs, beam {beam}", ensemble),
        entry("nic-shuffled", "NIC, shown another image", shuffled),
        entry("random", "Random", lab.retrieve("random"), (4.6, 9.0, 5.1)),
        entry("nearest-neighbour", "Nearest neighbour", nearest, (9.9, 15.7, 36.5)),
        entry(
            "human",
            "The generated references"
            if lab.settings.data.corpus == "synthetic" and not lab.corpus.own
            else "Human",
            lab.human(nic[0]),
            (21.7, 25.2, 85.4),
            "Each reference against the others, with BLEU corrected for the missing one; METEOR of the "
            "first only.",
        ),
    ]
    rows[0] = replace(rows[0], published={**rows[0].published, "in_training": 80})
    ids, published_on = [row.id for row in rows], "4,000 held-out COCO images"
    return Design(
        rows=rows,
        tables=[
            Table(
                id="table1",
                title="Table 1: captioning",
                columns=shared.COLUMNS,
                rows=ids,
                published_on=published_on,
                note=f"Single models are those of the first seed. {shared.METEOR_NOTE}",
            ),
            Table(
                id="further", title="Further scores", columns=_FURTHER, rows=ids, published_on=published_on
            ),
        ],
        claims=[
            Finding(
                "beats-nearest-neighbour",
                "The captioner beats the nearest training image's caption.",
                better(nic, [nearest]),
                ["nic", "nearest-neighbour"],
                85.5 - 36.5,
            ),
            Finding(
                "uses-the-image",
                "The captioner does better on its own image than on another.",
                better(nic[:1], [shuffled]),
                ["nic", "nic-shuffled"],
                note="Our control; the paper has none.",
            ),
            Finding(
                "beam-helps",
                f"Beam {beam} beats greedy search.",
                better(nic, greedy),
                ["nic", "nic-beam1"],
                note="Published: about 2 BLEU.",
            ),
            Finding(
                "narrow-beam-is-best",
                f"Beam 3 beats beam {beam}.",
                better(narrow, nic),
                ["nic-beam3", "nic"],
                note="Published in the journal version: 2 BLEU-4.",
            ),
            Finding(
                "ensembles-help",
                "An ensemble beats a single model.",
                better([ensemble], nic),
                ["nic-ensemble", "nic"],
                note="Published in the journal version: 1.5 BLEU-4.",
            ),
        ],
        departures=shared.departures(lab),
    )


PAPER = Paper(
    name="vinyals2015",
    title="Show and Tell: A Neural Image Caption Generator",
    citation="Vinyals, Toshev, Bengio and Erhan (2015), arXiv:1411.4555; journal version arXiv:1609.06647",
    task="captioning",
    system="show-and-tell",
    experiment=CaptionExperiment,
    design=_design,
    main_model=shared.nic,
)
