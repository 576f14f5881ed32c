#!/usr/bin/env bash
# Runs the default tests: tiny random models, no download and no torch. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh dev
exec .venv/bin/pytest -n auto --maxprocesses 4 --dist loadfile "$@"
