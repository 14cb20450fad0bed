# SHIM
from reproductions.studies.vary import study as study_with_baseline  # noqa: F401
