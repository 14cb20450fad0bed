# SHIM
from reproductions.design.plan.estimate import agreed_steps as agreed_steps
from reproductions.design.plan.estimate import budget_path as budget_path
from reproductions.design.plan.estimate import steps_within as steps_within
