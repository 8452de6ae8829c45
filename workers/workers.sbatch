#!/usr/bin/env bash
# Joins each node of a Slurm job to a scheduler. Submit it from this folder, with distrf on PATH:
#
#     sbatch --nodes=4 --gpus-per-node=4 workers.sbatch tls://head:8786 [OPTION...]
#
#SBATCH --job-name=distrf-workers
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --no-kill
set -euo pipefail

address=${1:?"give the address of the scheduler"}
shift
export DASK_CONFIG=${DASK_CONFIG:-$SLURM_SUBMIT_DIR}

# The job and its step each need --no-kill to outlive a node. --kill-on-bad-exit and --wait undo a
# site's defaults that end all workers when one exits. Workers wait for a scheduler that
# restarts, and give their nodes back after --death-timeout seconds without one.
exec srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none \
  distrf worker "$address" --host auto --local-directory "${TMPDIR:-/tmp}" --death-timeout 600 "$@"
