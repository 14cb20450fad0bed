# SHIM
from reports.words import flattened as flattened
from reports.words import run_title as run_title
