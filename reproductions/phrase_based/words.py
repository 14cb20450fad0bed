"""Plain text to the phrase-based system's words and back."""

from collections import Counter
from collections.abc import Sequence

from datamodules.text import clean_line
from datamodules.tokenizers import unescape
from reproductions.phrase_based.nbest import detokenize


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
        text = unescape(" ".join(words)) if self._tokenized else detokenize(" ".join(words), self._lang)
        return text[:1].upper() + text[1:] if self._starts_with_capital else text

    def _tokens(self, text: str) -> list[str]:
        # Escaping hides |, < and >, which mean something in Thot's files. NULL is its empty word.
        moses, text = self._tokenizer, clean_line(text)
        tokens = moses.escape_xml(text).split() if self._tokenized else moses.tokenize(text, escape=True)
        return ["Null" if token == "NULL" else token for token in tokens]

    def _truecased(self, words: list[str]) -> list[str]:
        if words and self._later_words[words[0].lower()] >= self._later_words[words[0]]:
            return [words[0].lower(), *words[1:]]
        return words
