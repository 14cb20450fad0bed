"""Figures drawn as PNG and PDF. Importing this imports matplotlib."""

import contextlib
import io
import itertools
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from datamodules.errors import DataError
from datamodules.storage.stored import write_atomically
from reports import claims
from reports.outputs import readable
from reports.schema import (
    Alignment,
    AlignmentFigure,
    CostFigure,
    Figure,
    LineFigure,
    Point,
    ScatterFigure,
    Series,
)
from reports.words import data_name, joined, paper_name, safe_text

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7a4fbf"]
_MARKERS = "osD^vPX*<>"
_DASHES = ["solid", (0, (1, 1)), (0, (6, 1, 1, 1)), (0, (3, 1, 1, 1, 1, 1))]  # plain dashes mean published
_FEW_CURVES = 4  # any more get dashes of their own, fainter bands, and a legend beside the frame
_VERDICT_COLOURS = {"holds": "#14693c", "unresolved": "#946200", "contradicted": "#b0261e"}
_GREY = "#5a6370"
_FALLBACK_FONTS = [
    *("Noto Sans", "Noto Sans Arabic", "Noto Sans Hebrew", "Noto Sans Devanagari", "Noto Sans Bengali"),
    *("Noto Sans Tamil", "Noto Sans Thai", "Noto Sans Ethiopic", "Noto Sans CJK JP", "Noto Sans CJK SC"),
    *("Arial Unicode MS", "Microsoft YaHei", "Nirmala UI"),
]
_DPI = 130
_TITLE_LETTERS_PER_INCH = 8
_MOST_LABELLED_TOKENS = 80


def draw(figure: Figure, footer: str, stamp: str) -> dict[str, bytes]:
    """By extension. `footer` names the data, for a picture that travels alone. A PNG keeps `stamp`."""
    with _style():
        if isinstance(figure, AlignmentFigure):
            canvas = _alignments(figure.panels)
            canvas.suptitle(_title(figure.title, canvas), fontweight="bold")
        else:
            crowded = isinstance(figure, LineFigure) and len(figure.series) > _FEW_CURVES
            canvas = Canvas(figsize=(7.6, 4.8) if crowded else (6.6, 4.4), layout="constrained")
            axes = canvas.add_subplot()
            axes.set(xlabel=safe_text(figure.x_label), ylabel=safe_text(figure.y_label))
            axes.set_title(_title(figure.title, canvas), loc="left", fontweight="bold")
            if isinstance(figure, LineFigure):
                _lines(axes, figure)
            else:
                _scatter(axes, figure)
        canvas.supxlabel(safe_text(footer), x=0.99, ha="right", fontsize=8, color=_GREY)
        if isinstance(figure, ScatterFigure | CostFigure):
            _label_points(canvas, figure.points, on_curves=isinstance(figure, CostFigure))
        return {kind: _encoded(canvas, kind, stamp) for kind in ("pdf", "png")}


def draw_forest(lines: list[claims.Line]) -> dict[str, bytes]:
    """A line for each claim: its words, our interval beside the published effect, and their numbers."""
    with _style():
        canvas = Canvas(figsize=(10.5, 1 + 0.62 * len(lines)), layout="constrained")
        axes = canvas.add_subplot(xlim=(0, 100), ylim=(len(lines) - 0.5, -0.5), xticks=[], frame_on=False)
        statements, numbers = [], []
        for y, line in enumerate(lines):
            marks, colour = line.marks, _VERDICT_COLOURS[line.claim.verdict]
            axes.barh(y, marks["to"] - marks["from"], 0.6, marks["from"], color="#e3f1e8")
            axes.plot([marks["low"], marks["high"]], [y, y], color=colour, linewidth=2.5)
            axes.plot(marks["ours"], y, "o", color=colour)
            axes.plot(marks.get("published", math.nan), y + 0.2, "kD", markerfacecolor="white", markersize=5)
            source = f"{paper_name(line.results)}, on {data_name(line.results)}"
            statements.append(f"{safe_text(source)}\n{textwrap.fill(safe_text(line.claim.statement), 72)}")
            remarks = joined("; ", line.published and f"published {line.published}", line.caveats)
            numbers.append(
                joined("\n", safe_text(f"{line.tag}: {line.measured}"), textwrap.fill(remarks, 50))
            )
        axes.set_yticks(range(len(lines)), statements, fontsize=9)
        right = axes.secondary_yaxis("right", frame_on=False)
        right.set_yticks(range(len(lines)), numbers, fontsize=9)
        for side in axes, right:
            side.tick_params(length=0, pad=10)
        canvas.suptitle("Each paper's leading finding, ours beside published", fontweight="bold")
        canvas.supxlabel(claims.BARS, fontsize=8, color=_GREY)
        return {kind: _encoded(canvas, kind) for kind in ("pdf", "png")}


def save_alignments(panels: list[Alignment], path: str | Path) -> None:
    """Attention weights as heat maps, source along the top and output down the side. PNG, PDF or SVG."""
    kind = {".pdf": "pdf", ".svg": "svg"}.get(Path(path).suffix.lower(), "png")
    with _style():
        write_atomically(Path(path), _encoded(_alignments([readable(panel) for panel in panels]), kind))


def _title(text: str, canvas: Canvas) -> str:
    """Wrapped here, because matplotlib's own wrapping reads dollar signs as mathematics."""
    return textwrap.fill(safe_text(text), int(canvas.get_figwidth() * _TITLE_LETTERS_PER_INCH))


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]


@contextlib.contextmanager
def _style() -> Iterator[None]:
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    with matplotlib.rc_context(), warnings.catch_warnings():
        # A script with no installed font is drawn as boxes, which says the same as a warning per glyph.
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rcParams["text.parse_math"] = False  # a corpus has dollar signs
        matplotlib.rcParams["pdf.fonttype"] = 42  # TrueType, since publishers refuse Type 3
        matplotlib.rc("font", family=_fonts(), size=10.5)
        matplotlib.rc("axes", titlesize=11.5, edgecolor="#888888", axisbelow=True)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("grid", color="#e6e6e6")
        matplotlib.rc("legend", frameon=False, fontsize=9)
        yield


def _encoded(canvas: Canvas, kind: str, stamp: str = "") -> bytes:
    image = io.BytesIO()
    metadata: dict[str, Any] = {"png": {"Comment": stamp}, "pdf": {"CreationDate": None}}
    canvas.savefig(image, format=kind, dpi=_DPI, metadata=metadata.get(kind))
    canvas.set_layout_engine("none")  # the next format keeps this layout
    return image.getvalue()


def _lines(axes: Axes, figure: LineFigure) -> None:
    """Curves differ in their markers as well as their colours, so that they can be told apart in grey."""
    crowded = len(figure.series) > _FEW_CURVES
    gaps = np.diff(sorted({x for series in figure.series for x in series.x}))
    dodge = 0 if figure.log_x else min(gaps, default=1) * min(0.06, 0.4 / max(len(figure.series), 1))
    handles = []
    for index, series in enumerate(figure.series):
        colour = _COLOURS[index % len(_COLOURS)]
        dashes = _DASHES[index % len(_DASHES)] if crowded else "solid"
        x = np.array(series.x)
        if figure.x_ticks and series.low and series.high:
            x = x + dodge * (index - (len(figure.series) - 1) / 2)  # so that no bar hides another
            axes.vlines(x, series.low, series.high, color=colour, linewidth=1.2)
            axes.plot([*x, *x], [*series.low, *series.high], "_", color=colour)
        elif series.low and series.high:
            alpha = 0.07 if crowded else 0.16
            axes.fill_between(x, series.low, series.high, color=colour, alpha=alpha, linewidth=0)
        marked_every = max(1, len(x) // 8)
        handles += axes.plot(
            x,
            np.array(series.y, dtype=float),
            color=colour,
            linestyle="--" if series.published else dashes,
            marker=_MARKERS[index % len(_MARKERS)],
            markevery=(index % marked_every, marked_every),
            markersize=6.5 if crowded else 5,
            markerfacecolor="white" if series.published or (crowded and index % 2) else colour,
        )
    axes.grid(axis="y")
    _y_axis(axes, figure)
    _x_axis(axes, figure)
    labels = [
        safe_text(series.label)
        + " (published)" * (series.published and "published" not in series.label.lower())
        for series in figure.series
    ]
    ends = [next(reversed(_heights([series])), -math.inf) for series in figure.series]
    entries = list(zip(handles, labels, strict=True))
    if crowded:  # from top to bottom as the curves end
        entries = sorted(entries, key=lambda entry: -ends[handles.index(entry[0])])
    if isinstance(figure, CostFigure):
        entries += _frontier(axes, figure)
    if any(label for _, label in entries):
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 3.6} if crowded else {}
        names = [textwrap.fill(label, 26 if crowded else 60) for _, label in entries]
        axes.legend([handle for handle, _ in entries], names, **beside)


def _frontier(axes: Axes, figure: CostFigure) -> list[tuple[Line2D, str]]:
    """Returns its entries in the legend."""
    axes.margins(x=0.12, y=0.1)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    frontier: list[tuple[float, float]] = []
    for point in sorted(figure.points, key=lambda point: (point.x, -point.y)):
        if not frontier or point.y > frontier[-1][1]:
            frontier.append((point.x, point.y))
    (band,) = axes.plot(*zip(*frontier, strict=True), color="#dde1e6", lw=9, solid_capstyle="round", zorder=1)
    if figure.choice is None:
        return [(band, "Frontier")]
    (ring,) = axes.plot(figure.choice.x, figure.choice.y, "o", color="black", markersize=13, fillstyle="none")
    return [(band, "Frontier"), (ring, "Chosen on validation data")]


def _heights(series: list[Series]) -> list[float]:
    return [y for curve in series for y in curve.y if y is not None and math.isfinite(y)]


def _y_axis(axes: Axes, figure: LineFigure) -> None:
    heights = _heights(figure.series)
    positive = [y for y in heights if y > 0]
    # Over a narrow range a logarithmic axis looks the same, and may have no tick at all.
    if figure.log_y and positive and max(positive) > 5 * min(positive):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5) if max(positive) < 1e4 * min(positive) else (1,))
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    elif len(set(heights)) > 1 and len(figure.series) > _FEW_CURVES and not figure.x_ticks:
        # One very wide band runs off the frame, and does not flatten all the curves.
        (bottom, top), reach = axes.get_ylim(), (max(heights) - min(heights)) / 2
        axes.set_ylim(max(bottom, min(heights) - reach), min(top, max(heights) + reach))


def _x_axis(axes: Axes, figure: LineFigure) -> None:
    positions = sorted({x for series in figure.series for x in series.x})
    if figure.log_x and positions and positions[0] > 0:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.xaxis.set_major_formatter("{x:,.10g}")
        if len(positions) <= 12:
            axes.set_xticks(positions)
    elif all(x.is_integer() for x in positions):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(nbins=8, integer=True, steps=[1, 2, 5, 10]))
    if figure.series and (figure.x_ticks or figure.counts):
        first = figure.series[0].x
        if figure.x_ticks and len(first) < len(figure.x_ticks):  # the first series has gaps
            first = positions
        names = [safe_text(name) for name in figure.x_ticks or (f"{x:g}" for x in first)]
        if figure.counts:
            names = [f"{name}\nn={count:,}" for name, count in zip(names, figure.counts, strict=True)]
        crowded = len(names) * max((len(line) for name in names for line in name.split("\n")), default=0) > 70
        size = 9 if len(names) <= 8 else 7
        slant = 30 if crowded else 0
        axes.set_xticks(first, names, fontsize=size, rotation=slant, ha="right" if crowded else "center")
        axes.margins(x=0.1)


def _scatter(axes: Axes, figure: ScatterFigure) -> None:
    groups = list(dict.fromkeys(point.group for point in figure.points))
    handles = []
    for index, group in enumerate(groups):
        xs, ys = zip(*((point.x, point.y) for point in figure.points if point.group == group), strict=True)
        colour, marker = _COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)]
        handles.append(axes.scatter(xs, ys, s=26, color=colour, marker=marker))
    axes.margins(0.15)
    axes.grid()
    if len(groups) > 1:
        # Outside the frame, where its markers cannot be taken for points.
        names = [safe_text(group) or "other" for group in groups]
        axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.1)


def _label_points(canvas: Canvas, points: list[Point], on_curves: bool) -> None:
    """Put each label at the nearest spot where it covers no other; one with no such spot is left out."""
    renderer = FigureCanvasAgg(canvas).get_renderer()
    canvas.draw_without_rendering()
    canvas.set_layout_engine("none")
    axes = canvas.axes[0]
    frame = axes.get_window_extent(renderer)
    centres = [axes.transData.transform((point.x, point.y)) for point in points]
    taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in centres]
    pixels = canvas.dpi / 72
    rises = (-10, 10, -19, 19) if on_curves else (0, 9, -9, 18, -18, 27, -27, 36, -36)
    for point, (x, y) in zip(points, centres, strict=True):
        label = safe_text(point.label)
        font = font_manager.FontProperties(size=8)
        width, height, _ = renderer.get_text_width_height_descent(label, font, ismath=False)
        for rise, side in itertools.product(rises, (1, -1)):
            left = x + 6 * pixels if side > 0 else x - 6 * pixels - width
            box = Bbox.from_bounds(left, y + rise * pixels - height / 2, width, height)
            inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
            if label and inside and not box.count_overlaps(taken):
                taken.append(box)
                offset = (6 * side, rise)
                leader = {"arrowstyle": "-", "color": "#999999", "lw": 0.5, "relpos": (side < 0, 0.5)}
                axes.annotate(
                    label,
                    (point.x, point.y),
                    offset,
                    textcoords="offset points",
                    arrowprops=leader if abs(rise) > abs(rises[0]) else None,
                    fontsize=8,
                    va="center",
                    ha="left" if side > 0 else "right",
                )
                break


def _alignments(panels: list[Alignment]) -> Canvas:
    panels = [panel for panel in panels if panel.source and panel.target]
    if not panels:
        raise DataError("there is no alignment to draw: every sentence is empty")
    columns = 1 if len(panels) == 1 else max(2, math.isqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    tokens = max(max(len(panel.source), len(panel.target)) for panel in panels)
    side = min(2.0 + 0.17 * min(tokens, _MOST_LABELLED_TOKENS), 60 / rows)  # inches
    canvas = Canvas(figsize=(max(5.0, side * columns + 1), side * rows + 0.5), layout="constrained")
    for index, panel in enumerate(panels):
        if [len(row) for row in panel.weights] != [len(panel.source)] * len(panel.target):
            raise DataError("an alignment needs one weight for each pair of source and target token")
        axes = canvas.add_subplot(rows, columns, index + 1)
        shades = axes.imshow(panel.weights, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        axes.set_xticks(*_token_ticks(panel.source), rotation=90, fontsize=9)
        axes.set_yticks(*_token_ticks(panel.target), fontsize=9)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(True)
        axes.set(xlabel="Source", ylabel="Output")
        axes.xaxis.set_label_position("top")
    canvas.colorbar(shades, ax=canvas.axes, label="Attention weight", shrink=0.5 / rows, aspect=15)
    return canvas


def _token_ticks(tokens: list[str]) -> tuple[range, list[str]]:
    positions = range(0, len(tokens), math.ceil(len(tokens) / _MOST_LABELLED_TOKENS))
    names = [safe_text(tokens[position]) for position in positions]
    return positions, [name if len(name) <= 24 else name[:23] + "…" for name in names]
