"""The functions that the runner calls in its workers. The command's own process never imports them."""
