"""Writes a run's weights in Hugging Face's forms."""

import os
from pathlib import Path

import jax.numpy as jnp

from cort_jax.data.writers import FilePath
from cort_jax.errors import UserError
from cort_jax.models.families import read_json
from cort_jax.models.hub import open_model, write_model
from cort_jax.models.lora import merged, write_adapter
from cort_jax.models.saving import check_new_folder, replacing_folder
from cort_jax.runs.folder import RunFolder


def export(
    run: FilePath, folder: FilePath, *, step: int | None = None, dtype: str = "float32", adapter: bool = False
) -> Path:
    """Writes a run's checkpoint as a folder that `transformers` loads, and returns that folder.

    Args:
        run: A run's folder.
        folder: A new or empty folder.
        step: The checkpoint; the newest by default.
        dtype: `float32` keeps every digit. `bfloat16` is half the size, but rounds small updates away.
        adapter: For a LoRA run, write the adapter alone, as PEFT loads it, and not the merged model.
    """
    source = RunFolder(os.fspath(run))
    if dtype not in ("float32", "bfloat16"):
        raise UserError(f"'{dtype}' is not an export type. Use float32 or bfloat16.")
    step = source.saved_step(step)
    target = check_new_folder(folder)
    config, files = source.config(), open_model(str(source.base))
    if (lora := config.lora.adapter) is None and adapter:
        raise UserError(f"{run} was trained without lora.rank, so it has no adapter. Export the whole model.")
    tensors = source.checkpoints.tensors(step)
    if lora and not adapter:
        with source.open_weights(config.model.name, files.spec) as base:
            tensors = dict(merged(files.spec, base.read, tensors, lora.alpha / lora.rank))
    tensors = {name: tensors.pop(name).astype(jnp.dtype(dtype), copy=False) for name in list(tensors)}
    with replacing_folder(target) as scratch:
        if lora and adapter:
            beside_vision = read_json(source.base / "config.json")["model_type"] == "gemma3"
            write_adapter(tensors, lora, config.model.name, scratch, beside_vision=beside_vision)
        else:
            write_model(files, tensors.items(), scratch)
    return target
