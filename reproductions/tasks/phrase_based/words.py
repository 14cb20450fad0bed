"""Plain text to the phrase-based system's words and back."""

from collections import Counter
from collections.abc import Sequence

from datamodules.text.lines import clean_line
from datamodules.text.tokenizers import unescape
from reproductions.tasks.phrase_based.nbest import detokenize


class Words:
    """Moses tokens, in which a sentence's first word has the case that it usually has elsewhere."""

    def __init__(self, training_text: Sequence[str], lang: str, tokenized: bool = False) -> None:
        from sacremoses import MosesTokenizer

        self._lang, self._tokenized = lang, tokenized
        self._tokenizer = MosesTokenizer(lang=lang)
        sentences = [self._tokens(text) for text in training_text]
        self._later_words = Counter(word for words in sentences for word in words[1:])
        capitals = sum(words[0][0].isupper() for words in sentences if words)
        self._starts_with_capital = 2 * capitals > len(sentences)
        self.training_sentences = [self._truecased(words) for words in sentences]

    def split(self, text: str) -> list[str]:
        return self._truecased(self._tokens(text))

    def join(self, words: Sequence[str]) -> str:
        words = list(words)
        if self._starts_with_capital:
            for place in _sentence_starts(words):
                words[place] = words[place][:1].upper() + words[place][1:]
        return unescape(" ".join(words)) if self._tokenized else detokenize(" ".join(words), self._lang)

    def _tokens(self, text: str) -> list[str]:
        # Escaping hides |, < and >, which mean something in Thot's files. NULL is its empty word.
        moses, text = self._tokenizer, clean_line(text)
        tokens = moses.escape_xml(text).split() if self._tokenized else moses.tokenize(text, escape=True)
        return ["Null" if token == "NULL" else token for token in tokens]

    def _truecased(self, words: list[str]) -> list[str]:
        words = list(words)
        for place in _sentence_starts(words):
            if self._later_words[words[place].lower()] >= self._later_words[words[place]]:
                words[place] = words[place].lower()
        return words


def _sentence_starts(words: Sequence[str]) -> list[int]:
    """A line may hold several sentences, as joined ones do."""
    return [place for place in range(len(words)) if place == 0 or words[place - 1] in (".", "!", "?")]
