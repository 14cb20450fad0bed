"""The folder that holds every job's output: what is in it, who uses it, and how it is checked and cleaned."""
