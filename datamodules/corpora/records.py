# SHIM
from datamodules.corpora.columns import inspect_parquet as inspect_parquet
