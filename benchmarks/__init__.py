"""Measurements of speed and memory. They are not part of the installed package."""
