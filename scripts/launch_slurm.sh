#!/usr/bin/env bash
# From the checkout, on shared storage: sbatch --nodes 2 --gpus-per-node 8 scripts/launch_slurm.sh CONFIG [key=value...]
#SBATCH --job-name=cort
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --signal=TERM@600
set -euo pipefail
# This script runs on the first node, as does task 0. Set CORT_ADDRESS if its first address is not the cluster's.
address="${CORT_ADDRESS:-$(hostname -I | cut -d' ' -f1)}:$((20000 + SLURM_JOB_ID % 10000))"
exec srun --kill-on-bad-exit=1 bash -c 'exec scripts/launch_gpu_node.sh "$@" parallel.process="$SLURM_PROCID"' cort \
  "$@" parallel.processes="$SLURM_JOB_NUM_NODES" parallel.coordinator="$address"
