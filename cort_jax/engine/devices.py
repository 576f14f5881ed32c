"""Data parallelism with `pmap`: runs the same step function on every device, each with a whole state."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.pmap import _cached_shard_map
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cort_jax.engine.device_memory import device_memory
from cort_jax.errors import UserError
from cort_jax.models.tensor_group import AXIS, TensorGroup

Program: TypeAlias = Callable[..., Any]
Options: TypeAlias = dict[str, Any]  # the compiler's

# On thousands of tokens, cuBLAS is as fast as the products that XLA writes itself, and tuning those takes
# half of the compiler's time. They do pay in decoding.
_FOR_STREAMS: dict[str, Options] = {"gpu": {"xla_gpu_enable_triton_gemm": False}}


def already_whole(weights: Any, like: Any, dtype: Any = None) -> Any:
    return weights


class Devices:
    """Shared values are replicated as they are. Per-device values have a leading axis of `count`.

    Here weights are replicated too, and each device has its own gradients. `MeshDevices` can shard both.
    In sampling, each `tensor` neighbours share one copy of the model.
    """

    def __init__(self, devices: Sequence[Any] | None = None, *, tensor: int = 1) -> None:
        self.devices = list(devices or jax.local_devices())
        self.count, self.platform = len(self.devices), self.devices[0].platform
        self.group = TensorGroup(tensor, self.count) if tensor > 1 else TensorGroup()
        self.gather: Callable[..., Any] = already_whole
        self.mesh = Mesh(np.array(self.devices), (AXIS,))
        self._replicated = NamedSharding(self.mesh, PartitionSpec())
        self._stream_options = _FOR_STREAMS.get(self.platform)

    def place(self, array: np.ndarray) -> Any:
        """Puts a weight on the devices."""
        return jax.device_put(array, self._replicated)

    def fetch(self, tree: Any) -> Any:
        """Per-device values, on the host."""
        return jax.device_get(tree)

    def least_of_hosts(self, value: float) -> float:
        """The least of the values that the hosts of these devices give."""
        return value

    def free_bytes(self) -> int:
        """What the fullest accelerator can still allocate."""
        found = [device_memory(device) for device in self.mesh.local_devices]
        if not all(found):
            raise UserError("JAX's allocator does not report free memory here. Set engine.cache_tokens.")
        mib = min(memory.limit - memory.used for memory in found if memory) >> 20
        return int(self.least_of_hosts(mib)) << 20

    def capacity(self) -> int | None:
        """All that the smallest accelerator may allocate; None if JAX does not say, as on a CPU."""
        found = [device_memory(device) for device in self.mesh.local_devices]
        least = min(memory.limit if memory else 0 for memory in found)
        return int(self.least_of_hosts(least >> 20)) << 20 if least else None

    def shared(self, function: Program) -> Program:
        """Compiles a function from weights, which it reads through `gather`, to shared values."""
        return jax.jit(function, out_shardings=self._replicated)

    def placed(self, function: Program) -> Program:
        """Compiles a function whose outputs are sharded like the weights."""
        return jax.jit(function, out_shardings=self._replicated)

    def each(
        self, function: Program, shared: int, donated: int = 0, kept: int = 0, options: Options | None = None
    ) -> Program:
        """Compiles a function whose first `shared` arguments are shared, and all else per device.

        After those and `kept` more, `donated` arguments are used up, so that their memory holds the results.
        """
        mapped = _pmap(
            lambda common, before, used, after: function(*common[0], *before, *used, *after),
            # Nested, because JAX reads a flat tuple as one axis for each array whenever their numbers agree.
            in_axes=([None], 0, 0, 0),
            devices=self.devices,
        )
        own = NamedSharding(self.mesh, PartitionSpec(AXIS))
        compiled = jax.jit(  # `pmap` itself takes no options
            lambda *groups: mapped(*groups),  # or `jit` would take over the `lower` of `mapped`
            in_shardings=(self._replicated, own, own, own),
            out_shardings=own,
            donate_argnums=2,
            compiler_options=options,
        )
        return _Grouped(compiled, shared, shared + kept, shared + kept + donated)

    def on_weights(self, function: Program, shared: int, donated: int = 0) -> Program:
        """`each`, for a pass over a stream. It reads its first argument, the weights, through `gather`."""
        return self.each(function, shared, donated, options=self._stream_options)

    def zeros(self) -> Program:
        """Compiles a function from weights to gradients of zero."""
        run = self.each(lambda weights, _: jax.tree.map(jnp.zeros_like, weights), shared=1)
        return lambda weights: run(weights, np.zeros(self.count))

    def accumulating(self, function: Program) -> Program:
        """Compiles `function(weights, shared, gradients, *own) -> gradients, own`. Uses up `gradients`."""
        return self.on_weights(function, shared=2, donated=1)

    def reduce(self, function: Program) -> Program:
        """Compiles `function(state, settings, total)`, with the gradients' total. Uses up `state`."""

        def total(parts: Any) -> Any:
            return parts if self.count == 1 else jax.lax.psum(parts, AXIS)  # even a sum of one is a copy

        return _pmap(
            lambda state, settings, parts: function(state, settings, total(parts)),
            in_axes=(None, None, 0),
            out_axes=None,
            donate_argnums=0,
            devices=self.devices,
        )


@dataclass(frozen=True)
class _Grouped:
    """Gives `mapped` its arguments in four groups, which end at these places."""

    mapped: Any
    shared: int
    kept: int
    donated: int

    def __call__(self, *args: Any) -> Any:
        return self.mapped(*self._groups(args))

    def lower(self, *args: Any) -> Any:
        return self.mapped.lower(*self._groups(args))

    def _groups(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        shared = [args[: self.shared]]
        return shared, args[self.shared : self.kept], args[self.kept : self.donated], args[self.donated :]


def _pmap(function: Program, **options: Any) -> Program:
    """`jax.pmap`, whose compiled programs are freed with it.

    JAX caches them under a weak key that the entry itself refers to, so they would stay for good. The only
    public cure, `jax.clear_caches`, would also drop the programs of every other model and of the caller.
    """
    mapped = jax.pmap(function, AXIS, **options)
    weakref.finalize(mapped, _cached_shard_map.evict_function, function)
    return mapped


def stack(parts: Sequence[Any]) -> Any:
    """Joins one host value per device into a per-device value."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)
