"""One name for each measure, what it means, and which way is better."""

from dataclasses import dataclass

from reports.schema import Column, Results


@dataclass(frozen=True)
class Measure:
    name: str
    meaning: str = ""  # completes a sentence that starts with the name
    better: int = 1  # 1 if higher is better, -1 if lower is, 0 if neither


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
    "copied": Measure("% copied", "is the share of outputs that stand word for word in the training set.", 0),
    "sentences_per_second": Measure("sentences a second"),
    "cider": Measure("CIDEr", "measures agreement with several human captions, weighting rare words most."),
    "meteor": Measure("METEOR", "matches words with the human captions', counting stems and synonyms too."),
    "rouge_l": Measure("ROUGE-L", "measures the longest sequence of words shared with a human caption."),
    "per_word": Measure("% of words right"),
    "whole_greedy": Measure("% of sequences right by greedy search"),
    "whole_beam": Measure("% of sequences right by beam search"),
    "bleu1": Measure("BLEU-1"),
    "bleu2": Measure("BLEU-2"),
    "bleu3": Measure("BLEU-3"),
    "bleu4": Measure(
        "BLEU-4",
        "measures, from 0 to 100, how many runs of one to four words a caption shares with the human "
        "captions. BLEU-1 to BLEU-3 stop at shorter runs.",
    ),
}
MEASURES["in_training"] = MEASURES["copied"]


def metric_name(key: str, results: Results | None = None) -> str:
    """A key that is not known here is called what a table of `results` calls it."""
    if key in MEASURES:
        return MEASURES[key].name
    columns = [column for table in (results.tables if results else []) for column in table.columns]
    return next((column.label for column in columns if column.key == key), key.replace("_", " "))


def column_name(column: Column) -> str:
    return MEASURES[column.key].name if column.key in MEASURES else column.label


def better(key: str) -> int:
    return MEASURES[key].better if key in MEASURES else -1 if key.endswith("perplexity") else 1


def capitalised(name: str) -> str:
    """For the head of a column or a sentence. Names such as chrF keep their own case."""
    return name[:1].upper() + name[1:] if name not in ("sacreBLEU", "chrF") else name
