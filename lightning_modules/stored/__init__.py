"""Models as folders, and what translates or captions with them."""
