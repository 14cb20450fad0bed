"""Bengio, Vinyals, Jaitly and Shazeer (2015): scheduled sampling on the captioner."""

from reproductions.design.design import Design, Paper, Row, Table, beats
from reproductions.design.settings import CaptionExperiment
from reproductions.jobs.job import Job
from reproductions.tasks import captioning as shared
from reproductions.tasks.captioning import CaptionLab

_SCHEDULED, _UNIFORM = {"sampling": "inverse-sigmoid"}, {"sampling_choice": "uniform"}
# Each arm's label, its published BLEU-4, METEOR and CIDEr, and its training.
_ARMS = {
    "baseline": ("Baseline", (28.8, 24.2, 89.5), {"sampling": "never"}),
    "always-sampling": ("Always sampling", (11.2, 15.7, 49.7), {"sampling": "always"}),
    "scheduled": ("Scheduled sampling", (30.6, 24.3, 92.1), _SCHEDULED),
    "uniform": ("Uniform scheduled sampling", (29.2, 24.2, 90.9), _SCHEDULED | _UNIFORM),
}
_ENSEMBLES = {"baseline": (10, (30.7, 25.1, 95.7)), "scheduled": (5, (32.3, 25.4, 98.7))}
_WITH_DROPOUT = 28.1, 23.9, 87.0
_CLAIMS = [
    ("scheduled-sampling-helps", "Scheduled sampling beats teacher forcing.", "scheduled", "baseline"),
    ("always-sampling-hurts", "Teacher forcing beats always sampling.", "baseline", "always-sampling"),
    ("own-words-beat-noise", "The model's own words beat uniformly random ones.", "scheduled", "uniform"),
]


def _design(lab: CaptionLab) -> Design:
    def row(name: str, label: str, models: list[Job], published: tuple[float, ...]) -> Row:
        return shared.row(lab, name, label, [lab.decode([model]) for model in models], published)

    models, arms, ensembles = {}, {}, []
    for name, (label, published, training) in _ARMS.items():
        seeds = lab.headline_seeds if name in _ENSEMBLES else lab.seeds
        models[name] = [lab.train(name, member, training=training) for member in seeds]
        arms[name] = row(name, label, models[name], published)
    for name, (size, published) in _ENSEMBLES.items():
        label, output = f"{name.capitalize()}, ensemble of {size}", lab.ensemble(models[name], size)
        ensembles.append(shared.row(lab, f"{name}-ensemble{size}", label, output, published))
    rows, note = [*arms.values(), *ensembles], ""
    departures = [
        *shared.departures(lab),
        "The paper does not state its schedule's constant or its beam. Our inverse sigmoid ends with "
        f"the true word at probability {lab.settings.training.sampling_final:g}.",
    ]
    if lab.settings.model.dropout:
        plain = [lab.train("baseline without dropout", seed, model={"dropout": 0.0}) for seed in lab.seeds]
        rows[:1] = [
            row("baseline-no-dropout", "Baseline", plain, _ARMS["baseline"][1]),
            row("baseline", "Baseline with dropout", models["baseline"], _WITH_DROPOUT),
        ]
        note = "Our models both have dropout, and the published ones have none."
        departures.append("Every row but the first has dropout. In the paper, only the second has.")

    table = Table(
        "table1",
        "Scheduled sampling for captioning",
        [row.id for row in rows],
        shared.COLUMNS,
        "5,000 COCO development images",
        f"The ensembles need that many experiment.seeds. {shared.METEOR_NOTE}",
    )
    claims = [
        beats(name, statement, arms[winner], arms[loser], note=note)
        for name, statement, winner, loser in _CLAIMS
    ]
    return Design(rows, [table], claims, departures=departures)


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
