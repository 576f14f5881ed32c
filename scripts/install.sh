#!/usr/bin/env bash
# Makes .venv and installs the project with the extras named as arguments, plus JAX's CUDA or TPU build
# where the hardware is found. It does nothing if that is already installed. PYTHON picks the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ ! -x .venv/bin/pip ]; then
  for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python} ""; do
    if [ -z "$python" ]; then
      echo "error: Python 3.11 or newer was not found. Install it, or set PYTHON to its path." >&2
      exit 2
    fi
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -m venv .venv
fi

extras=("$@")
if nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
  # .venv sees no other CUDA runtime, so only the hardware counts. CUDA 12 runs under newer drivers too.
  extras+=(cuda12)
elif grep -qsE '^PCI_ID=1AE0:00(27|56|5E|62|63|6F|76)$' /sys/bus/pci/devices/*/uevent; then
  extras+=(tpu) # the PCI ids by which JAX itself recognises TPUs
fi
target=".$(IFS=,; echo "${extras[*]+[${extras[*]}]}")"

stamp=".venv/installed-$({ echo "$PWD $target"; cat pyproject.toml; } | cksum | cut -d' ' -f1)"
if [ ! -e "$stamp" ]; then
  echo "Installing $target into .venv" >&2
  .venv/bin/pip install --quiet --editable "$target"
  touch "$stamp"
fi
