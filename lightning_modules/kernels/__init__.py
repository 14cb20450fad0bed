"""Fast paths. No one needs to read them to understand a model; twins.py says how they come into use."""
