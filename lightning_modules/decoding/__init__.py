"""The beam search, ensembles and the scoring of given pairs."""
