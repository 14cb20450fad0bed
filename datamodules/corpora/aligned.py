# SHIM
from datamodules.corpora.readers import read_aligned as read_aligned
