"""The plain PyTorch layers that the networks share."""
