"""The series that the figures of all tasks share."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from reports.schema import Figure, LineFigure, ScatterFigure, Series
from reproductions.design.design import Jobs, Plot
from reproductions.jobs.job import Job
from reproductions.scoring.evidence import Curve, Evidence, FigureBasis, Measure, checksum
from reproductions.verdicts.judge import mean_over_seeds
from reproductions.verdicts.outcome import Outcome


class _MeasuredSeries(Series):
    curve: Curve = Field(exclude=True)


class At(NamedTuple):
    """A point of a curve, whose height is a score."""

    curve: str
    x: float
    metric: str


def score_plot(
    name: str, points: Mapping[At, Jobs], band: Literal["interval", "seeds"], **described: Any
) -> Plot:
    """Curves through means over seeds. `described` are the figure's title, labels and so on."""

    def draw(outcome: Outcome, ran: dict[At, list[Job]]) -> Figure:
        series = []
        for curve in dict.fromkeys(at.curve for at in ran):
            own = [at for at in ran if at.curve == curve]
            measures = [outcome.measure(ran[at], at.metric) for at in own]
            series.append(measured_series(outcome, curve, [at.x for at in own], measures, band))
        figure = LineFigure(id=name, series=series, **described)
        if figure.x_ticks:  # they name the first curve's points, and some of those may not have been run
            figure.x_ticks = [figure.x_ticks[int(x)] for x in series[0].x]
        return figure

    return Plot(name, points, draw)


def over_seeds(label: str, x: Sequence[float], values: np.ndarray) -> Series:
    """The mean of values [len(x), seeds], in a band that spans the seeds."""
    return Series(label=label, x=list(x), **_spanning(values.tolist()))


def measured_series(
    outcome: Outcome,
    label: str,
    x: Sequence[float],
    points: Sequence[Measure],
    band: Literal["interval", "seeds"] = "interval",
) -> Series:
    """The mean over seeds of each of `points`, which `outcome.measure` makes. It can be verified."""
    curve = Curve(points=list(points), band=band)
    return _MeasuredSeries(label=label, x=list(x), curve=curve, **curve_numbers(curve, outcome.evidence))


def curve_numbers(curve: Curve, evidence: Evidence) -> dict[str, Any]:
    """A series' y, low and high."""
    if curve.band == "seeds":
        scores = [[evidence.score(at, seed) or 0.0 for seed in range(len(at.outputs))] for at in curve.points]
        return _spanning(scores)
    means = [mean_over_seeds(point, evidence) for point in curve.points]
    return {
        "y": [mean.effect for mean in means],
        "low": [mean.low for mean in means],
        "high": [mean.high for mean in means],
    }


def _spanning(values: list[list[float]]) -> dict[str, Any]:
    several = any(len(seeds) > 1 for seeds in values)
    return {
        "y": [float(np.mean(seeds)) for seeds in values],
        "low": [min(seeds) for seeds in values] if several else None,
        "high": [max(seeds) for seeds in values] if several else None,
    }


def figure_basis(figure: Figure) -> FigureBasis:
    lines = figure.series if isinstance(figure, LineFigure) else []
    curves = {place: line.curve for place, line in enumerate(lines) if isinstance(line, _MeasuredSeries)}
    return FigureBasis(checksum=figure_checksum(figure), curves=curves)


def figure_checksum(figure: Figure) -> str:
    numbers: list[Any]
    if isinstance(figure, LineFigure):
        numbers = [figure.counts, *([line.x, line.y, line.low, line.high] for line in figure.series)]
    elif isinstance(figure, ScatterFigure):
        numbers = [[point.x, point.y] for point in figure.points]
    else:
        numbers = [panel.weights for panel in figure.panels]
    as_floats = json.loads(json.dumps(numbers), parse_int=float)  # a stored 1 is read back as 1.0
    return checksum(json.dumps(as_floats).encode())
