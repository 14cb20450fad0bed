"""A look inside one sentence's search.

`trace` runs the search and fills a `record`. `findings` puts that into words, and `page` and `tree` draw it.
"""

from lightning_modules.inspection.result import Inspection

__all__ = ["Inspection"]
