"""Plain PyTorch networks, one file per paper, and the layers they share."""
