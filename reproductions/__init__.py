"""The papers' experiments and the command line. Only the names in `__all__` are public."""

from reproductions.cli.main import main
from reproductions.experiment.design import Claim, Design, Paper, Row, Table, better
from reproductions.experiment.papers import register_paper

__all__ = ["Claim", "Design", "Paper", "Row", "Table", "better", "main", "register_paper"]
