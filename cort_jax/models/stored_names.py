"""Where a model's files name or cut a tensor otherwise than the decoder does."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cort_jax.models import mxfp4
from cort_jax.models.spec import Spec

# In a multimodal folder, under the older naming and the newer.
_TEXT_MODEL = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")
# Vision and audio towers, and Qwen3.5's layers for predicting several tokens.
NOT_TEXT = re.compile(
    r"(model\.)?((vision|audio)_tower|embed_(vision|audio)|vision_embedder|multi_modal_projector|visual)\.|mtp\."
)
_KEYS_OR_VALUES = re.compile(r"model\.layers\.(\d+)\.self_attn\.[kv]_")
_EXPERTS = re.compile(r"(.+\.experts)\.(gate_up_proj|down_proj)")


def own_name(stored: str) -> str:
    return _TEXT_MODEL.sub("", stored)


def is_leftover(spec: Spec, name: str) -> bool:
    """Whether published models store this tensor, and never read it.

    Older ones store RoPE's frequencies. Gemma 4 stores projections for layers that read another's keys.
    """
    match = _KEYS_OR_VALUES.match(name)
    return name.endswith("inv_freq") or bool(
        match and spec.shapes and spec.cached_layers <= int(match[1]) < spec.layers
    )


class StoredForm(NamedTuple):
    """The stored tensors that hold one of the decoder's, with their shapes, and what makes it of them."""

    shapes: dict[str, tuple[int, ...]]
    join: Callable[..., np.ndarray]


def stored_form(spec: Spec, name: str, shape: tuple[int, ...], stored: Collection[str]) -> StoredForm:
    match = _EXPERTS.fullmatch(name)
    if match and _transposes_experts(spec):
        if f"{name}_blocks" in stored:
            return StoredForm(mxfp4.packed_shapes(name, shape), mxfp4.unpack)
        return StoredForm({name: (shape[0], shape[2], shape[1])}, lambda tensor: tensor.swapaxes(1, 2))
    if name in stored or not match:
        return StoredForm({name: shape}, lambda tensor: tensor)
    parts = ("gate_proj", "up_proj") if match[2] == "gate_up_proj" else ("down_proj",)
    names = [f"{match[1]}.{expert}.{part}.weight" for expert in range(shape[0]) for part in parts]
    shapes = dict.fromkeys(names, (shape[1] // len(parts), shape[2]))
    return StoredForm(dict(shapes), lambda *tensors: np.stack(tensors).reshape(shape))


def as_stored(spec: Spec, tensors: Iterable[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
    """As the family is published, but never in MXFP4. Only Qwen3 stores each expert apart."""
    for name, tensor in tensors:
        if _EXPERTS.fullmatch(name) and _transposes_experts(spec):
            yield name, tensor.swapaxes(1, 2)
            continue
        shapes = stored_form(
            spec, name, tensor.shape, [name] if spec.recurrence or spec.shapes else []
        ).shapes
        yield from zip(shapes, tensor.reshape(len(shapes), *next(iter(shapes.values()))), strict=True)


def _transposes_experts(spec: Spec) -> bool:
    """Unpacked, gpt-oss's experts are stored as `[X, in, out]`."""
    return bool(spec.routing and spec.routing.swiglu)
