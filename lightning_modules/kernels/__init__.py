"""Fast paths. No one needs to read them to understand a model; networks.py says when they are used."""
