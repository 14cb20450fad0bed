"""For each task, a lab that declares jobs without torch, and the functions that those jobs call."""
