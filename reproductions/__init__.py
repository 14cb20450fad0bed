"""The papers' experiments and the command line. Only `main` is public."""

from reproductions.cli.main import main

__all__ = ["main"]
