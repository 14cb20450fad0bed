# SHIM
from datamodules.text.lines import unread_files as unread_files
from datamodules.text.lines import visible_files as visible_files
