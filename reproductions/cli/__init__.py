"""Flags in, text out. Only the module of the command in use is imported."""
