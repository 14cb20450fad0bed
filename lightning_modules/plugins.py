# SHIM
from lightning_modules.systems import load_plugin as load_plugin
from lightning_modules.systems import loaded_plugins as loaded_plugins
