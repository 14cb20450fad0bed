"""What a run will take on a machine, before anything runs. Imports no torch."""
