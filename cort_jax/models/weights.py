"""Converts between a `Decoder` and tensors under Hugging Face's names, one per layer and projection.

Checkpoints and exports both use those names, so neither depends on how the decoder arranges its weights.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.models.quantized import abstract_quantized, combined, is_quantized, quantize
from cort_jax.models.spec import Spec

# Embeddings, the head, routers and gates stay as they are: rounding costs most there, and saves least.
_QUANTIZED = re.compile(r"layers\..*(_proj|put_linear|in_proj_qkv|in_proj_z)(\.weight)?$")


@functools.cache
def abstract_decoder(spec: Spec) -> Decoder:
    """A decoder of shapes and types, with no weights."""

    def stored(path: tuple[Any, ...], leaf: Any) -> Any:
        kind = spec.quantize
        return abstract_quantized(leaf.shape, kind) if kind and _QUANTIZED.search(_dotted(path)) else leaf

    return jax.tree.map_with_path(stored, jax.eval_shape(lambda: Decoder(spec)))


def _weights_with_path(decoder: Decoder) -> list[tuple[Any, Any]]:
    """A quantised array counts as one weight."""
    return jax.tree.leaves_with_path(decoder, is_quantized)


def _names(path: tuple[Any, ...], spec: Spec) -> str | list[str]:
    """A leaf's tensor name, or one for each layer if it is stacked."""
    top, *rest = _dotted(path).split(".")
    if top in ("layers", "recurrent_layers", "varied_layers"):
        layers = spec.stacks[-1 if top == "layers" else int(rest.pop(0))]
        return [".".join(["model.layers", str(index), *rest]) for index in layers]
    return ".".join([top if top in ("lm_head", "score") else f"model.{top}", *rest])


def is_trained(name: str, spec: Spec) -> bool:
    return "lora_" in name or not (spec.lora or spec.quantize)


def trained(decoder: Decoder) -> Decoder:
    """The decoder with None for its frozen weights. Gradients have this form."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf if is_trained(jax.tree_util.keystr(path), decoder.spec) else None,
        decoder,
        is_leaf=is_quantized,
    )


def with_trained(decoder: Decoder, part: Decoder) -> Decoder:
    new = dict(jax.tree.leaves_with_path(part))
    return jax.tree.map_with_path(new.get, decoder)


def as_params(decoder: Decoder) -> dict[str, Any]:
    """The trained weights by name. A name is Hugging Face's, less the index of the layer."""
    return {
        _param_name(path, decoder.spec): leaf for path, leaf in jax.tree.leaves_with_path(trained(decoder))
    }


def with_params(decoder: Decoder, params: Mapping[str, Any]) -> Decoder:
    """With the trained weights replaced. Each takes the type and the sharding of the one it replaces."""
    old = as_params(decoder)
    if not isinstance(params, Mapping):
        raise UserError(f"params cannot be a {type(params).__name__}. Assign a dict like `model.params`.")
    for name in sorted(old.keys() ^ params.keys(), key=str):
        raise UserError(
            f"The new params {'lack' if name in old else 'add'} {name!r}. Keep the model's names."
        )
    for name, value in params.items():
        if np.shape(value) != old[name].shape:
            raise UserError(f"params[{name!r}] must have the shape {old[name].shape}, not {np.shape(value)}.")

    def replaced(path: tuple[Any, ...], leaf: Any) -> Any:
        if (name := _param_name(path, decoder.spec)) not in params:
            return leaf
        value = params[name] if isinstance(params[name], jax.Array) else np.array(params[name])
        return jax.device_put(value.astype(leaf.dtype), leaf.sharding)

    return jax.tree.map_with_path(replaced, decoder, is_leaf=is_quantized)


def _param_name(path: tuple[Any, ...], spec: Spec) -> str:
    names = _names(path, spec)
    return names if isinstance(names, str) else f"model.{_dotted(path)}"


def _dotted(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path[:-1], simple=True, separator=".")


def on_host(leaf: Any) -> Any:
    """The array in NumPy, unless other hosts hold part of it. On the CPU that is a view, not a copy."""
    spread = isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated)
    return leaf if spread else np.asarray(leaf)


def named_tensors(decoder: Decoder) -> Iterator[tuple[str, Any]]:
    """Each tensor, as `on_host` gives it. A quantised one comes as the float32 array that it stands for."""
    for path, leaf in _weights_with_path(decoder):
        names, array = _names(path, decoder.spec), jax.tree.map(on_host, leaf)
        if isinstance(names, str):
            yield names, array
        elif is_quantized(array):
            yield from ((name, array[index].dense()) for index, name in enumerate(names))
        else:
            yield from zip(names, jnp.unstack(array) if isinstance(array, jax.Array) else array, strict=True)


def tensor_shapes(spec: Spec) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for path, leaf in _weights_with_path(abstract_decoder(spec)):
        names = _names(path, spec)
        shapes |= {names: leaf.shape} if isinstance(names, str) else dict.fromkeys(names, leaf.shape[1:])
    return shapes


def parameter_count(spec: Spec) -> int:
    return sum(leaf.size for _, leaf in _weights_with_path(abstract_decoder(spec)))


def weight_bytes(spec: Spec, dtype: Any) -> int:
    """Of all weights, with those that are not quantised in `dtype`."""
    return sum(
        sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(leaf))
        if is_quantized(leaf)
        else leaf.size * np.dtype(dtype).itemsize
        for _, leaf in _weights_with_path(abstract_decoder(spec))
    )


def as_loaded(spec: Spec, read: Callable[[str], np.ndarray]) -> Callable[[str], np.ndarray]:
    """`read`, with each tensor rounded as `build_decoder` quantises it."""
    leaves = _weights_with_path(abstract_decoder(spec))
    rounded = {name for path, leaf in leaves if is_quantized(leaf) for name in _names(path, spec)}

    def read_rounded(name: str) -> np.ndarray:
        return (
            quantize(read(name), spec.quantize).dense() if spec.quantize and name in rounded else read(name)
        )

    return read_rounded


def active_layer_parameters(spec: Spec) -> int:
    """Those of the layers that one token passes through."""
    share = spec.routing.active / spec.routing.experts if spec.routing else 1
    sizes = {name: math.prod(shape) for name, shape in tensor_shapes(spec).items() if ".layers." in name}
    return round(sum(size * (share if ".experts." in name else 1) for name, size in sizes.items()))


def build_decoder(
    spec: Spec,
    read: Callable[[str], np.ndarray],
    place: Callable[[np.ndarray], Any] = jnp.asarray,
    dtypes: tuple[Any, Any] = (np.float32, np.float32),
    like: Decoder | None = None,
) -> Decoder:
    """Reads tensors by name, and places each leaf before it reads the next.

    `dtypes` are those of the trained and of the frozen weights. `like` limits the result to its own leaves.
    """

    def build(path: tuple[Any, ...], leaf: Any) -> Any:
        names, dtype = _names(path, spec), dtypes[not is_trained(jax.tree_util.keystr(path), spec)]
        if spec.quantize and is_quantized(leaf):
            layers = [quantize(read(name), spec.quantize) for name in names]
            return jax.tree.map(place, combined(np.stack, layers))
        array = read(names) if isinstance(names, str) else np.stack([read(name) for name in names])
        return place(np.asarray(array, dtype))

    return jax.tree.map_with_path(
        build, abstract_decoder(spec) if like is None else like, is_leaf=is_quantized
    )


def random_tensor(name: str, shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Seeded weights of a sensible scale, for benchmarks and tests that download nothing."""
    noise = np.random.default_rng([seed, *name.encode()]).standard_normal(shape, np.float32)
    if len(shape) > 1:
        return noise * np.float32(shape[-1] ** -0.5)
    return noise * np.float32(0.1) + np.float32(name.endswith("norm.weight"))
