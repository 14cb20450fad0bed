"""The figures of a report: the paper's own, then training curves drawn from the trained models."""

from reports._schema import Figure, LineFigure, Results, Series
from reports._wording import metric_name


def curve_name(key: str) -> str:
    split, _, name = key.partition("/")
    return f"{'Validation' if split == 'valid' else 'Training'} {metric_name(name)}"


def training_figures(results: Results) -> list[LineFigure]:
    logged = {key for model in results.training for key, curve in model.curves.items() if len(curve) > 1}
    return [
        LineFigure(
            id=f"training-{key}",
            title=curve_name(key),
            x_label="Step",
            y_label=curve_name(key),
            log_y=key.endswith("perplexity"),
            series=[
                Series(label=model.name, x=[step for step, _ in curve], y=[value for _, value in curve])
                for model in results.training
                if (curve := model.curves.get(key))
            ],
        )
        for key in sorted(logged)
        if key == "train/loss" or key.startswith("valid/")
    ]


def all_figures(results: Results) -> list[Figure]:
    return [*results.figures, *training_figures(results)]
