"""Word alignment in both directions and phrase extraction, by Thot, into the files that its decoder loads."""

from collections.abc import Sequence
from pathlib import Path

from reproductions.tasks.phrase_based.language_model import Sentences

_EM_ITERATIONS = 4  # of IBM model 1, then of the HMM
MAX_PHRASE_WORDS = 7
_TRANSLATIONS_PER_PHRASE = 20
_ALIGNMENT_CHUNK = 1000
_FIXED_FILES = {
    "lambda": "0.7 0.7",  # the share of phrase counts against word-by-word probabilities, in each direction
    "srcsegmlentable": "Uniform",
    "trgsegmlentable": "Geometric",
    "trgcutstable": "0.999",
}


def write_translation_model(prefix: Path, sources: Sentences, targets: Sentences, wanted: Sentences) -> int:
    """Keeps only the phrases that occur in `wanted`, which loads sooner; returns their number."""
    from thot.translation import AlignmentExtractor, PhraseExtractParameters, PhraseModel

    # Thot's models are named for the noisy channel, whose source is our target.
    forward = _align(f"{prefix}_invswm", sources, targets)
    backward = _align(f"{prefix}_swm", targets, sources)
    merged, table = f"{prefix}.alignments", Path(f"{prefix}.all-phrases")
    extractor = AlignmentExtractor()
    _check(extractor.open(backward), "read the alignments")
    _check(extractor.symmetrize1(forward, merged, transpose=True), "merge the alignments")
    extractor.close()

    settings = PhraseExtractParameters()
    settings.max_target_phrase_length = MAX_PHRASE_WORDS
    phrases = PhraseModel()
    _check(phrases.build(merged, settings, pseudo_ml=False), "extract phrases")
    _check(phrases.print_phrase_table(str(table), n=_TRANSLATIONS_PER_PHRASE), "write the phrase table")
    phrases.clear()

    for suffix, content in _FIXED_FILES.items():
        Path(f"{prefix}.{suffix}").write_text(content, encoding="utf-8")
    spans = {
        " ".join(s[i : i + n]) for s in wanted for i in range(len(s)) for n in range(1, MAX_PHRASE_WORDS + 1)
    }
    with table.open("rb") as file:
        kept = [line for line in file if line.split(b"|||")[1].strip().decode() in spans]
    Path(f"{prefix}.ttable").write_bytes(b"".join(kept))
    return len(kept)


def _align(prefix: str, sources: Sentences, targets: Sentences) -> str:
    """Trains and saves an HMM; returns the file of its best alignments."""
    from thot.alignment import HmmAlignmentModel, Ibm1AlignmentModel

    lexical = Ibm1AlignmentModel()
    hmm = HmmAlignmentModel(lexical)
    hmm.hmm_p0, hmm.lexical_smoothing_factor, hmm.hmm_alignment_smoothing_factor = 0.1, 0.1, 0.3
    for source, target in zip(sources, targets, strict=True):
        hmm.add_sentence_pair(source, target, 1)
    for model in (lexical, hmm):  # they share the corpus and the lexicon
        model.start_training()
        for _ in range(_EM_ITERATIONS):
            model.train()
        model.end_training()
    _check(hmm.print(prefix), "write the alignment model")

    path = Path(f"{prefix}.giza")
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for start in range(0, len(sources), _ALIGNMENT_CHUNK):
            chunk = sources[start : start + _ALIGNMENT_CHUNK], targets[start : start + _ALIGNMENT_CHUNK]
            for source, target, (_, matrix) in zip(*chunk, hmm.get_best_alignments(*chunk), strict=True):
                file.write(_giza_entry(source, target, matrix.to_numpy().tolist()))
    return str(path)


def _giza_entry(source: Sequence[str], target: Sequence[str], links: list[list[bool]]) -> str:
    """`links` is [source][target]. GIZA++ gives NULL and each source word its target positions, from 1."""
    unlinked = [not any(column) for column in zip(*links, strict=True)]
    words = (
        f"{word} ({{ {''.join(f'{position} ' for position, linked in enumerate(row, 1) if linked)}}})"
        for word, row in zip(["NULL", *source], [unlinked, *links], strict=True)
    )
    return f"# 1\n{' '.join(target)}\n{' '.join(words)}\n"


def _check(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise OSError(f"Thot could not {action}. Is the disk full?")
