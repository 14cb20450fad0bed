"""Reverse copy: the jobs that the study can ask for, and the function that runs them."""
