"""The stored measurements as a Markdown table."""

from collections.abc import Callable, Iterator, Mapping
from statistics import median
from typing import Any, NamedTuple

from benchmarks.toolkits.meters import BEAMS

TOOLKITS = {
    "ours": "seqrepro",
    "ours-bf16": "seqrepro, bfloat16",
    "opennmt": "OpenNMT-py",
    "opennmt-bf16": "OpenNMT-py, bfloat16",
}

Result = Mapping[str, Any]


class _Row(NamedTuple):
    label: str
    show: Callable[[Result], str]
    merit: Callable[[Result], float | None] | None = None  # larger is better


def markdown(stored: Result) -> str:
    toolkits = [name for name in TOOLKITS if any(name in cell for cell in stored["cells"].values())]
    columns = len(toolkits) + 1
    lines = [_line("", *map(TOOLKITS.__getitem__, toolkits), "ratio"), _line("---", *["---:"] * columns)]
    for name, cell in stored["cells"].items():
        task, model, width = name.split("-")
        apart = task != "quality" and len({result["measured"] for result in cell.values()}) > 1
        title = f"**{_TITLES[task]}, {model}, width {width}**"
        if apart:
            title += " (not in alternation)"
        lines.append(_line(title, *[""] * columns))
        for row in _ROWS[task](next(iter(cell.values()))):
            shown = [row.show(cell[toolkit]) if toolkit in cell else "" for toolkit in toolkits]
            lines.append(_line(row.label, *shown, _ratio(row, cell)))
    peaks = sorted({round(r["matmul_gflops"]) for cell in stored["cells"].values() for r in cell.values()})
    note = (
        f"{stored['machine']}. "
        f"Matrix products in float32 peak at {' / '.join(map(str, peaks))} GFLOP/s. "
        "Speeds are medians, with the slowest and fastest round in brackets. "
        "A ratio sets our default precision against the peer's best, and above 1 favours seqrepro."
    )
    return "\n".join([*lines, "", note])


def _throughput_rows(_: Result) -> Iterator[_Row]:
    yield _speed("target tokens/s", "tokens_per_second")
    yield _Row("share of the matrix-product peak", lambda r: f"{_gigaflops(r) / r['matmul_gflops']:.0%}")
    yield _Row("parameters", lambda r: f"{r['parameters'] / 1e6:.2f}M")
    yield _MEMORY


def _quality_rows(example: Result) -> Iterator[_Row]:
    def show(result: Result) -> str:
        (run,) = result["rounds"]
        return f"{run['seconds']:.0f}" if run["reached"] else f"not in {run['seconds']:.0f}"

    def merit(result: Result) -> float | None:
        (run,) = result["rounds"]
        return 1 / run["seconds"] if run["reached"] else None

    yield _Row(f"seconds to {example['request']['target_bleu']:g} validation BLEU (one run)", show, merit)
    yield _Row("steps; BLEU then", lambda r: "{step:,}; {bleu:.1f}".format(**r["rounds"][0]))


def _decode_rows(example: Result) -> Iterator[_Row]:
    trained = example["request"]["output_length"] is None
    for beam in BEAMS:
        yield _speed(f"beam {beam}: sentences/s", f"beam{beam}_sentences_per_second")
        yield _detail(f"beam {beam}: pieces a sentence{'' if trained else ' (fixed)'}", f"beam{beam}_pieces")
        if trained:
            yield _detail(f"beam {beam}: BLEU", f"beam{beam}_bleu")
    yield _MEMORY


def _speed(label: str, key: str) -> _Row:
    def show(result: Result) -> str:
        values = [finished[key] for finished in result["rounds"]]
        digits = 1 if median(values) < 100 else 0
        return f"{median(values):,.{digits}f} ({min(values):,.{digits}f}–{max(values):,.{digits}f})"

    return _Row(label, show, lambda result: _median(result, key))


def _detail(label: str, key: str) -> _Row:
    return _Row(label, lambda result: f"{_median(result, key):.1f}")


def _gigaflops(result: Result) -> float:
    weights = result["target_weights"] + result["source_weights"] * result["source_tokens_per_target_token"]
    return 6 * weights * _median(result, "tokens_per_second") / 1e9


def _median(result: Result, key: str) -> float:
    return median(finished[key] for finished in result["rounds"])


def _ratio(row: _Row, cell: Mapping[str, Result]) -> str:
    default = cell.get("ours-bf16") or cell.get("ours")
    if row.merit is None or default is None:
        return ""
    peers = [row.merit(result) or 0 for name, result in cell.items() if name.startswith("opennmt")]
    ours, theirs = row.merit(default), max(peers, default=0)
    return f"{ours / theirs:.2f}x" if ours and theirs else ""


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


_MEMORY = _Row("peak memory, MB", lambda r: f"{r['peak_megabytes']:,.0f}", lambda r: 1 / r["peak_megabytes"])
_TITLES = {
    "throughput": "Training",
    "joined": "Training on joined sentences",
    "quality": "Learning",
    "decode": "Decoding",
}
_ROWS = {
    "throughput": _throughput_rows,
    "joined": _throughput_rows,
    "quality": _quality_rows,
    "decode": _decode_rows,
}
