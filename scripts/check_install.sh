#!/usr/bin/env bash
# Installs the committed tree as a wheel and from a git URL, each into a new environment outside the checkout,
# and trains there. The arguments are Python interpreters. It downloads SmolLM2-135M.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$checkout" clone

for python in "${@:-python3}"; do
  for way in wheel git; do
    "$python" -m venv env
    source="git+file://$checkout"
    if [ "$way" = wheel ]; then
      env/bin/pip wheel --quiet --no-deps --wheel-dir dist ./clone
      source=$(echo dist/*.whl)
    fi
    env/bin/pip install --quiet --no-compile "$source"
    env/bin/cort init
    env/bin/cort init c2/tiny --out c2.yaml
    env/bin/cort train config.yaml run.steps=1 rollout.prompts=1 rollout.max_new_tokens=8 \
      eval.limit=2 engine.buckets=1
    env/bin/cort report runs/quickstart
    echo "Passed: $way, $(env/bin/python --version)"
    rm -rf env dist runs ./*.yaml
  done
done
