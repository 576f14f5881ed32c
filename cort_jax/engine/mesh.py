"""Data parallelism on a mesh, which may span hosts and may shard the state.

A sharded array is cut along its last axis. A step function gathers a layer just before it uses it, and the
backward pass of that gather hands each device its shard of the summed gradient.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import NamedSharding, PartitionSpec

from cort_jax.engine.devices import AXIS, Devices, Program

_SHARED, _OWN = PartitionSpec(), PartitionSpec(AXIS)


class MeshDevices(Devices):
    """Gradients are kept as weights are. Every host passes the same values, and fetches all results."""

    def __init__(self, devices: Sequence[Any], *, sharded: bool) -> None:
        super().__init__(devices)
        self.gather, self._sharded = _gather, sharded

    def sharding(self, array: Any) -> NamedSharding:
        cut = self._sharded and array.ndim and array.shape[-1] % self.count == 0
        return NamedSharding(self.mesh, PartitionSpec(*[None] * (array.ndim - 1), AXIS) if cut else _SHARED)

    def place(self, array: np.ndarray) -> Any:
        return jax.make_array_from_callback(array.shape, self.sharding(array), lambda index: array[index])

    def fetch(self, tree: Any) -> Any:
        return process_allgather(tree, tiled=True)

    def shared(self, function: Program) -> Program:
        def run(weights: Any) -> Any:
            specs = (self._specs(weights),)
            return jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=_SHARED, check_vma=False
            )(weights)

        return jax.jit(run)

    def placed(self, function: Program, donated: Sequence[int] = ()) -> Program:
        def run(*args: Any) -> Any:
            return jax.tree.map(lambda x: lax.with_sharding_constraint(x, self.sharding(x)), function(*args))

        return jax.jit(run, donate_argnums=donated)

    def each(self, function: Program, shared: int, donated: int = 0) -> Program:
        def run(*args: Any) -> Any:
            return self._map(function, [_SHARED] * shared, args)

        return jax.jit(run, donate_argnums=range(shared, shared + donated))

    def on_weights(self, function: Program, shared: int) -> Program:
        def run(*args: Any) -> Any:
            return self._map(function, [self._specs(args[0]), *[_SHARED] * (shared - 1)], args)

        return jax.jit(run)

    def zeros(self) -> Program:
        return self.placed(functools.partial(jax.tree.map, jnp.zeros_like))

    def accumulating(self, function: Program) -> Program:
        def run(*args: Any) -> Any:
            specs = [self._specs(args[0]), _SHARED, self._specs(args[2])]
            return self._map(function, specs, args, first_result=specs[2])

        return jax.jit(run, donate_argnums=2)

    def reduce(self, function: Program) -> Program:
        return self.placed(function, donated=[0])

    def _specs(self, weights: Any) -> Any:
        return jax.tree.map(lambda x: self.sharding(x).spec, weights)

    def _map(self, function: Program, specs: list[Any], args: Sequence[Any], first_result: Any = None) -> Any:
        """The arguments after those with `specs` are per device, as is the result, less `first_result`."""

        def local(*args: Any) -> Any:
            result = function(*args[: len(specs)], *jax.tree.map(lambda x: x[0], args[len(specs) :]))
            lift = functools.partial(jax.tree.map, lambda x: x[None])
            return lift(result) if first_result is None else (result[0], lift(result[1]))

        return jax.shard_map(
            local,
            mesh=self.mesh,
            in_specs=(*specs, *[_OWN] * (len(args) - len(specs))),
            out_specs=_OWN if first_result is None else (first_result, _OWN),
            check_vma=False,
        )(*args)


def _gather(weights: Any, like: Any, dtype: Any = None) -> Any:
    """A device's part of `weights`, made as wide as `like`. It travels in `dtype`."""

    def whole(part: Array, full: Any) -> Array:
        return _whole(part, part.shape[-1] != full.shape[-1], dtype or part.dtype, part.dtype)

    return jax.tree.map(whole, weights, like)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _whole(part: Array, cut: bool, dtype: Any, stored: Any) -> Array:
    part = part.astype(dtype)
    return lax.all_gather(part, AXIS, axis=part.ndim - 1, tiled=True) if cut else part


def _own_sum(cut: bool, dtype: Any, stored: Any, _: None, gradient: Array) -> tuple[Array]:
    gradient = gradient.astype(stored)  # devices' gradients are summed in float32
    if cut:
        return (lax.psum_scatter(gradient, AXIS, scatter_dimension=gradient.ndim - 1, tiled=True),)
    return (lax.psum(gradient, AXIS),)


_whole.defvjp(lambda *args: (_whole(*args), None), _own_sum)
