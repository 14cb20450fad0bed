"""From encoded examples to length-bucketed batches."""
