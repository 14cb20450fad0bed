"""One module for each command, with a function `run(args)`. Only the one in use is imported."""
