# SHIM
from reports.outputs import MOST_PHOTOGRAPHS as MOST_PHOTOGRAPHS
