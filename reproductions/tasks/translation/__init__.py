"""Translation: the jobs that a paper can ask for, and the functions that run them."""
