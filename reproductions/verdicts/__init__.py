"""From finished jobs to judged results, and the check of stored ones."""
