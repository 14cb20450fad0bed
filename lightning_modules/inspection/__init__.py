"""A look inside one sentence's search: `trace` records it, `result` holds it and `page` draws it."""

from lightning_modules.inspection.result import Inspection

__all__ = ["Inspection"]
