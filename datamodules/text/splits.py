# SHIM
from datamodules.text.names import SPLITS as SPLITS
from datamodules.text.names import split_named as split_named
from datamodules.text.names import splits_in as splits_in
