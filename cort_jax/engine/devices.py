"""Data parallelism: runs the same step function on every device."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_AXIS = "data"


class Devices:
    """Shared values are replicated as they are. Per-device values have a leading axis of `count`."""

    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        self.devices = list(devices or jax.local_devices())
        self.count = len(self.devices)
        self._replicated = NamedSharding(Mesh(np.array(self.devices), (_AXIS,)), PartitionSpec())

    def share(self, tree: Any) -> Any:
        return jax.device_put(tree, self._replicated)

    def shared(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a function from shared values to shared values."""
        return jax.jit(function, out_shardings=self._replicated)

    def each(self, function: Callable[..., Any], shared: int, donated: int = 0) -> Callable[..., Any]:
        """Compiles a function whose first `shared` arguments are shared, and all else per device.

        The `donated` arguments after the shared ones are used up, so that their memory holds the results.
        """
        mapped = jax.pmap(
            lambda common, used, kept: function(*common, *used, *kept),
            _AXIS,
            in_axes=(None, 0, 0),
            donate_argnums=1,
            devices=self.devices,
        )
        first_kept = shared + donated
        return lambda *args: mapped(args[:shared], args[shared:first_kept], args[first_kept:])

    def reduce(self, function: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
        """Compiles `function(state, settings, total)`, with `total` summed over devices. Uses up `state`."""

        def total(parts: Any) -> Any:
            return parts if self.count == 1 else jax.lax.psum(parts, _AXIS)  # even a sum of one is a copy

        return jax.pmap(
            lambda state, settings, parts: function(state, settings, total(parts)),
            _AXIS,
            in_axes=(None, None, 0),
            out_axes=None,
            donate_argnums=0,
            devices=self.devices,
        )


def stack(parts: Sequence[Any]) -> Any:
    """Joins one host value per device into a per-device value."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)
