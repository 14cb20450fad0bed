# SHIM
from reports.outputs import readable_figures as readable_figures
