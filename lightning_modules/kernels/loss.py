# SHIM
from lightning_modules.kernels.layers import summed_loss as summed_loss
