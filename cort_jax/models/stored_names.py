"""Where a model's files name or cut a tensor otherwise than the decoder does."""

import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from cort_jax.models.spec import Spec

# In a multimodal folder, under the older naming and the newer.
_TEXT_MODEL = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")
# Vision towers, and Qwen3.5's layers for predicting several tokens.
NOT_TEXT = re.compile(r"(model\.)?(vision_tower|multi_modal_projector|visual)\.|mtp\.")
_EXPERTS = re.compile(r"(.+\.experts)\.(gate_up_proj|down_proj)")


def own_name(stored: str) -> str:
    return _TEXT_MODEL.sub("", stored)


def pieces(name: str, shape: tuple[int, ...], stored: Collection[str]) -> tuple[list[str], tuple[int, ...]]:
    """The stored tensors that, end to end, make up this one; and the shape of each."""
    if name in stored or not (match := _EXPERTS.fullmatch(name)):
        return [name], shape
    parts = ("gate_proj", "up_proj") if match[2] == "gate_up_proj" else ("down_proj",)
    names = [f"{match[1]}.{expert}.{part}.weight" for expert in range(shape[0]) for part in parts]
    return names, (shape[1] // len(parts), shape[2])


def as_stored(spec: Spec, tensors: Iterable[tuple[str, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
    """As the family is published: Qwen3 stores each expert apart, and Qwen3.5 a layer's experts together."""
    for name, tensor in tensors:
        names, shape = pieces(name, tensor.shape, [name] if spec.recurrence else [])
        yield from zip(names, tensor.reshape(len(names), *shape), strict=True)
