"""Figures drawn as PNG and PDF. Importing this imports matplotlib."""

import contextlib
import io
import itertools
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from datamodules.errors import DataError
from datamodules.storage.stored import write_atomically
from reports import claims
from reports.schema import Alignment, CostFigure, Figure, LineFigure, ScatterFigure
from reports.words import data_name, paper_name, safe_text, token_text

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7a4fbf"]
_MARKERS = "osD^vPX*<>"
_DASHES = ["solid", (0, (1, 1)), (0, (6, 1, 1, 1)), (0, (3, 1, 1, 1, 1, 1))]  # plain dashes mean published
_FEW_CURVES = 4  # any more get fainter bands, and a legend beside the frame
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (-0.1, 1), "ncols": 6}
_VERDICT_COLOURS = {"holds": "#14693c", "unresolved": "#946200", "contradicted": "#b0261e"}
_GREY = "#5a6370"
_FONTS = [
    *("DejaVu Sans", "Noto Sans", "Noto Sans Arabic", "Noto Sans Hebrew", "Noto Sans Devanagari"),
    *("Noto Sans Bengali", "Noto Sans Tamil", "Noto Sans Thai", "Noto Sans Ethiopic", "Noto Sans CJK JP"),
    *("Noto Sans CJK SC", "Arial Unicode MS", "Microsoft YaHei", "Nirmala UI"),
]
_DPI = 150
_TITLE_LETTERS_PER_INCH = 8
_MOST_LABELLED_TOKENS = 80


def draw(figure: Figure, footer: str, stamp: str) -> dict[str, bytes]:
    """By extension. `footer` names the data, for a picture that travels alone. A PNG keeps `stamp`."""
    with _style():
        crowded = figure.kind == "lines" and len(figure.series) > _FEW_CURVES
        width = 7.6 if crowded else 6.6
        canvas = _alignments(figure.panels) if figure.kind == "alignments" else _canvas(width)
        # Wrapped here, because matplotlib's own wrapping reads dollar signs as mathematics.
        title = textwrap.fill(safe_text(figure.title), int(canvas.get_figwidth() * _TITLE_LETTERS_PER_INCH))
        canvas.suptitle(title, x=0.015, ha="left", fontweight="bold")
        canvas.supxlabel(safe_text(footer), x=0.985, ha="right", fontsize=8, color=_GREY)
        if figure.kind != "alignments":
            axes = canvas.add_subplot(xlabel=safe_text(figure.x_label), ylabel=safe_text(figure.y_label))
            if figure.kind == "lines":
                _lines(axes, figure, crowded)
            else:
                _scatter(canvas, axes, figure)
        return {kind: _encoded(canvas, kind, stamp) for kind in ("pdf", "png")}


def draw_forest(lines: list[claims.Line]) -> dict[str, bytes]:
    """A line for each claim: its words, our interval beside the published effect, and their numbers."""
    with _style():
        canvas = _canvas(10.5, 1 + 0.62 * len(lines))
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
            numbers.append(safe_text(f"{line.tag}: {line.summary}").replace("; ", "\n"))
        right = axes.secondary_yaxis("right", frame_on=False)
        for side, labels in (axes, statements), (right, numbers):
            side.set_yticks(range(len(lines)), labels, fontsize=9)
            side.tick_params(length=0, pad=10)
        canvas.suptitle("Each paper's leading finding, ours beside published", fontweight="bold")
        canvas.supxlabel(claims.BARS, fontsize=8, color=_GREY)
        return {kind: _encoded(canvas, kind) for kind in ("pdf", "png")}


def save_alignments(panels: list[Alignment], path: str | Path) -> None:
    """Attention weights as heat maps, source along the top and output down the side. PNG, PDF or SVG."""
    kind = {".pdf": "pdf", ".svg": "svg"}.get(Path(path).suffix.lower(), "png")
    with _style():
        write_atomically(Path(path), _encoded(_alignments(panels), kind))


@contextlib.contextmanager
def _style() -> Iterator[None]:
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    installed = font_manager.get_font_names()
    with matplotlib.rc_context(), warnings.catch_warnings():
        # A script with no installed font is drawn as boxes, which says the same as a warning per glyph.
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rc("text", parse_math=False)  # a corpus has dollar signs
        matplotlib.rc("pdf", fonttype=42)  # TrueType, since publishers refuse Type 3
        matplotlib.rc("font", family=[name for name in _FONTS if name in installed], size=10.5)
        matplotlib.rc("axes", edgecolor="#888888", axisbelow=True)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("figure.constrained_layout", h_pad=0.07, w_pad=0.1)
        matplotlib.rc("grid", color="#e6e6e6")
        matplotlib.rc("legend", frameon=False, fontsize=9.5, handlelength=2.6)
        yield


def _canvas(width: float, height: float = 4.5) -> Canvas:
    return Canvas(figsize=(width, height), layout="constrained")


def _encoded(canvas: Canvas, kind: str, stamp: str = "") -> bytes:
    image = io.BytesIO()
    metadata: dict[str, Any] = {"png": {"Comment": stamp}, "pdf": {"CreationDate": None}}
    canvas.savefig(image, format=kind, dpi=_DPI, metadata=metadata.get(kind))
    canvas.set_layout_engine("none")  # the next format keeps this layout
    return image.getvalue()


def _lines(axes: Axes, figure: LineFigure, crowded: bool) -> None:
    """Curves whose names agree up to the first comma share a colour. Markers tell all apart in grey."""
    families = [series.label.partition(", ")[0] for series in figure.series]
    colours = list(dict.fromkeys(families))
    positions = sorted({x for series in figure.series for x in series.x})
    dodge = 0 if figure.log_x else min(np.diff(positions), default=1) * min(0.06, 0.4 / (len(families) or 1))
    curves = []
    for index, (series, family) in enumerate(zip(figure.series, families, strict=True)):
        x = np.array(series.x)
        colour = _COLOURS[(colours.index(family) if len(colours) > 1 else index) % len(_COLOURS)]
        if series.low and series.high and figure.x_ticks:
            x = x + dodge * (index - (len(families) - 1) / 2)  # so that no bar hides another
            axes.plot([x, x], [series.low, series.high], color=colour, lw=1.2)  # a legend avoids these
        elif series.low and series.high:
            axes.fill_between(x, series.low, series.high, color=colour, alpha=0.07 if crowded else 0.16, lw=0)
        marked_every = max(1, len(x) // 8)
        curves += axes.plot(
            x,
            np.array(series.y, dtype=float),
            color=colour,
            linestyle="--" if series.published else _DASHES[families[:index].count(family) % len(_DASHES)],
            marker=_MARKERS[index % len(_MARKERS)],
            markevery=(index % marked_every, marked_every),
            markersize=5,
            markerfacecolor="white" if series.published else colour,
        )
        published = series.published and "published" not in series.label.lower()
        curves[-1].set_label(safe_text(series.label) + " (published)" * published)
    _axes_of(axes, figure, positions)
    # From top to bottom as the curves end.
    named = sorted(curves, key=lambda curve: -np.nan_to_num(np.asarray(curve.get_ydata())[-1:]).sum())
    place = _BESIDE if crowded else {}
    if isinstance(figure, CostFigure):
        named, place = named + _frontier(axes, figure, curves), place or _ABOVE
    if any(names := [textwrap.fill(str(curve.get_label()), 28 if crowded else 60) for curve in named]):
        axes.legend(named, names, **place)


def _axes_of(axes: Axes, figure: LineFigure, positions: list[float]) -> None:
    axes.grid(axis="y")
    heights = [y for series in figure.series for y in series.y if y and 0 < y < math.inf]
    # Over a narrow range a logarithmic axis looks the same, and may have no tick at all.
    if figure.log_y and heights and (ratio := max(heights) / min(heights)) > 5:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ratio < 1e4 else (1,)))
        axes.yaxis.set_major_formatter("{x:g}")
    if figure.log_x and positions and positions[0] > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.10g}")
        if len(positions) <= 12:
            axes.set_xticks(positions)
    elif all(x.is_integer() for x in positions):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(nbins=8, integer=True, steps=[1, 2, 5, 10]))
    axes.minorticks_off()
    if figure.series and (figure.x_ticks or figure.counts):
        first = figure.series[0].x
        names = [safe_text(name) for name in figure.x_ticks or (f"{x:g}" for x in first)]
        slant, side = (30, "right") if len(names) * max(map(len, names)) > 70 else (0, "center")
        if figure.counts:
            names = [f"{name}\nn={count:,}" for name, count in zip(names, figure.counts, strict=True)]
        places = positions if len(first) < len(names) else first  # the first series may have gaps
        axes.set_xticks(places, names, fontsize=9.5 if len(names) <= 8 else 7, rotation=slant, ha=side)
        axes.margins(x=0.1)


def _frontier(axes: Axes, figure: CostFigure, curves: list[Line2D]) -> list[Line2D]:
    """Writes each cell's beam in its marker. Returns the legend's further entries."""
    axes.margins(0.1)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    cells = []
    for curve, series, beams in zip(curves, figure.series, figure.beams, strict=True):
        curve.set_marker("")
        circle = {"boxstyle": "circle,pad=0.2", "fc": "white", "ec": curve.get_color(), "lw": 1.5}
        for x, y, beam in zip(series.x, series.y, beams, strict=True):
            axes.text(x, y or 0, str(beam), fontsize=9, ha="center", va="center_baseline", bbox=circle)
            cells.append((x, y or 0))
    frontier = sorted((x, y) for x, y in cells if not any(cost <= x and score > y for cost, score in cells))
    further = axes.plot(*zip(*frontier, strict=True), c="#dde1e6", lw=9, zorder=1, label="Best for its cost")
    if figure.choice:
        further += axes.plot(*figure.choice, "ko", ms=24, mew=1.5, mfc="none", label="Chosen on validation")
    matplotlib.rc("legend", markerscale=0.45, handlelength=1.1, columnspacing=1.3, fontsize=9)
    return further


def _scatter(canvas: Canvas, axes: Axes, figure: ScatterFigure) -> None:
    """Each label goes to the nearest spot where it covers nothing. One with no such spot is left out."""
    groups, handles = list(dict.fromkeys(point.group for point in figure.points)), []
    for group, colour, marker in zip(groups, itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        xs, ys = zip(*((point.x, point.y) for point in figure.points if point.group == group), strict=True)
        handles.append(axes.scatter(xs, ys, s=26, color=colour, marker=marker))
    axes.margins(0.15)
    axes.grid()
    if len(groups) > 1:  # outside the frame, where its markers cannot be taken for points
        axes.legend(handles, [safe_text(group) or "other" for group in groups], handlelength=1, **_BESIDE)
    canvas.draw_without_rendering()
    places, frame = [(point.x, point.y) for point in figure.points], axes.get_window_extent()
    taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in map(axes.transData.transform, places)]
    for point, place in zip(figure.points, places, strict=True):
        for rise, side in itertools.product((0, 9, -9, 18, -18, 27, -27), (6, -6)):
            where: dict[str, Any] = {"xy": place, "xytext": (side, rise), "textcoords": "offset points"}
            anchor = "left" if side > 0 else "right"
            label = axes.annotate(safe_text(point.label), **where, fontsize=8, ha=anchor, va="center")
            box = label.get_window_extent()
            if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                taken.append(box)
                axes.annotate("", **where, arrowprops={"arrowstyle": "-", "color": "#999999", "lw": 0.5})
                break
            label.remove()


def _alignments(panels: list[Alignment]) -> Canvas:
    panels = [panel for panel in panels if not panel.is_empty]
    if not panels:
        raise DataError("there is no alignment to draw: every sentence is empty")
    columns = 1 if len(panels) == 1 else max(2, math.isqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    tokens = max(max(len(panel.source), len(panel.target)) for panel in panels)
    side = min(2.0 + 0.17 * min(tokens, _MOST_LABELLED_TOKENS), 60 / rows)  # inches
    canvas = _canvas(max(5.0, side * columns + 1), side * rows + 0.5)
    for index, panel in enumerate(panels):
        axes = canvas.add_subplot(rows, columns, index + 1, xlabel="Source", ylabel="Output")
        shades = axes.imshow(panel.weights, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        axes.set_xticks(*_token_ticks(panel.source), rotation=90, fontsize=9)
        axes.set_yticks(*_token_ticks(panel.target), fontsize=9)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.spines[:].set_visible(True)
        axes.xaxis.set_label_position("top")
    canvas.colorbar(shades, ax=canvas.axes, label="Attention weight", shrink=0.5 / rows, aspect=15)
    return canvas


def _token_ticks(tokens: list[str]) -> tuple[range, list[str]]:
    positions = range(0, len(tokens), math.ceil(len(tokens) / _MOST_LABELLED_TOKENS))
    names = [token_text(tokens[position]) for position in positions]
    return positions, [name if len(name) <= 24 else name[:23] + "…" for name in names]
