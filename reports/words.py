"""The names, numbers and escapes that every renderer uses, written once so that no two can disagree."""

import json
import math
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from datamodules.tokens import SPECIAL_TOKENS, UNK
from reports.schema import Column, Results, Row

_LINE_BREAKS = re.compile("[\t\n\r\x0b\x0c\x85\u2028\u2029]+")
# Controls, the direction overrides that reorder what follows them, and what UTF-8 cannot encode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Underscores inside a word and lone colons, dots and hyphens mean nothing, and are left readable.
_MARKDOWN = re.compile(r"(?i)[\\`*\[\]<>|&~$#@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?!\d)")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after a row's end, they would be its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"α": r"$\alpha$", "×": r"$\times$", "†": r"\dag{}"}
)

# The name of a percentage starts with "% ". A measure that is not here keeps its column's label.
_MEASURES = {
    "bleu": "sacreBLEU",
    "bleu_tokenized": "tokenised BLEU",
    "bleu_no_unk": "no-UNK BLEU",
    "chrf": "chrF",
    "cider": "CIDEr",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    **{f"bleu{order}": f"BLEU-{order}" for order in range(1, 5)},
    "perplexity": "perplexity",
    "log_prob": "log-probability",
    "length_ratio": "length ratio",
    "search_errors": "% missed by the search",
    "oracle_bleu": "oracle BLEU",
    "decoder_steps": "decoder steps a sentence",
    "sentences_per_second": "sentences a second",
    "kept_on_long": "% of BLEU kept on long sentences",
    "length_drop": "% of BLEU lost",
    "copied": "% copied",
    "in_training": "% copied",
    "references_copied": "% of references in training",
    "misremembered": "% misremembered",
    "per_word": "% of words right",
    "whole_greedy": "% of sequences right by greedy search",
    "whole_beam": "% of sequences right by beam search",
    "gradient_attention": "% of the gradient through attention",
    "gradient_recurrence": "% of the gradient through the recurrence",
}
# The key KEY_N is the measure on the test set joined N sentences at a time.
_ON_JOINED = {"kept": "% of BLEU kept", "bleu_joined": "tokenised BLEU", "length_ratio": "length ratio"}

_MOST_SETTINGS = 3  # in a title
_STORED_MODELS = "stored"  # in place of a scale, for a run that trained nothing
_SYNTHETIC = "Synthetic data: these scores show that the code works and say nothing about real data."
_TATOEBA = (
    "Tatoeba's sentences are by its contributors (tatoeba.org, by way of manythings.org), CC BY 2.0 FR."
)
_CITED_FOR_SYSTEM = {
    "sutskever": "sutskever2014",
    "cho": "cho2014",
    "bahdanau": "bahdanau2015",
    "show-and-tell": "vinyals2015",
}
_CITED_FOR_DATA = {  # by a pattern for the data's name
    r"^multi30k\b": ["elliott2016", "elliott2017"],
    r"^tatoeba\b": ["tatoeba"],
    r"^(WMT'14|News Commentary v9)": ["bojar2014"],
    r"\bcoco\b": ["lin2014", "chen2015"],
}


def safe_text(text: str) -> str:
    """One line that cannot steer a terminal: line breaks become spaces, and controls visible escapes."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], _LINE_BREAKS.sub(" ", text))


def token_text(token: str) -> str:
    return safe_text(token).replace(SPECIAL_TOKENS[UNK], "UNK")


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of JSON data, with every string changed."""
    if isinstance(value, dict):
        return {each_text(key, change): each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def markdown_text(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", safe_text(text).strip())
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)  # or it would start a list


def markdown_code(text: str, language: str = "") -> str:
    """A fenced block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{safe_text(text)}\n{fence}"


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", safe_text(text).translate(_LATEX))  # an option's "--" is no dash


def csv_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = safe_text(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def number(value: float | None, digits: int = 2, sign: str = "") -> str:
    """Empty for what was not measured."""
    if value is None or not math.isfinite(value):
        return ""
    return f"{value:{sign}z.{min(max(digits, 0), 12)}f}"


def span(ends: tuple[float, float] | None, digits: int = 2, sign: str = "") -> str:
    texts = [number(end, digits, sign) for end in ends or ()]
    return " to ".join(texts) if all(texts) else ""


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def joined(separator: str, *parts: str | None) -> str:
    """Leaves out the empty ones."""
    return separator.join(part for part in parts if part)


def capitalised(name: str) -> str:
    return name if name.startswith(("sacreBLEU", "chrF")) else name[:1].upper() + name[1:]


def metric_name(key: str, label: str = "") -> str:
    stem, _, count = key.rpartition("_")
    if stem in _ON_JOINED and count.isdigit():
        return f"{_ON_JOINED[stem]} on {'single' if count == '1' else count + ' joined'} sentences"
    return _MEASURES.get(key) or label or key.replace("_", " ")


def column_name(column: Column) -> str:
    return metric_name(column.key, column.label)


def heading(column: Column) -> str:
    return capitalised(column_name(column))


def direction(key: str) -> str:
    """Empty where higher is better."""
    return "lower is better" if key.endswith(("perplexity", "loss")) or key == "length_drop" else ""


def curve_name(key: str) -> str:
    split, _, name = key.partition("/")
    title = f"{'Validation' if split == 'valid' else 'Training'} {metric_name(name)}"
    return joined(", ", title, "greedy search" * (name == "bleu"), direction(name))


def row_label(row: Row) -> str:
    is_unmarked_mean = row.seeds > 1 and "seed" not in row.label
    return f"{row.label}, mean of {row.seeds} seeds" if is_unmarked_mean else row.label


def folder_name(results: Results) -> str:
    return Path(results.dir).name


def link(results: Results, file: str) -> str:
    """From the store to one of a run's files."""
    return f"{quote(folder_name(results), errors='surrogateescape')}/{file}"


def paper_name(results: Results) -> str:
    """Such as "Sutskever 2014"."""
    return capitalised(re.sub(r"(?<=[a-z])(?=\d{4}$)", " ", results.paper).replace("study-", "study of "))


def asked(results: Results, option: str) -> Any:
    """What the user gave for one of the command's options, if anything."""
    return (results.provenance.request or {}).get(option)


def run_title(results: Results) -> str:
    """The paper, and what the user set."""
    if results.scale == _STORED_MODELS:
        return results.title
    pairs = (text.partition("=") for text in asked(results, "settings") or [])
    settings = [f"{name}={_values(name, [value])}" for name, _, value in pairs]
    if "--hours" in results.provenance.command:  # the last setting is the steps that it chose
        settings[-1:] = ["to a time limit"]
    claims = asked(results, "claims") or []
    return joined(
        ", ",
        paper_name(results),
        asked(results, "grid") and "ensembles and beams",
        *(f"{name}={_values(name, values)}" for name, values in results.varied.items() if values),
        asked(results, "data") and f"on {results.data.name}",
        f"{results.scale} scale" if results.scale not in ("laptop", "") else "",
        asked(results, "recipe") and f"{results.recipe} recipe",
        asked(results, "with_baseline") and "with the baseline",
        *(f"with {system}" for system in asked(results, "add") or []),
        *(settings if len(settings) <= _MOST_SETTINGS else [f"{len(settings)} settings changed"]),
        f"seed {asked(results, 'seed')}" if asked(results, "seed") not in (None, 1) else "",
        f"only {len(claims)} claims" if len(claims) > 1 else "".join(f"only {name}" for name in claims),
    )


def _values(name: str, values: list[str]) -> str:
    unset = "unlimited" if "max_" in name else "off"
    return " / ".join(unset if value == "null" else value for value in values)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under the name that --set gives it."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def flat_settings(results: Results) -> dict[str, str]:
    """The settings as text, with the data, the seeds, and every value of those that were varied."""
    flat = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        for name, value in flattened(results.provenance.settings).items()
        if name != "data.corpus"  # under --data it still names the scale's corpus, which was not read
    }
    flat |= {name: _values(name, values) or "differs by row" for name, values in results.varied.items()}
    return flat | {"data": results.data.name, "seeds": ",".join(map(str, results.provenance.seeds))}


def data_name(results: Results) -> str:
    data = results.data
    spelt_out = data.langs == ["en", "fr"] and "English-French" in data.name
    name = data.name if spelt_out else joined(" ", data.name, "-".join(data.langs))
    return f"{name} (synthetic)" if data.synthetic and "synthetic" not in name.lower() else name


def origin(results: Results) -> str:
    """What every score depends on. The reverse-copy study follows the lecture, which states no recipe."""
    recipe = results.recipe if results.task != "reverse-copy" else None
    scale = f"{results.scale} scale" if results.scale not in ("", _STORED_MODELS) else ""
    return joined(", ", data_name(results), scale, recipe and f"{recipe} recipe")


def credit(results: Results) -> str:
    """What the data's licence asks for wherever its sentences are shown."""
    return _TATOEBA if results.data.name == "Tatoeba" else ""


def warnings(results: Results) -> list[str]:
    return [*results.warnings, _SYNTHETIC] if results.data.synthetic else list(results.warnings)


def departures(results: Results) -> list[str]:
    return [departure for departure in results.departures if departure != credit(results)]


def command(results: Results) -> str:
    return shlex.join(results.provenance.command)


def provenance_facts(results: Results) -> dict[str, str]:
    provenance, sizes = results.provenance, dict(results.data.sizes)
    if any(name.startswith("data.") for name in results.varied):
        sizes.pop("train", None)  # it is that of the first value alone
    facts = {
        "Data": joined(", ", data_name(results), *(f"{size:,} {split}" for split, size in sizes.items())),
        "Hardware": provenance.hardware,
        "Training precision": joined(", ", *sorted({model.precision for model in results.training})),
        "Time": f"{duration(provenance.seconds)} for this command; "
        f"{duration(provenance.job_seconds)} summed over the jobs behind the results",
        "Finished": provenance.finished,
        "Seeds": ", ".join(map(str, provenance.seeds)),
        "Commit": provenance.commit,
        "Versions": ", ".join(f"{name} {version}" for name, version in provenance.versions.items()),
        **{f"Signature, {metric_name(key)}": value for key, value in provenance.signatures.items()},
        **{f"Checksum, {name}": value for name, value in provenance.data_checksums.items()},
    }
    return {name: value for name, value in facts.items() if value}


def bibtex(results: Results) -> str:
    """The papers that the citation names by arXiv number, those of the trained systems, and the data's."""
    keys = [_CITED_FOR_SYSTEM.get(model.system) for model in results.training]
    for pattern, cited in _CITED_FOR_DATA.items():
        if re.search(pattern, results.data.name, re.IGNORECASE):
            keys += cited
    marks = [*(f"{{{key}," for key in keys if key), *re.findall(r"arXiv:\d{4}\.\d{4,5}", results.citation)]
    entries = Path(__file__).with_name("references.bib").read_text("utf-8").strip().split("\n\n")
    return "\n".join(f"{entry}\n" for entry in entries if any(mark in entry for mark in marks))
