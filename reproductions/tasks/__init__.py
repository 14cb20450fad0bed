"""A package for each task. Its `lab` declares jobs without torch, and its `jobs` runs them in workers."""
