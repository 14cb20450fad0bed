# SHIM
from datamodules.text.tables import is_parquet as is_parquet
from datamodules.text.tables import json_records as json_records
from datamodules.text.tables import json_values as json_values
from datamodules.text.tables import open_columnar as open_columnar
from datamodules.text.tables import read_json as read_json
