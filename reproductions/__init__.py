"""The papers' experiments and the command line. Only `main` is public."""

from reproductions._cli import main

__all__ = ["main"]
