"""Training curves, as figures drawn from the trained models."""

from reports.measures import better, capitalised, metric_name
from reports.schema import LineFigure, Results, Series

_MOST_CURVES = 10  # that a legend can name


def curve_name(key: str) -> str:
    split, _, name = key.partition("/")
    title = f"{'Validation' if split == 'valid' else 'Training'} {metric_name(name)}"
    if name == "bleu":
        return f"{title}, greedy search"
    return f"{title}, lower is better" if better(name) < 0 or name == "loss" else title


def training_figures(results: Results) -> list[LineFigure]:
    models, caption = results.training, ""
    if len(models) > _MOST_CURVES and len({model.seed for model in models}) > 1:
        first = min(model.seed for model in models)
        models, caption = [model for model in models if model.seed == first], "The first seed only."
    logged = {key for model in models for key, curve in model.curves.items() if len(curve) > 1}
    return [
        LineFigure(
            id=f"training-{key}",
            title=curve_name(key),
            caption=caption,
            x_label="Step",
            y_label=capitalised(metric_name(key.partition("/")[2])),
            log_y=key.endswith("perplexity"),
            series=[
                Series(label=model.name, x=[step for step, _ in curve], y=[value for _, value in curve])
                for model in models
                if (curve := model.curves.get(key))
            ],
        )
        for key in sorted(logged)
        if key == "train/loss" or key.startswith("valid/")
    ]
