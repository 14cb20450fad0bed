"""Scores of translations and captions, and whether two scores differ."""
