#!/usr/bin/env bash
# Gathers what `cort bench` needs on a Linux x86-64 machine that has JAX but no network:
#   scripts/gather_wheels.sh FOLDER [JAX_VERSION] [PYTHON_VERSION]
# The versions are that machine's. Copy this checkout and the folder there, and run what this prints.
set -euo pipefail
folder=${1:?Name a new folder for the wheels.} jax=${2:-0.11.2} python=${3:-3.12}
if [ -n "$(ls -A "$folder" 2>/dev/null)" ]; then
  echo "error: $folder is not empty, and two versions of a wheel cannot be installed. Name a new folder." >&2
  exit 2
fi

platforms=(--platform manylinux2014_x86_64)
for minor in $(seq 17 28); do platforms+=(--platform "manylinux_2_${minor}_x86_64"); done
download=("${PYTHON:-python3}" -m pip download --quiet --dest "$folder" --only-binary=:all:
  --python-version "$python" "${platforms[@]}")
"${download[@]}" "jax==$jax" chex msgpack optax pydantic pyyaml rich 'transformers>=5.15,<6' treescope typer
"${download[@]}" --no-deps flax # its checkpoint libraries take 40 MB, and the benchmark saves no model
# JAX and its own needs are there already, and must stay the builds that match the accelerator.
rm -f "$folder"/{jax,jaxlib,ml_dtypes,numpy,opt_einsum,scipy}-*.whl

echo "$folder holds $(du -sm "$folder" | cut -f1) MB. On the other machine, in the checkout:"
echo "  python3 -m pip install --no-index --no-deps --target .site $folder/*.whl"
echo "  PYTHONPATH=.site python3 -m cort_jax bench --json bench.json"
