"""The four systems as LightningModules, and their stored models. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from datamodules.lazy import lazy_attributes as _lazy_attributes
from lightning_modules.recipe import Recipe

if TYPE_CHECKING:
    from lightning_modules.captioner import Captioner
    from lightning_modules.modules import Bahdanau, Cho, ShowAndTell, Sutskever
    from lightning_modules.saving import save_model
    from lightning_modules.translator import Translator

__all__ = ["Bahdanau", "Captioner", "Cho", "Recipe", "ShowAndTell", "Sutskever", "Translator", "save_model"]

__getattr__ = _lazy_attributes(
    __name__,
    dict.fromkeys(("Bahdanau", "Cho", "ShowAndTell", "Sutskever"), "modules")
    | {"Captioner": "captioner", "Translator": "translator", "save_model": "saving"},
)
