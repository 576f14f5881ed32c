"""Orbax checkpoints. Each has parts, such as `weights`, and `counters` with every part's checksum."""

import os
import uuid
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from orbax.checkpoint import v1 as ocp
from orbax.checkpoint.utils import is_checkpoint_finalized

from cort_jax.errors import TrainingError, UserError
from cort_jax.models.decoder import Decoder
from cort_jax.models.weights import named_tensors, on_host
from cort_jax.runs.save_errors import describe_save_error, hide_repeated_errors, show_repeated_errors


class DamagedCheckpoint(UserError):
    pass


class Checkpoints:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = epath.Path(folder).resolve()
        self._writing: tuple[int, Future[None]] | None = None

    def steps(self) -> list[int]:
        """The steps that were saved whole, oldest first."""
        paths = self._folder.iterdir() if self._folder.is_dir() else ()
        return sorted(int(p.name) for p in paths if p.name.isdigit() and is_checkpoint_finalized(p))

    def save(
        self, step: int, parts: Mapping[str, Any], updates: int, keep: int, spared: Collection[int] = ()
    ) -> None:
        """Returns once the parts are copied. Older checkpoints go only after this one is whole.

        A part is a dict of arrays, or a `Decoder`, which is stored under Hugging Face's tensor names.
        """
        self.finish()
        trees: dict[str, Any] = {
            name: dict(named_tensors(part)) if isinstance(part, Decoder) else jax.tree.map(on_host, part)
            for name, part in parts.items()
        }
        checksums = {f"checksum_{name}": np.asarray(_checksum(part)) for name, part in parts.items()}
        trees["counters"] = {"updates": np.asarray(updates, np.int32), **checksums}
        rules = ocp.training.preservation_policies
        policy = rules.AnyPreservationPolicy([rules.LatestN(keep), rules.CustomSteps(list(spared))])
        hide_repeated_errors()
        try:
            writer = ocp.training.Checkpointer(
                self._folder, preservation_policy=policy, cleanup_tmp_directories=True
            )
            response = writer.save_checkpointables_async(step, trees, force=True)
        except (OSError, ValueError) as error:
            raise self._failure(step, error) from error

        def complete() -> None:
            with writer:
                if response is not None:
                    response.result()

        pool = ThreadPoolExecutor(1)
        self._writing = step, pool.submit(complete)
        pool.shutdown(wait=False)

    def finish(self, *, wait: bool = True) -> bool:
        """Reports a save that failed in the background. Returns whether one has just become whole."""
        if self._writing and (wait or self._writing[1].done()):
            (step, future), self._writing = self._writing, None
            if error := future.exception():
                raise self._failure(step, error) from error
            show_repeated_errors()
            return True
        return False

    def tensors(self, step: int, part: str = "weights") -> dict[str, np.ndarray]:
        """A part, on the host, whatever devices wrote it."""
        path = self._folder / str(step)
        try:
            stored = ocp.checkpointables_metadata(path).metadata
            wanted = {name: dict(stored[name]) for name in (part, "counters")}
            like = jax.tree.map(lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), wanted)
            found = ocp.load_checkpointables(path, like)
        except (MemoryError, PermissionError) as error:
            raise TrainingError(
                f"{path} may be whole, but this process cannot read it: {error!r}."
            ) from error
        except Exception as error:  # Orbax's layers raise many kinds
            raise DamagedCheckpoint(f"{path} cannot be read ({error!s:.200}).") from error
        total = sum(int(_sum_of_bits(tensor)) for tensor in found[part].values())
        if part != "counters" and total % 2**32 != found["counters"].get(f"checksum_{part}"):
            raise DamagedCheckpoint(f"{path} cannot be read (the checksum of `{part}` is wrong).")
        return found[part]

    def optional(self, step: int, part: str) -> dict[str, np.ndarray]:
        """`tensors`, or nothing if the part is missing or damaged."""
        with suppress(DamagedCheckpoint):
            return self.tensors(step, part)
        return {}

    def set_aside(self, step: int, cause: str) -> epath.Path:
        """Moves a checkpoint out of the way, and deletes nothing."""
        target = self._folder.parent / "damaged" / f"{step}-{uuid.uuid4().hex[:8]}"
        target.parent.mkdir(exist_ok=True)
        target.with_suffix(".txt").write_text(cause)  # a bucket has no empty folder to move it into
        return (self._folder / str(step)).rename(target)

    def _failure(self, step: int, error: BaseException) -> TrainingError:
        return TrainingError(
            f"Step {step} could not be saved in {self._folder} ({describe_save_error(error)}). Earlier "
            "checkpoints are untouched. If the disk is full, free some space and run the same command again."
        )


@jax.jit
def _checksum(part: Any) -> jax.Array:
    """No layout or sharding changes it. Orbax checks only its own metadata."""
    return jnp.stack([_sum_of_bits(leaf) for leaf in jax.tree.leaves(part)]).sum(dtype=jnp.uint32)


def _sum_of_bits(array: Any) -> Any:
    """Modulo 2³², for a NumPy or JAX array of any type."""
    return array[None].view(f"uint{8 * min(array.dtype.itemsize, 4)}").sum(dtype=np.uint32)
