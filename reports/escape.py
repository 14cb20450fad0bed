"""Text from a corpus or a user stays text: one escape for each format."""

import re

_LINE_BREAKS = re.compile("[\t\n\r\x0b\x0c\x85\u2028\u2029]+")
# Controls, the direction overrides that reorder what follows them, and what UTF-8 cannot encode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Underscores inside a word and lone colons, dots and hyphens mean nothing, and are left readable.
_MARKDOWN = re.compile(
    r"[\\`*\[\]<>|&~$#@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?!\d)|(?<=\d)[.)](?= |$)",
    re.IGNORECASE,
)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a row's \\, these would be read as its options
        "]": "{]}",
        "*": "{*}",
        "α": r"$\alpha$",
        "×": r"$\times$",
        "↓": r"$\downarrow$",
    }
)


def safe_text(text: str) -> str:
    """One line that cannot steer a terminal: line breaks become spaces, and controls visible escapes."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], _LINE_BREAKS.sub(" ", text))


def markdown_text(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        # A full stop or bracket after digits starts a list only at the head of a line.
        before = match.string[: match.start()]
        harmless = match[0] in ".)" and before[-1].isdigit() and not before.isdigit()
        return match[0] if harmless else "\\" + match[0]

    return _MARKDOWN.sub(escape, safe_text(text).strip())


def markdown_code(text: str, language: str = "") -> str:
    """A fenced block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{safe_text(text)}\n{fence}"


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", safe_text(text).translate(_LATEX))  # an option's "--" is no dash


def csv_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    text = safe_text(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
