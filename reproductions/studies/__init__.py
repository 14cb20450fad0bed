"""Experiments beyond the four papers."""
