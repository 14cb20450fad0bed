"""Text to token ids and back: the papers' word shortlists, and SentencePiece for small scales."""

import hashlib
import io
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from datamodules.errors import DataError
from datamodules.storage.stored import DamagedError, read_record, write_atomically
from datamodules.text.lines import clean_line
from datamodules.text.tokenizers import JOINER, TOKENIZERS, UNKNOWN_MARK, UNSPACED
from datamodules.tokens import BOS, EOS, PAD, SPECIAL_TOKENS, UNK

_FORMAT = 1
_SPACE_PIECE = "\u2581"
_LONGEST_TRAINING_SENTENCE = 4000  # SentencePiece aborts the process on a very long word
_REMEMBERED_WORDS = 300_000
_UNKNOWN_SHARE = 0.2  # of tokens; the papers' shortlists miss well under half as many


class Vocabulary(ABC):
    """Ids 0 to 3 are the special tokens, and count towards the size."""

    _tokens: list[str]

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Ids without BOS or EOS. Blank or invisible text gives none."""

    @abstractmethod
    def spell(self, text: str) -> list[str]:
        """One label for each id of `encode(text)`. An unknown token is given as the text spells it."""

    @abstractmethod
    def _join(self, tokens: list[str]) -> str: ...

    @abstractmethod
    def _content(self) -> dict[str, Any]:
        """Everything that decides what an id means."""

    def __len__(self) -> int:
        return len(self._tokens)

    def tokens(self, ids: Iterable[int]) -> list[str]:
        """One label for each id, special tokens included."""
        return [self._tokens[index].strip(JOINER) for index in ids]

    def decode(self, ids: Iterable[int]) -> str:
        """One clean, detokenised line. PAD, BOS and EOS leave no trace."""
        kept = (index for index in map(int, ids) if index not in (PAD, BOS, EOS))
        return clean_line(self._join([UNKNOWN_MARK if i == UNK else self._tokens[i] for i in kept]))

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self._content(), sort_keys=True).encode()).hexdigest()

    def save(self, folder: str | Path, name: str) -> None:
        stored = {"format": _FORMAT, "fingerprint": self.fingerprint, **self._content()}
        write_atomically(Path(folder) / f"{name}.vocab.json", json.dumps(stored, ensure_ascii=False))


class WordVocabulary(Vocabulary):
    """A shortlist of words, which take the ids from 4 in the order given. Any other word is UNK."""

    def __init__(self, words: Iterable[str], lang: str, tokenizer: str = "moses") -> None:
        if tokenizer not in TOKENIZERS:
            raise ValueError(f"The tokenizer must be one of {', '.join(TOKENIZERS)}, not {tokenizer!r}.")
        self.lang = lang
        self.tokenizer = tokenizer
        self._tokens = list(dict.fromkeys([*SPECIAL_TOKENS, *words]))
        self._ids = {word: index for index, word in enumerate(self._tokens) if index >= len(SPECIAL_TOKENS)}

    @classmethod
    def from_counts(
        cls, counts: Mapping[str, int], size: int, lang: str, tokenizer: str = "moses"
    ) -> "WordVocabulary":
        """The most frequent words, with ties in alphabetical order."""
        ranked = sorted(word for word in counts if word not in SPECIAL_TOKENS)
        ranked.sort(key=counts.__getitem__, reverse=True)
        return cls(ranked[: max(0, size - len(SPECIAL_TOKENS))], lang, tokenizer)

    def encode(self, text: str) -> list[int]:
        return self.lookup(TOKENIZERS[self.tokenizer].split(clean_line(text), self.lang))

    def spell(self, text: str) -> list[str]:
        words = TOKENIZERS[self.tokenizer].split(clean_line(text), self.lang)
        return [word.strip(JOINER) for word in words]

    def lookup(self, words: Iterable[str]) -> list[int]:
        """The ids of words that are already tokenised."""
        find = self._ids.get
        return [find(word, UNK) for word in words]

    @property
    def spells_words(self) -> bool:
        """Whether its tokens are mostly characters of a script without spaces, and so shorter than words."""
        common = self.tokens(range(len(SPECIAL_TOKENS), min(len(self), 100)))
        return 2 * sum(bool(UNSPACED.fullmatch(word)) for word in common) > len(common)

    def _join(self, tokens: list[str]) -> str:
        return TOKENIZERS[self.tokenizer].join(tokens, self.lang)

    def _content(self) -> dict[str, Any]:
        return {"kind": "words", "lang": self.lang, "tokenizer": self.tokenizer, "tokens": self._tokens}


class PieceVocabulary(Vocabulary):
    """SentencePiece BPE that rewrites no character. One that training never saw is UNK."""

    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._tokens = self._processor.id_to_piece(list(range(len(self._processor))))
        # No piece spans a space, so a word needs segmenting only once.
        self._segment = lru_cache(_REMEMBERED_WORDS)(self._processor.encode)

    @classmethod
    def train(cls, sentences: Sequence[str], size: int) -> "PieceVocabulary":
        """At most `size` pieces, from clean lines. Every character gets one if they all fit."""
        import sentencepiece

        counts: Counter[str] = Counter()
        for sentence in sentences:
            counts.update(sentence)
        alphabet = sorted(counts.keys() - {" ", _SPACE_PIECE}, key=lambda letter: (-counts[letter], letter))
        room = max(0, size - len(SPECIAL_TOKENS) - 1)
        left_out = dict.fromkeys(map(ord, alphabet[room:]), " ")
        lines = [sentence[:_LONGEST_TRAINING_SENTENCE] for sentence in sentences]
        lines = [line.translate(left_out) for line in lines] if left_out else lines
        letters = alphabet[:room]  # those that occur only past the cut, or in a literal "<unk>", must be seen
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines + letters),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                required_chars="".join(letters),
                normalization_rule_name="identity",
                max_sentence_length=4 * _LONGEST_TRAINING_SENTENCE,
                pad_id=PAD,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                num_threads=1,
                minloglevel=2,
            )
        except RuntimeError as error:
            raise DataError(f"Cannot learn a vocabulary of {size} pieces from this text: {error}") from error
        return cls(model.getvalue())

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self._model,)

    def encode(self, text: str) -> list[int]:
        words = clean_line(text).replace(_SPACE_PIECE, " ").split()
        return [index for word in words for index in self._segment(word)]

    def spell(self, text: str) -> list[str]:
        words = clean_line(text).replace(_SPACE_PIECE, " ").split()
        return [piece for word in words for piece in self._processor.encode(word, out_type=str)]

    def save(self, folder: str | Path, name: str) -> None:
        write_atomically(Path(folder) / f"{name}.spm", self._model)
        super().save(folder, name)

    def _join(self, tokens: list[str]) -> str:
        return "".join(tokens).replace(_SPACE_PIECE, " ")

    def _content(self) -> dict[str, Any]:
        return {"kind": "pieces", "tokens": self._tokens}


class _Stored(BaseModel):
    format: int = _FORMAT
    fingerprint: str
    kind: Literal["words", "pieces"]
    tokens: list[str]
    lang: str = ""
    tokenizer: str = ""


def load_vocabulary(folder: str | Path, name: str) -> Vocabulary:
    stored = read_record(Path(folder) / f"{name}.vocab.json", _Stored)
    vocabulary: Vocabulary
    try:
        if stored.kind == "words":
            vocabulary = WordVocabulary(stored.tokens, stored.lang, stored.tokenizer)
        else:
            vocabulary = PieceVocabulary((Path(folder) / f"{name}.spm").read_bytes())
        if vocabulary.fingerprint != stored.fingerprint:
            raise ValueError("its content does not match its fingerprint")
    except OSError as error:
        raise DataError(f"Cannot read the vocabulary {error.filename}: {error.strerror}.") from error
    except (ValueError, RuntimeError) as error:
        raise DamagedError(f"The {name} vocabulary in {folder} is damaged: {error}") from error
    return vocabulary


def unknown_warnings(share: float, tokens: str, advice: str) -> list[str]:
    """`share` of the `tokens` are outside the vocabulary."""
    if share <= _UNKNOWN_SHARE:
        return []
    return [
        f"{share:.0%} of the {tokens} are unknown words, which a model cannot tell apart or write. "
        f"They lower BLEU and flatter the perplexity. {advice}"
    ]
