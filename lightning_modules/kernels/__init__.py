"""Fast paths. No one needs to read them to understand a model; switching.py says when they are used."""
