"""How any network is trained: the LightningModule, recipes and optimisers."""
