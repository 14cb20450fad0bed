# SHIM
from reproductions.cli.decoding import arriving_lines as arriving_lines
