"""The field's terms, each explained under the part of a report where it first appears."""

import re
from collections.abc import Iterable

from reports.measures import MEASURES, capitalised

_TERMS = {
    r"\blecture\b": "“The lecture” is a set of lecture notes, “Sequence-to-Sequence Models”, which teaches "
    "these papers and adds claims and small experiments of its own.",
    r"\breader's note\b": "“A reader's note” is one reader's notes on Bahdanau's paper, written after an "
    "English-Arabic model of theirs had memorised whole sentences.",
    r"BLEU\b(?!-)": "BLEU, from 0 to 100, measures how many runs of one to four words an output shares "
    "with a reference translation.",
    **{
        rf"(?<![a-z]){re.escape(measure.name)}\b": f"{capitalised(measure.name)} {measure.meaning}"
        for measure in MEASURES.values()
        if measure.meaning
    },
    r"BLEU kept on \d+ joined": "% of BLEU kept on joined sentences is a system's BLEU when it translates "
    "several sentences as one, as a share of its BLEU when it translates them one by one.",
    r"\bfixed summary\b": "A fixed summary is one vector that must hold the whole source sentence.",
    r"\battention\b": "Attention lets a model look back at every source word each time it writes a word.",
    r"\bRNNsearch\b": "RNNsearch is Bahdanau's name for the network with attention.",
    r"\bRNNencdec\b": "RNNencdec is Bahdanau's name for Cho's network, which has no attention.",
    r"\bRNNenc\b": "RNNenc is Cho's gated encoder and decoder, which has no attention.",
    r"\bgrConv\b": "grConv is Cho's other encoder, which merges neighbouring words level by level.",
    r"\bCSLM\b": "CSLM is a neural language model of the target language.",
    r"\bNICs?\b": "NIC, for Neural Image Caption, is the captioner of Show and Tell.",
    r"\bMoses\b": "Moses is the phrase-based system that the papers compare themselves with.",
    r"\b(beams?|greedy)\b": "The beam is how many partial outputs the search keeps at each step. "
    "Greedy search is a beam of 1.",
    r"α|\balpha\b": "Alpha (α, the setting decoding.alpha) says how strongly the search divides an output's "
    "log-probability by its length. At 0 it does not, which favours short outputs.",
    r"\b(reversed|reversing|reversal)\b": "A reversed model reads the source from its last word to its "
    "first, and a forward model in the usual order. Both write from first to last.",
    r"\bteacher.forc": "Under teacher forcing a model is given the true previous word at each step.",
    r"\bscheduled sampling\b": "Scheduled sampling trains a model more and more on its own previous words, "
    "in place of the true ones.",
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
