"""Another name for lightning_modules.precision."""

from lightning_modules.precision import without_tf32 as without_tf32
