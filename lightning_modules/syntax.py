"""Digests of source code that only a change to its syntax tree moves. Imports no torch."""

import ast
import hashlib
import inspect
import sys
from functools import lru_cache


def module_digest(module: str) -> str | None:
    """The digest of an imported module's file, or None where it has no file, as in a notebook."""
    try:
        return source_digest(inspect.getsource(sys.modules[module]))
    except (OSError, TypeError, KeyError):
        return None


@lru_cache(maxsize=64)
def source_digest(source: str) -> str:
    """Comments, docstrings, layout and top-level calls such as `register_system(...)` do not count."""
    try:
        text = canonical([statement for statement in ast.parse(source).body if not _registers(statement)])
    except SyntaxError:  # the file is in the middle of an edit
        text = source
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _registers(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Name(id=function))):
            return function.startswith("register_")
    return False


def canonical(node: object) -> str:
    """Unlike `ast.dump`, the same under every Python, whose releases add fields that start out empty."""
    if isinstance(node, list):
        return "".join(canonical(item) for item in node)
    if isinstance(node, ast.Constant):
        return f"{node.value!a},"
    if not isinstance(node, ast.AST):
        return f"{node!a},"
    if isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return ""  # does nothing, like a docstring
    fields = {name: value for name, value in ast.iter_fields(node) if value is not None and name != "ctx"}
    if isinstance(node, ast.JoinedStr):  # some releases pad an f-string with empty pieces
        fields["values"] = [piece for piece in node.values if getattr(piece, "value", None) != ""]
    inner = "".join(f"{name}[{text}]" for name in sorted(fields) if (text := canonical(fields[name])))
    return f"{type(node).__name__}({inner})"
