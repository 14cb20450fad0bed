# SHIM
from reproductions.design.plan.estimate import describe as describe
from reproductions.design.plan.estimate import lack_of_disk as lack_of_disk
from reproductions.design.plan.estimate import lack_of_memory as lack_of_memory
from reproductions.design.plan.estimate import pending_kinds as pending_kinds
from reproductions.design.plan.estimate import rough_time as rough_time
