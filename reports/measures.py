# SHIM
from reports.words import better as better
from reports.words import capitalised as capitalised
from reports.words import column_name as column_name
from reports.words import metric_name as metric_name
