"""The field's terms, each explained under the part of a report where it first appears."""

import re
from collections.abc import Iterable

from reports.measures import MEASURES, capitalised

_TERMS = {
    r"BLEU\b(?!-)": "BLEU, from 0 to 100, measures how many runs of one to four words an output shares "
    "with a human reference.",
    **{
        rf"(?<!\w){re.escape(measure.name)}\b": f"{capitalised(measure.name)} {measure.meaning}"
        for measure in MEASURES.values()
        if measure.meaning
    },
    r"\b(beams?|greedy)\b": "The beam is how many partial outputs the search keeps at each step. "
    "Greedy search is a beam of 1.",
    r"\b(reversed|reversing|reversal)\b": "A reversed model reads the source from its last word to its "
    "first, and a forward model in the usual order. Both write from first to last.",
    r"\bensembles?\b": "An ensemble is several trained models that choose each word together.",
    r"\bseeds?\b": "A seed fixes the random choices of training, so each seed gives another trained model.",
    r"\bphrase-based\b": "A phrase-based system translates by a table of phrases, without a neural network.",
    r"\bpaper recipe\b": "The paper recipe keeps the paper's optimiser, loss and gradient clipping.",
    r"\bmixed recipe\b": "Mixed means that the rows differ in their recipe, which is how a model is trained.",
    r"\bmodern recipe\b": "The modern recipe replaces the paper's optimiser with a later one.",
}
ALIGNMENT_EXPLAINED = (
    "Each row of an alignment is an output token, and its shades are the attention that it gives each "
    "source token. UNK marks a word outside the model's vocabulary, ▁ the start of a word, and </s> the "
    "end of the sentence."
)


class Glossary:
    """One reader's way through one report."""

    def __init__(self) -> None:
        self._unexplained = dict(_TERMS)

    def explain(self, texts: Iterable[str]) -> list[str]:
        """A sentence for each term in `texts` that no earlier call has explained."""
        text = "\n".join(texts)
        found = [pattern for pattern in self._unexplained if re.search(pattern, text, re.IGNORECASE)]
        return [self._unexplained.pop(pattern) for pattern in found]
