# SHIM
from reports.tables import table_rows as table_rows
from reports.words import row_label as row_label
