# SHIM
from reproductions.tasks.captioning import COLUMNS as COLUMNS
from reproductions.tasks.captioning import METEOR_NOTE as METEOR_NOTE
from reproductions.tasks.captioning import departures as departures
from reproductions.tasks.captioning import nic as nic
from reproductions.tasks.captioning import row as row
