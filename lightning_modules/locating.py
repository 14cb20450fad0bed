# SHIM
from lightning_modules.layers.cnn import encoder_revision as encoder_revision
from lightning_modules.layers.cnn import locate_encoder as locate_encoder
from lightning_modules.layers.cnn import pinned_encoder as pinned_encoder
from lightning_modules.stored.description import locate_model as locate_model
