# SHIM
from lightning_modules.layers.network import initialise as initialise
