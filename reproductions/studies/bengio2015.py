"""Bengio, Vinyals, Jaitly and Shazeer (2015): scheduled sampling on the captioner."""

from reproductions.design.design import Claim, Design, Paper, Table, better
from reproductions.design.settings import CaptionExperiment
from reproductions.tasks import captioning as shared
from reproductions.tasks.captioning import CaptionLab

_WITHOUT_DROPOUT, _WITH_DROPOUT = (28.8, 24.2, 89.5), (28.1, 23.9, 87.0)
_ARMS = {
    "baseline": ("Baseline", _WITHOUT_DROPOUT, {"sampling": "never"}),
    "always-sampling": ("Always sampling", (11.2, 15.7, 49.7), {"sampling": "always"}),
    "scheduled": ("Scheduled sampling", (30.6, 24.3, 92.1), {"sampling": "inverse-sigmoid"}),
    "uniform": (
        "Uniform scheduled sampling",
        (29.2, 24.2, 90.9),
        {"sampling": "inverse-sigmoid", "sampling_choice": "uniform"},
    ),
}
_HEADLINE = ("baseline", "scheduled")


def _design(lab: CaptionLab) -> Design:
    models = {
        name: [
            lab.train(name, member, training=change)
            for member in (lab.headline_seeds if name in _HEADLINE else lab.seeds)
        ]
        for name, (_, _, change) in _ARMS.items()
    }
    outputs = {name: [lab.decode([model]) for model in seeds] for name, seeds in models.items()}
    rows = [shared.row(lab, name, label, outputs[name], values) for name, (label, values, _) in _ARMS.items()]
    dropout = lab.settings.model.dropout > 0
    if dropout:
        plain = [
            lab.train("baseline without dropout", member, model={"dropout": 0.0}) for member in lab.seeds
        ]
        rows[:1] = [
            shared.row(
                lab,
                "baseline-no-dropout",
                "Baseline",
                [lab.decode([model]) for model in plain],
                _WITHOUT_DROPOUT,
            ),
            shared.row(lab, "baseline", "Baseline with dropout", outputs["baseline"], _WITH_DROPOUT),
        ]
    for name, size, values in (("baseline", 10, (30.7, 25.1, 95.7)), ("scheduled", 5, (32.3, 25.4, 98.7))):
        label = f"{name.capitalize()}, ensemble of {size}"
        rows.append(
            shared.row(lab, f"{name}-ensemble{size}", label, lab.ensemble(models[name], size), values)
        )

    def claim(name: str, statement: str, winner: str, loser: str) -> Claim:
        effect = _ARMS[winner][1][2] - _ARMS[loser][1][2]
        note = "Our models both have dropout, and the published ones have none." if dropout else ""
        return Claim(
            name, statement, better(outputs[winner], outputs[loser]), [winner, loser], effect, note=note
        )

    departures = [
        *shared.departures(lab),
        "The paper does not state its schedule's constant or its beam. Our inverse sigmoid ends with "
        f"the true word at probability {lab.settings.training.sampling_final:g}.",
    ]
    if dropout:
        departures.append(
            "Every row but the first has the captioner's dropout. In the paper, only the second has."
        )
    return Design(
        rows=rows,
        tables=[
            Table(
                "table1",
                "Scheduled sampling for captioning",
                [row.id for row in rows],
                shared.COLUMNS,
                "5,000 COCO development images",
                f"The ensembles need that many experiment.seeds. {shared.METEOR_NOTE}",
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
        departures=departures,
    )


PAPER = Paper(
    name="bengio2015",
    title="Scheduled Sampling for Sequence Prediction with Recurrent Neural Networks",
    citation="Bengio, Vinyals, Jaitly and Shazeer (2015), arXiv:1506.03099",
    system="show-and-tell",
    config="bengio2015",
    experiment=CaptionExperiment,
    design=_design,
    main_model=shared.nic,
    varies=("training.sampling",),
)
