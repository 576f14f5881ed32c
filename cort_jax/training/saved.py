"""Opens a model or a run for use: evaluating, explaining and exporting it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax.numpy as jnp

from cort_jax.data.writers import check_output
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import load_decoder, open_model, write_model
from cort_jax.models.weights import build_decoder
from cort_jax.rewards.scoring import Location
from cort_jax.training.config import load_config
from cort_jax.training.policy import Policy
from cort_jax.training.run_folder import RunFolder


class SavedModel:
    """A Hub name or a model folder with the default config, or a run with its own."""

    def __init__(self, source: Location, overrides: Sequence[str] = (), step: int | None = None) -> None:
        self._folder = RunFolder(os.fspath(source))
        self._is_run = self._folder.is_run()
        if self._is_run:
            self._step = self._folder.saved_step(step)
            # These were chosen for the run's own machine, held-out rows and votes.
            reset = [
                "parallel.devices=null",
                "engine.attention=auto",
                "eval.limit=null",
                "rollout.votes=null",
            ]
            if self._folder.config().prompt.has_template_file:
                reset.append("prompt.chat_template=model")
            self.config = self._folder.config([*reset, *overrides])
        elif step is not None:
            raise UserError(f"{source} is not a run, so it has no step {step}. Leave the step out.")
        else:
            self.config = load_config({}, overrides)
        self.policy = Policy(
            open_model(os.fspath(self._folder.base if self._is_run else source)),
            self.config,
            self._folder.started,
        )

    def load(self) -> Decoder:
        files, place = self.policy.files, self.policy.devices.share
        if self._is_run:
            return build_decoder(files.spec, self._folder.checkpoints.tensors(self._step).pop, place)
        return load_decoder(files, place)


def export(run: Location, folder: Location, *, step: int | None = None, dtype: str = "float32") -> Path:
    """Writes a run's checkpoint as a folder that `transformers` loads, and returns that folder.

    Args:
        run: A run's folder.
        folder: A new or empty folder.
        step: The checkpoint; the newest by default.
        dtype: `float32` keeps every digit. `bfloat16` is half the size, but rounds small updates away.
    """
    source, target = RunFolder(os.fspath(run)), Path(folder).expanduser()
    if dtype not in ("float32", "bfloat16"):
        raise UserError(f"'{dtype}' is not an export type. Use float32 or bfloat16.")
    step = source.saved_step(step)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} already holds something. Export to a new folder, or remove it first.")
    check_output(target / "config.json")
    tensors = source.checkpoints.tensors(step)
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.resolve().parent) as scratch:  # so that no half model is left
        cast = ((name, tensor.astype(jnp.dtype(dtype), copy=False)) for name, tensor in tensors.items())
        write_model(open_model(str(source.base)), cast, Path(scratch) / "model")
        (Path(scratch) / "model").replace(target.resolve())
    return target
