"""METEOR 1.5 (Denkowski and Lavie 2014), through the Java program that pycocoevalcap ships."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from reproductions.errors import RunError
from reproductions.metrics.captions.scores import References, tokenised

_START_SECONDS = 180.0
_SECONDS_PER_IMAGE = 0.05


def _meteor_jar() -> Path | None:
    package = importlib.util.find_spec("pycocoevalcap")
    folders = (package.submodule_search_locations or []) if package else []
    return next((jar for folder in folders for jar in Path(folder).glob("meteor/meteor-*.jar")), None)


def meteor(hypotheses: Sequence[str], references: References) -> float | None:
    """METEOR times 100. None without Java or pycocoevalcap, and a RunError if Java fails or overruns."""
    java, jar = shutil.which("java"), _meteor_jar()
    if java is None or jar is None:
        return None
    ours, theirs = tokenised(hypotheses, references)
    # The program wants as many references for every image. It scores the best one, so repeats change nothing.
    width = max(map(len, theirs))
    padded = [group[column % len(group)] for group in theirs for column in range(width)]
    # Files and a time limit, because pycocoevalcap's own wrapper blocks for ever on its pipes if Java fails.
    with tempfile.TemporaryDirectory() as scratch:
        for name, captions in (("hypotheses", ours), ("references", padded)):
            Path(scratch, name).write_text(
                "".join(" ".join(tokens) + "\n" for tokens in captions), encoding="utf-8"
            )
        command = [
            java,
            "-Xmx2G",
            "-Duser.language=en",
            "-jar",
            str(jar.absolute()),
            "hypotheses",
            "references",
        ]
        try:
            finished = subprocess.run(
                [*command, "-l", "en", "-norm", "-r", str(width)],
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_START_SECONDS + _SECONDS_PER_IMAGE * len(ours),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RunError(str(error)) from error
    score = re.search(r"^Final score:\s*([0-9][-+.0-9Ee]*)", finished.stdout, re.MULTILINE)
    if score is None:
        complaint = finished.stderr.strip().partition("\n")[0]
        raise RunError(complaint or f"Java gave no score, with status {finished.returncode}")
    return 100 * float(score[1])
