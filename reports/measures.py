"""One name for each measure, what it means, and which way is better."""

from dataclasses import dataclass, replace

from reports.schema import Column, Results


@dataclass(frozen=True)
class Measure:
    name: str  # that of a percentage starts with "% "
    meaning: str = ""  # completes a sentence that starts with the name
    better: int = 1  # 1 if higher is better, -1 if lower is, 0 if neither
    family: str = ""  # the name that also fits its siblings, for a claim that compares it with one of them


_KEPT, _WHOLE, _WORDS = "% of BLEU kept", "% of sequences right", "% of words right"
_GRADIENT = "% of the gradient"

MEASURES = {
    "bleu": Measure("sacreBLEU", "is BLEU on plain text, computed in today's standard way."),
    "bleu_tokenized": Measure("tokenised BLEU", "is BLEU on text split into words as the papers split it."),
    "bleu_no_unk": Measure(
        "no-UNK BLEU", "is tokenised BLEU on only those test pairs whose words are all in the vocabulary."
    ),
    "chrf": Measure("chrF", "measures shared runs of characters, from 0 to 100, so it credits near misses."),
    "perplexity": Measure(
        "perplexity",
        "is how many words the model is in effect choosing among at each step of the reference. "
        "Lower is better.",
        -1,
    ),
    "log_prob": Measure(
        "log-probability", "is the model's own score for its output. Nearer to zero is more probable."
    ),
    "length_ratio": Measure("length ratio", "is the outputs' length divided by the references'.", 0),
    "kept_on_long": Measure(
        f"{_KEPT} on long sentences",
        "is a system's BLEU on the long test sentences, as a share of its BLEU on the others.",
    ),
    "length_drop": Measure(
        "% of BLEU lost",
        "is the fall from the shortest third of the sentences to the longest, as a share of the former.",
        -1,
    ),
    "copied": Measure("% copied", "is the share of outputs that stand word for word in the training set.", 0),
    "references_copied": Measure(
        "% of references in training",
        "is the share of references that stand word for word in the training set, which is how often a "
        "perfect system would seem to copy.",
        0,
    ),
    "misremembered": Measure(
        "% misremembered",
        "is the share of outputs that repeat the translation of another training sentence, and are not the "
        "reference.",
        0,
    ),
    "sentences_per_second": Measure("sentences a second"),
    "decoder_steps": Measure(
        "decoder steps a sentence", "counts the search's work, which a machine's load cannot change.", -1
    ),
    "cider": Measure("CIDEr", "measures agreement with several references, weighting rare words most."),
    "meteor": Measure("METEOR", "matches words with the references', counting stems and synonyms too."),
    "rouge_l": Measure("ROUGE-L", "measures the longest sequence of words shared with a reference."),
    "per_word": Measure(_WORDS),
    "whole_greedy": Measure(f"{_WHOLE} by greedy search", family=_WHOLE),
    "whole_beam": Measure(f"{_WHOLE} by beam search", family=_WHOLE),
    "gradient_attention": Measure(
        f"{_GRADIENT} through attention",
        "is how much of an output's pull on the source word that it copies passes through attention.",
        0,
        _GRADIENT,
    ),
    "gradient_recurrence": Measure(
        f"{_GRADIENT} through the recurrence",
        "is the rest of that pull, which passes back through every step of the encoder.",
        0,
        _GRADIENT,
    ),
    "bleu1": Measure("BLEU-1"),
    "bleu2": Measure("BLEU-2"),
    "bleu3": Measure("BLEU-3"),
    "bleu4": Measure(
        "BLEU-4",
        "measures, from 0 to 100, how many runs of one to four words a caption shares with the references. "
        "BLEU-1 to BLEU-3 stop at shorter runs.",
    ),
}
MEASURES["in_training"] = MEASURES["copied"]

# The key KEY_N is the measure on the test set joined N sentences at a time.
_ON_JOINED = {
    "kept": Measure(_KEPT, family=_KEPT),
    "bleu_joined": MEASURES["bleu_tokenized"],
    "length_ratio": MEASURES["length_ratio"],
}


def find_measure(key: str) -> Measure | None:
    stem, _, count = key.rpartition("_")
    if stem in _ON_JOINED and count.isdigit():
        measure = _ON_JOINED[stem]
        sentences = "single sentences" if count == "1" else f"{count} joined sentences"
        return replace(measure, name=f"{measure.name} on {sentences}")
    return MEASURES.get(key)


def metric_name(key: str, results: Results | None = None) -> str:
    """A key that is not known here is called what a table of `results` calls it."""
    if measure := find_measure(key):
        return measure.name
    columns = [column for table in (results.tables if results else []) for column in table.columns]
    return next((column.label for column in columns if column.key == key), key.replace("_", " "))


def column_name(column: Column) -> str:
    measure = find_measure(column.key)
    # Some stored results hold this drop in BLEU points, and only their label tells.
    in_points = column.key == "length_drop" and "%" not in column.label
    return column.label if measure is None or in_points else measure.name


def better(key: str) -> int:
    if measure := find_measure(key):
        return measure.better
    return -1 if key.endswith("perplexity") else 1


def with_direction(name: str, key: str) -> str:
    return f"{name} (lower is better)" if better(key) < 0 else name


def capitalised(name: str) -> str:
    """For the head of a column or a sentence. Names such as chrF keep their own case."""
    return name[:1].upper() + name[1:] if name not in ("sacreBLEU", "chrF") else name
