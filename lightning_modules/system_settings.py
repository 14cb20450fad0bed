# SHIM
from lightning_modules.settings import BahdanauSettings as BahdanauSettings
from lightning_modules.settings import ChoSettings as ChoSettings
from lightning_modules.settings import CopierSettings as CopierSettings
from lightning_modules.settings import ShowAndTellSettings as ShowAndTellSettings
from lightning_modules.settings import Size as Size
from lightning_modules.settings import SutskeverSettings as SutskeverSettings
