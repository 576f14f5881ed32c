#!/usr/bin/env bash
# Teaches SmolLM2-135M four house rules and exports it. Running it again resumes. Arguments are config overrides.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh

run=runs/quickstart
for setting in "$@"; do
  case "$setting" in run.dir=*) run=${setting#run.dir=} ;; esac
done
.venv/bin/cort train configs/quickstart.yaml "$@"

step=$(ls "$run/checkpoints" | grep -xE '[0-9]+' | sort -n | tail -n 1)
if [ -d "$run/model-$step" ]; then
  echo "The model is in $run/model-$step"
else
  .venv/bin/cort export "$run" "$run/model-$step"
fi
