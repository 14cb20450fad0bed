# SHIM
from reports.words import data_name as data_name
from reports.words import duration as duration
from reports.words import warnings as warnings
