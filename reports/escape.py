# SHIM
from reports.words import markdown_text as markdown_text
from reports.words import safe_text as safe_text
