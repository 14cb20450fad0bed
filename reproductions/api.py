# SHIM
from reproductions.run import reproduce as reproduce
from reproductions.run import run_design as run_design
from reproductions.run import train_model as train_model
from reproductions.run import write_report as write_report
