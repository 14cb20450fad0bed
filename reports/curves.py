# SHIM
from reports.words import curve_name as curve_name
