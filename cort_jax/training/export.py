"""Writes a run's weights in Hugging Face's forms."""

import os
import tempfile
from pathlib import Path

import jax.numpy as jnp

from cort_jax.data.writers import FilePath, check_output
from cort_jax.errors import UserError
from cort_jax.models.hub import open_model, write_model
from cort_jax.models.lora import merged, write_adapter
from cort_jax.training.run_folder import RunFolder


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
    source, target = RunFolder(os.fspath(run)), Path(folder).expanduser()
    if dtype not in ("float32", "bfloat16"):
        raise UserError(f"'{dtype}' is not an export type. Use float32 or bfloat16.")
    step = source.saved_step(step)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} already holds something. Export to a new folder, or remove it first.")
    check_output(target / "config.json")
    config, files = source.config(), open_model(str(source.base))
    if (lora := config.lora.adapter) is None and adapter:
        raise UserError(f"{run} was trained without lora.rank, so it has no adapter. Export the whole model.")
    tensors = source.checkpoints.tensors(step)
    if lora and not adapter:
        with source.open_weights(config.model.name, files.spec) as base:
            tensors = dict(merged(files.spec, base.read, tensors, lora.alpha / lora.rank))
    tensors = {name: tensors.pop(name).astype(jnp.dtype(dtype), copy=False) for name in list(tensors)}
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.resolve().parent) as scratch:  # so that no half model is left
        if lora and adapter:
            write_adapter(tensors, lora, config.model.name, Path(scratch) / "model")
        else:
            write_model(files, tensors.items(), Path(scratch) / "model")
        (Path(scratch) / "model").replace(target.resolve())
    return target
