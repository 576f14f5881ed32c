"""Data parallelism on a mesh, which may span hosts and may shard the state.

A sharded matrix is cut into runs of rows, which join without a transpose. A step function gathers a layer
just before it uses it, and the backward pass of that gather hands each device its shard of the summed
gradient.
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

from cort_jax.engine.devices import Devices, Options, Program
from cort_jax.models.quantized import is_quantized
from cort_jax.models.tensor_group import AXIS

_SHARED, _OWN = PartitionSpec(), PartitionSpec(AXIS)
_MOST_LAYERS = 256  # a longer first axis is a vocabulary


class MeshDevices(Devices):
    """Gradients are sharded like the weights. Every host passes the same values, and fetches all results."""

    def __init__(self, devices: Sequence[Any], *, sharded: bool, tensor: int = 1) -> None:
        super().__init__(devices, tensor=tensor)
        self.gather, self._sharded = _gather, sharded

    @property
    def _spans_hosts(self) -> bool:
        """Several hosts may each have a mesh of their own, as in `cort bench` on a pod."""
        return len(self.mesh.local_devices) < self.count

    def sharding(self, array: Any) -> NamedSharding:
        shape = array.shape
        # The first axis of a stack of layers is scanned over, so it stays whole.
        first = 0 if len(shape) == 1 or (len(shape) == 2 and shape[0] > _MOST_LAYERS) else 1
        axes = [axis for axis in range(first, len(shape)) if self._sharded and shape[axis] % self.count == 0]
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axes[0], AXIS) if axes else _SHARED)

    def place(self, array: np.ndarray) -> Any:
        return jax.make_array_from_callback(array.shape, self.sharding(array), lambda index: array[index])

    def fetch(self, tree: Any) -> Any:
        return process_allgather(tree, tiled=True) if self._spans_hosts else super().fetch(tree)

    def least_of_hosts(self, value: float) -> float:
        return float(process_allgather(np.float32(value)).min()) if self._spans_hosts else value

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

    def each(
        self, function: Program, shared: int, donated: int = 0, kept: int = 0, options: Options | None = None
    ) -> Program:
        def run(*args: Any) -> Any:
            return self._map(function, [_SHARED] * shared, args)

        used_up = range(shared + kept, shared + kept + donated)
        return jax.jit(run, donate_argnums=used_up, compiler_options=options)

    def on_weights(self, function: Program, shared: int, donated: int = 0) -> Program:
        def run(*args: Any) -> Any:
            return self._map(function, [self._specs(args[0]), *[_SHARED] * (shared - 1)], args)

        used_up = range(shared, shared + donated)
        return jax.jit(run, donate_argnums=used_up, compiler_options=self._stream_options)

    def zeros(self) -> Program:
        return self.placed(functools.partial(jax.tree.map, jnp.zeros_like))

    def accumulating(self, function: Program) -> Program:
        def run(*args: Any) -> Any:
            specs = [self._specs(args[0]), _SHARED, self._specs(args[2])]
            return self._map(function, specs, args, first_result=specs[2])

        return jax.jit(run, donate_argnums=2, compiler_options=self._stream_options)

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
    """A device's part of `weights`, made as wide as `like`. It travels in `dtype`, unless it is quantised."""

    def whole(part: Any, full: Any, dtype: Any = dtype) -> Any:
        if is_quantized(part):
            return jax.tree.map(functools.partial(whole, dtype=None), part, full)
        # Axes count from the end, because `like` may be the stack that a layer was taken from.
        axes = [axis for axis in range(part.ndim) if part.shape[axis] != full.shape[axis - part.ndim]]
        return _whole(part, axes[0] if axes else None, dtype or part.dtype, part.dtype)

    return jax.tree.map(whole, weights, like, is_leaf=is_quantized)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _whole(part: Array, axis: int | None, dtype: Any, stored: Any) -> Array:
    part = part.astype(dtype)
    return part if axis is None else lax.all_gather(part, AXIS, axis=axis, tiled=True)


def _own_sum(axis: int | None, dtype: Any, stored: Any, _: None, gradient: Array) -> tuple[Array]:
    gradient = gradient.astype(stored)  # devices' gradients are summed in float32
    if axis is None:
        return (lax.psum(gradient, AXIS),)
    return (lax.psum_scatter(gradient, AXIS, scatter_dimension=axis, tiled=True),)


_whole.defvjp(lambda *args: (_whole(*args), None), _own_sum)
