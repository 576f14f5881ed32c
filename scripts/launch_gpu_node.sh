#!/usr/bin/env bash
# Trains on every GPU of this machine: scripts/launch_gpu_node.sh CONFIG [key=value...]
set -euo pipefail
# JAX takes 75% of a GPU by default, and `cort plan` counts on 90%.
export XLA_PYTHON_CLIENT_MEM_FRACTION="${XLA_PYTHON_CLIENT_MEM_FRACTION:-0.92}"
exec "$(dirname "$0")/../.venv/bin/cort" train "$@"
