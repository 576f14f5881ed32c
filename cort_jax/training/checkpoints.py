"""Orbax checkpoints. Weights and Adam's moments are stored under Hugging Face's tensor names."""

from pathlib import Path
from typing import Any

import numpy as np
import optax
from orbax.checkpoint import v1 as ocp

from cort_jax.engine.devices import Devices
from cort_jax.engine.update import State
from cort_jax.errors import UserError
from cort_jax.models.spec import Spec
from cort_jax.models.weights import build_decoder, named_tensors


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def steps(self) -> list[int]:
        """The steps that were saved whole, oldest first."""
        if not self._folder.is_dir():
            return []
        with ocp.training.Checkpointer(self._folder) as checkpointer:
            return [checkpoint.step for checkpoint in checkpointer.checkpoints]

    def save(self, step: int, state: State, keep: int) -> None:
        parts = {"weights": state.decoder, "adam_mu": state.adam.mu, "adam_nu": state.adam.nu}
        trees: dict[str, Any] = {name: dict(named_tensors(decoder)) for name, decoder in parts.items()}
        trees["counters"] = {"updates": np.asarray(state.adam.count)}
        policy = ocp.training.preservation_policies.LatestN(keep)
        with ocp.training.Checkpointer(
            self._folder, preservation_policy=policy, cleanup_tmp_directories=True
        ) as checkpointer:
            checkpointer.save_checkpointables(step, trees)

    def tensors(self, step: int, part: str = "weights") -> dict[str, np.ndarray]:
        try:
            return ocp.load_checkpointables(self._folder / str(step), {part: None})[part]
        except (OSError, ValueError, KeyError) as error:
            raise UserError(
                f"{self._folder / str(step)} cannot be read ({error!s:.200}). "
                "Move it out of the run folder to use the checkpoint before it."
            ) from error

    def restore(self, step: int, spec: Spec, devices: Devices) -> State:
        decoder, mu, nu = (
            build_decoder(spec, self.tensors(step, part).pop, devices.share)
            for part in ("weights", "adam_mu", "adam_nu")
        )
        count = devices.share(np.int32(self.tensors(step, "counters")["updates"]))
        return State(decoder, optax.ScaleByAdamState(count, mu, nu))
