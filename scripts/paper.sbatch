#!/bin/bash
# Runs reproduce.py under SLURM. Submit it from the checkout; docs/hardware.md has the details.
#
#   sbatch scripts/paper.sbatch                                  # sutskever2014 --scale paper
#   sbatch --nodes=2 scripts/paper.sbatch bahdanau2015 --scale paper --out /shared/runs
#
#SBATCH --job-name=seqrepro
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=1-00:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=slurm-%j.out

set -u

if [[ ! -f reproduce.py ]]; then
    echo "There is no reproduce.py in $PWD. Submit this file from the checkout." >&2
    exit 2
fi
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=python3
    [[ -x .venv/bin/python ]] && PYTHON=.venv/bin/python
fi
(($#)) || set -- sutskever2014 --scale paper

# The warning of the time limit comes as USR1, so that it differs from scancel, which must not requeue.
out_of_time=0
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# One task a node: the command starts its own ranks. A shell runs traps only while it is in `wait`.
srun --ntasks-per-node=1 --cpu-bind=none "$PYTHON" reproduce.py "$@" --nodes "$SLURM_JOB_NUM_NODES" &
step=$!
wait "$step"
status=$?
if ((out_of_time && status > 128)); then
    wait "$step"
    status=$?
fi

if ((out_of_time && status == 143 && ${SLURM_RESTART_COUNT:-0} < ${SEQREPRO_MAX_REQUEUES:-30})); then
    echo "The time limit is near: requeueing job $SLURM_JOB_ID, which will resume." >&2
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
