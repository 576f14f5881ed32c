#!/usr/bin/env bash
# From any machine with gcloud: scripts/launch_tpu_pod.sh TPU_NAME ZONE CONFIG run.dir=gs://BUCKET/RUN [key=value...]
# Each worker needs the checkout, installed, in CORT_CHECKOUT (by default cort_jax in its home folder).
set -euo pipefail
name="$1" zone="$2"
shift 2
found="$(gcloud compute tpus tpu-vm describe "$name" --zone "$zone" --format 'value(networkEndpoints[].ipAddress)')"
IFS=';' read -r -a addresses <<<"$found"
workers=()
for worker in "${!addresses[@]}"; do
  arguments="$(printf ' %q' "$@" "parallel.processes=${#addresses[@]}" "parallel.process=$worker" \
    "parallel.coordinator=${addresses[0]}:8476")"
  gcloud compute tpus tpu-vm ssh "$name" --zone "$zone" --worker "$worker" \
    --command "cd $(printf %q "${CORT_CHECKOUT:-cort_jax}") && exec .venv/bin/cort train$arguments" &
  workers+=($!)
done
status=0
for worker in "${workers[@]}"; do wait "$worker" || status=$?; done
exit "$status"
