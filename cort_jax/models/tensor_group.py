"""Devices that share one copy of a model, each with some of its heads and of its MLP's width."""

from dataclasses import dataclass

import numpy as np
from jax import Array, lax

AXIS = "data"  # the one axis along which all devices lie


@dataclass(frozen=True)
class TensorGroup:
    """Each run of `size` neighbours, among all `devices`. Its methods are for code that runs on each one."""

    size: int = 1
    devices: int = 1

    @property
    def place(self) -> Array:
        """This device's, in its group."""
        return lax.axis_index(AXIS) % self.size

    def sum(self, x: Array) -> Array:
        return x if self.size == 1 else lax.psum(x, AXIS, axis_index_groups=self._members)

    def join(self, x: Array) -> Array:
        """The devices' parts, side by side along the last axis."""
        if self.size == 1:
            return x
        return lax.all_gather(x, AXIS, axis_index_groups=self._members, axis=x.ndim - 1, tiled=True)

    @property
    def _members(self) -> list[list[int]]:
        return np.arange(self.devices).reshape(-1, self.size).tolist()


ALONE = TensorGroup()
