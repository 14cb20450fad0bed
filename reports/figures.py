"""Stored figures drawn as PNG and PDF files. Importing this imports matplotlib."""

import contextlib
import io
import itertools
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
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
from reports.alignments import readable
from reports.escape import safe_text
from reports.schema import Alignment, AlignmentFigure, Figure, LineFigure, ScatterFigure, Series
from reports.scoreboard import Line, Scoreboard

# Okabe and Ito's colours, which stay distinct under colour blindness.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#7a4fbf"]
_MARKERS = "osD^vPX*<>"
_DASHES = ["solid", (0, (1, 1)), (0, (6, 1, 1, 1)), (0, (3, 1, 1, 1, 1, 1))]  # plain dashes mean published
_FEW_CURVES = 4  # any more get dashes of their own, fainter bands, and a legend beside the frame
_VERDICT_MARKS = {"holds": ("#14693c", "o"), "unresolved": ("#946200", "o"), "contradicted": ("#b0261e", "x")}
_GREY = "#5a6370"
_FALLBACK_FONTS = [
    *("Noto Sans", "Noto Sans Arabic", "Noto Sans Hebrew", "Noto Sans Devanagari", "Noto Sans Bengali"),
    *("Noto Sans Tamil", "Noto Sans Thai", "Noto Sans Ethiopic", "Noto Sans CJK JP", "Noto Sans CJK SC"),
    *("Arial Unicode MS", "Microsoft YaHei", "Nirmala UI"),
]
_DPI = 130
_TITLE_LETTERS_PER_INCH = 8
_MOST_LABELLED_TOKENS = 80


def save_figure(figure: Figure | Scoreboard, paths: Sequence[Path], footer: str, stamp: str) -> None:
    """`footer` names the data, for a picture that travels alone. `stamp` is kept in a PNG's metadata."""
    with _style():
        if isinstance(figure, Scoreboard):
            canvas = _scoreboard(figure)
        elif isinstance(figure, AlignmentFigure):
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
        if footer:
            canvas.supxlabel(safe_text(footer), x=0.99, ha="right", fontsize=8, color=_GREY)
        if isinstance(figure, ScatterFigure):
            _label_points(canvas, figure)
        for path in paths:
            _write(canvas, path, stamp)
            canvas.set_layout_engine("none")  # the next format keeps this layout


def save_alignments(panels: list[Alignment], path: str | Path) -> None:
    """Attention weights as heat maps, source along the top and output down the side. PNG, PDF or SVG."""
    with _style():
        _write(_alignments([readable(panel) for panel in panels]), Path(path))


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


def _write(canvas: Canvas, path: Path, stamp: str = "") -> None:
    kind = path.suffix.lower()[1:] if path.suffix.lower() in (".pdf", ".svg") else "png"
    image = io.BytesIO()
    metadata: dict[str, Any] = {"png": {"Comment": stamp}, "pdf": {"CreationDate": None}}
    canvas.savefig(image, format=kind, dpi=_DPI, metadata=metadata.get(kind))
    write_atomically(path, image.getvalue())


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
    _legend(axes, figure.series, handles)


def _legend(axes: Axes, series: list[Series], handles: list[Line2D]) -> None:
    labels = [safe_text(curve.label) for curve in series]
    for index, curve in enumerate(series):
        if curve.published and "published" not in curve.label.lower():
            labels[index] += " (published)"
    if len(series) > _FEW_CURVES:
        # From top to bottom as the curves end.
        ends = [next(reversed(_heights([curve])), -math.inf) for curve in series]
        order = sorted(range(len(series)), key=lambda index: -ends[index])
        axes.legend(
            [handles[index] for index in order],
            [textwrap.fill(labels[index], 26) for index in order],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            handlelength=3.6,
        )
    elif any(labels):
        axes.legend(handles, labels)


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
        names = [safe_text(name) for name in figure.x_ticks or (f"{x:g}" for x in first)]
        if figure.counts:
            names = [f"{name}\nn={count:,}" for name, count in zip(names, figure.counts, strict=True)]
        crowded = len(names) * max((len(line) for name in names for line in name.split("\n")), default=0) > 70
        size = 9 if len(names) <= 8 else 7
        slant = 30 if crowded else 0
        axes.set_xticks(first, names, fontsize=size, rotation=slant, ha="right" if crowded else "center")
        axes.margins(x=0.1)


def _scoreboard(board: Scoreboard) -> Canvas:
    """Laid out in inches from the top left. Claims that were not measured are only counted."""
    width = 11.2
    canvas = Canvas()
    axes = canvas.add_axes((0, 0, 1, 1))
    axes.set_axis_off()

    def write(text: str, top: float, letters: int, size: float, **style: Any) -> float:
        """Returns the height."""
        lines = textwrap.wrap(safe_text(text), letters)
        axes.text(0.2, top, "\n".join(lines), va="top", fontsize=size, **style)
        return len(lines) * size * 1.25 / 72 + 0.08

    top = 0.2
    top += write(board.title, top, 90, 13, fontweight="bold")
    top += write(board.caption, top, 165, 8.5, color=_GREY)
    for section in board.sections:
        if section.title:
            top += 0.18
            top += write(section.title, top, 90, 11.5, fontweight="bold")
            top += write(section.tally, top, 165, 8.5, color=_GREY)
        for run in section.runs:
            measured = [line for line in run.lines if line.marks]
            if measured and run.title:
                top += 0.12 + write(run.title, top + 0.12, 130, 9, fontweight="bold")
            for line in measured:
                axes.plot([0.2, width - 0.2], [top, top], color="#e6e6e6", linewidth=0.6)
                top += _claim_line(axes, line, top)
    height = top + 0.35
    axes.set(xlim=(0, width), ylim=(height, 0))
    canvas.set_size_inches(width, height)
    return canvas


def _claim_line(axes: Axes, line: Line, top: float) -> float:
    """Returns its height."""
    statement = textwrap.wrap(safe_text(line.statement), 68)
    height = 0.14 * max(2, len(statement)) + 0.1
    middle = top + height / 2
    colour, marker = _VERDICT_MARKS[line.verdict]
    axes.text(0.2, middle, "\n".join(statement), va="center", fontsize=8.5)
    axes.text(4.65, middle, line.tag, va="center", fontsize=8.5, color=colour, fontweight="bold")
    numbers = f"{line.ours}, published {line.published}" if line.published else line.ours
    axes.text(7.75, middle, numbers, va="bottom", fontsize=7.5)
    axes.text(7.75, middle + 0.02, safe_text(line.measure), va="top", fontsize=7.5, color=_GREY)

    x = {name: 5.85 + 1.8 * place / 100 for name, place in line.marks.items()}
    for name, dashes in (("zero", "solid"), ("margin", "dashed"), ("margin upper", "dashed")):
        if name in x:
            axes.plot([x[name]] * 2, [top, top + height], color=_GREY, linewidth=0.7, linestyle=dashes)
    if "low" in x and "high" in x:
        axes.plot([x["low"], x["high"]], [middle] * 2, color=colour, linewidth=2, solid_capstyle="butt")
    if "published" in x:
        axes.plot(x["published"], middle + 0.1, "D", markersize=4.5, color="black", markerfacecolor="white")
    filling = "white" if line.verdict == "unresolved" else colour
    axes.plot(
        x["ours"], middle, marker, markersize=7, markeredgewidth=1.6, color=colour, markerfacecolor=filling
    )
    return height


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


def _label_points(canvas: Canvas, figure: ScatterFigure) -> None:
    """Put each label at the nearest spot where it covers no other; one with no such spot is left out."""
    renderer = FigureCanvasAgg(canvas).get_renderer()
    canvas.draw_without_rendering()
    canvas.set_layout_engine("none")
    axes = canvas.axes[0]
    frame = axes.get_window_extent(renderer)
    centres = [axes.transData.transform((point.x, point.y)) for point in figure.points]
    taken = [Bbox.from_bounds(x - 3, y - 3, 6, 6) for x, y in centres]
    pixels = canvas.dpi / 72
    for point, (x, y) in zip(figure.points, centres, strict=True):
        label = safe_text(point.label)
        font = font_manager.FontProperties(size=8)
        width, height, _ = renderer.get_text_width_height_descent(label, font, ismath=False)
        for rise, side in itertools.product((0, 9, -9, 18, -18, 27, -27, 36, -36), (1, -1)):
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
                    arrowprops=leader if rise else None,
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
