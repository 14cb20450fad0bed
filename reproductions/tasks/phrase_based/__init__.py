"""The phrase-based comparison: n-best lists, a system that makes them, and their rescoring."""
