"""Stored results and their renderers. Nothing here is public but the files that it writes."""
