# SHIM
from lightning_modules.stored.description import OWN_ENCODER as OWN_ENCODER
from lightning_modules.stored.description import ModelDescription as ModelDescription
from lightning_modules.stored.description import describe_model as describe_model
