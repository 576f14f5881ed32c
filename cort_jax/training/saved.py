"""Opens a model or a run for use: evaluating, explaining and exporting it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp

from cort_jax.data.writers import check_output
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import open_model, write_model
from cort_jax.models.lora import merged, write_adapter
from cort_jax.rewards.scoring import Location
from cort_jax.training.config import load_config
from cort_jax.training.policy import Policy
from cort_jax.training.restore import saved_weights, starting_weights
from cort_jax.training.run_folder import RunFolder


class SavedModel:
    """A Hub name or a model folder with the default config, or a run with its own."""

    def __init__(self, source: Location, overrides: Sequence[str] = (), step: int | None = None) -> None:
        self._folder = RunFolder(os.fspath(source))
        self._is_run, self.step = self._folder.is_run(), 0
        if self._is_run:
            self.step = self._folder.saved_step(step)
            # These were chosen for the run's own machine, held-out rows and votes.
            reset = [
                *("parallel.devices=null", "parallel.processes=1", "parallel.process=0"),
                "engine.attention=auto",
                "eval.limit=null",
                "data.eval=null",
                "rollout.votes=null",
            ]
            if self._folder.config().prompt.has_template_file:
                reset.append("prompt.chat_template=model")
            self.config = self._folder.config([*reset, *overrides])
        elif step is not None:
            raise UserError(f"{source} is not a run, so it has no step {step}. Leave the step out.")
        else:
            self.config = load_config({"model": {"name": os.fspath(source)}}, overrides)
        self.policy = Policy(
            open_model(os.fspath(self._folder.base if self._is_run else source)),
            self.config,
            self._folder.started,
        )

    def load(self) -> Decoder:
        if self._is_run:
            return saved_weights(self.config, self.policy, self._folder, self.step)
        return self.load_start()

    def load_start(self) -> Decoder:
        return starting_weights(self.config, self.policy, self._folder if self._is_run else None)


def export(
    run: Location, folder: Location, *, step: int | None = None, dtype: str = "float32", adapter: bool = False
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
