"""Checks a run from its folder alone, and copies runs for others to check."""
