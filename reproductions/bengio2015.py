"""Bengio, Vinyals, Jaitly and Shazeer (2015): scheduled sampling on the captioner."""

from reports.schema import Table
from reproductions.experiment.design import Design, Finding, Paper, better
from reproductions.experiment.settings import CaptionExperiment
from reproductions.tasks.captioning import presentation as shared
from reproductions.tasks.captioning.lab import CaptionLab

_ARMS = {
    "baseline": ("Baseline", (28.8, 24.2, 89.5), {"sampling": "never"}),
    "always-sampling": ("Always sampling", (11.2, 15.7, 49.7), {"sampling": "always"}),
    "scheduled": ("Scheduled sampling", (30.6, 24.3, 92.1), {"sampling": "inverse-sigmoid"}),
    "uniform": (
        "Uniform scheduled sampling",
        (29.2, 24.2, 90.9),
        {"sampling": "inverse-sigmoid", "sampling_choice": "uniform"},
    ),
}


def _design(lab: CaptionLab) -> Design:
    models = {
        name: [lab.train(name, member, training=change) for member in lab.seeds]
        for name, (_, _, change) in _ARMS.items()
    }
    outputs = {name: [lab.decode([model]) for model in own] for name, own in models.items()}
    rows = [
        *(
            shared.entry(lab, name, label, outputs[name][0], values)
            for name, (label, values, _) in _ARMS.items()
        ),
        shared.entry(
            lab,
            "baseline-ensemble10",
            "Baseline, ensemble of 10",
            lab.ensemble(models["baseline"], 10),
            (30.7, 25.1, 95.7),
        ),
        shared.entry(
            lab,
            "scheduled-ensemble5",
            "Scheduled, ensemble of 5",
            lab.ensemble(models["scheduled"], 5),
            (32.3, 25.4, 98.7),
        ),
    ]

    def claim(name: str, statement: str, winner: str, loser: str) -> Finding:
        effect = _ARMS[winner][1][2] - _ARMS[loser][1][2]
        return Finding(name, statement, better(outputs[winner], outputs[loser]), [winner, loser], effect)

    return Design(
        rows=rows,
        tables=[
            Table(
                id="table1",
                title="Scheduled sampling for captioning",
                columns=shared.COLUMNS,
                rows=[row.id for row in rows],
                published_on="5,000 COCO development images",
                note="Rows are of the first seed. The ensembles need that many experiment.seeds. "
                f"{shared.METEOR_NOTE}",
            )
        ],
        claims=[
            claim(
                "scheduled-sampling-helps",
                "Scheduled sampling beats teacher forcing.",
                "scheduled",
                "baseline",
            ),
            claim(
                "always-sampling-hurts",
                "Always sampling is worse than teacher forcing.",
                "baseline",
                "always-sampling",
            ),
            claim(
                "own-words-beat-noise",
                "The model's own words beat uniformly random ones.",
                "scheduled",
                "uniform",
            ),
        ],
        departures=[
            *shared.departures(lab),
            "Every arm has the captioner's dropout. The paper's baseline has none, and with it scores 87.0 "
            "CIDEr.",
            "The paper does not state its schedule's constant or its beam. Our inverse sigmoid ends with "
            "the true "
            f"word at probability {lab.settings.training.sampling_final:g}.",
        ],
    )


PAPER = Paper(
    name="bengio2015",
    title="Scheduled Sampling for Sequence Prediction with Recurrent Neural Networks",
    citation="Bengio, Vinyals, Jaitly and Shazeer (2015), arXiv:1506.03099",
    task="captioning",
    system="show-and-tell",
    experiment=CaptionExperiment,
    design=_design,
    main_model=shared.nic,
    varies=("training.sampling",),
)
