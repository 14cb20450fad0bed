"""What must not leave this machine with a run's results: its folders, and the text of its corpus."""

import hashlib
import re
from collections.abc import Callable, Iterator

from reports.schema import AlignmentFigure, Results
from reports.words import each_text

_WORD_START = r"""(?<![^\s'"=(\[,])"""
_ROOT = r"(?:~\w*|\.\.?)?/|[A-Za-z]:\\"
# A folder's name may hold spaces, but it does not end as another path begins.
_FOLDER = r"""[^/\\\n]*[^\s/\\'"=(\[,~.][/\\]|\.\.?/"""
_PATH_FLAGS = ("--data", "--out", "--plugin", "--from", "--test", "--valid")


def without_private_parts(results: Results) -> Results:
    """For anyone to read: it has no local path, and no figure of real sentences."""
    public = without_paths(results)
    if not public.data.synthetic:
        public.figures = [figure for figure in public.figures if not isinstance(figure, AlignmentFigure)]
    return public


def without_paths(results: Results) -> Results:
    """A copy in which each path but `dir` is cut to its last name."""
    stored = results.model_dump()
    given = {path.rstrip("/").rpartition("/")[0] + "/" for path in _given_paths(results)}
    roots = "|".join([*map(re.escape, sorted(given, key=len, reverse=True)), _ROOT])
    folders = re.compile(rf"""{_WORD_START}(?:{roots})(?!\s)(?:{_FOLDER})*(?=[^\s/\\'"])""")

    def copy(replacement: Callable[[re.Match[str]], str]) -> Results:
        cleaned = each_text(stored, lambda text: folders.sub(replacement, text))
        return Results.model_validate(cleaned | {"dir": results.dir})

    public = copy(lambda folder: "")
    if len({row.id for row in public.rows}) < len(results.rows):  # only their folders told some apart
        public = copy(lambda folder: hashlib.sha256(ascii(folder[0]).encode()).hexdigest()[:6] + "-")
    for row, original in zip(public.rows, results.rows, strict=True):  # these lie within the store
        row.models, row.alignments = original.models, original.alignments
    for model, trained in zip(public.training, results.training, strict=True):
        model.folder, model.job = trained.folder, trained.job
    return public


def _given_paths(results: Results) -> Iterator[str]:
    """Also relative ones, which nothing else tells from a name such as wmt14/full."""
    yield from (results.provenance.request or {}).get("data", [])
    flag = ""
    for word in results.provenance.command:
        if word.startswith("--"):
            flag, _, word = word.partition("=")
        if flag in _PATH_FLAGS and not word.startswith("wmt"):
            yield word
