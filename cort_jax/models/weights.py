"""Converts between a `Decoder` and tensors under Hugging Face's names, one per layer and projection.

Checkpoints and exports both use those names, so neither depends on how the decoder arranges its weights.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cort_jax.models.decoder import Decoder
from cort_jax.models.spec import Spec


@functools.cache
def abstract_decoder(spec: Spec) -> Decoder:
    """A decoder of shapes and types, with no weights."""
    return jax.eval_shape(lambda: Decoder(spec))


def _names(path: tuple[Any, ...], spec: Spec) -> str | list[str]:
    """A leaf's tensor name, or one for each layer if it is stacked."""
    top, *rest = jax.tree_util.keystr(path[:-1], simple=True, separator=".").split(".")
    if top == "layers":
        return [".".join(["model.layers", str(index), *rest]) for index in range(spec.layers)]
    return ".".join([top if top == "lm_head" else f"model.{top}", *rest])


def named_tensors(decoder: Decoder) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor on the host. On the CPU these are views, not copies."""
    for path, leaf in jax.tree.leaves_with_path(decoder):
        names, array = _names(path, decoder.spec), np.asarray(leaf)
        yield from [(names, array)] if isinstance(names, str) else zip(names, array, strict=True)


def tensor_shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for path, leaf in jax.tree.leaves_with_path(abstract_decoder(spec)):
        names = _names(path, spec)
        shapes |= {names: leaf.shape} if isinstance(names, str) else dict.fromkeys(names, leaf.shape[1:])
    return shapes


def build_decoder(
    spec: Spec, read: Callable[[str], np.ndarray], place: Callable[[np.ndarray], Any] = jnp.asarray
) -> Decoder:
    """Reads tensors by name, as float32, and places each leaf before it reads the next."""

    def build(path: tuple[Any, ...], _: Any) -> Any:
        names = _names(path, spec)
        array = read(names) if isinstance(names, str) else np.stack([read(name) for name in names])
        return place(np.asarray(array, np.float32))

    return jax.tree.map_with_path(build, abstract_decoder(spec))


def random_tensor(name: str, shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Seeded weights of a sensible scale, for benchmarks and tests that download nothing."""
    noise = np.random.default_rng([seed, *name.encode()]).standard_normal(shape, np.float32)
    if len(shape) == 2:
        return noise * np.float32(shape[1] ** -0.5)
    return noise * np.float32(0.1) + np.float32(name.endswith("norm.weight"))
