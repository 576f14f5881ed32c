"""Cuts a device's part out of a layer, for tensor parallelism as in Megatron (arXiv 1909.08053).

A block's first matrices are cut by their outputs and its last by its inputs, so the devices' results add up.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.errors import UserError
from cort_jax.models.decoder import Layer
from cort_jax.models.quantized import group_size
from cort_jax.models.spec import Spec
from cort_jax.models.tensor_group import TensorGroup

_LAST = {"o_proj", "down_proj", "output_linear", "out_proj"}
_FIRST = {"q_proj", "gate_proj", "up_proj", "in_proj_z", "in_proj_a", "in_proj_b", "A_log", "dt_bias"}
_FIRST |= {"sinks"}


def can_split(spec: Spec, size: int) -> bool:
    """Several devices may hold the same key-value head, but nothing else is repeated."""
    if spec.shapes:
        return all(can_split(each, size) for each in spec.of_stacks)
    counts = [spec.heads, spec.mlp_width, spec.routing.shared_width if spec.routing else 0]
    counts += [spec.recurrence.key_heads] if spec.recurrence else []
    if spec.quantize == "int4":  # a cut across a matrix's inputs must fall between its groups
        inputs = [spec.heads * spec.head_width, *counts[1:3]]
        inputs += [spec.recurrence.value_heads * spec.recurrence.value_width] if spec.recurrence else []
        counts += [count // group_size(count) for count in inputs]
    return not any(count % size for count in counts) and not (spec.kv_heads % size and size % spec.kv_heads)


def check_split(spec: Spec, size: int, devices: int) -> None:
    if devices % size or not can_split(spec, size):
        choices = [each for each in range(1, devices + 1) if not devices % each and can_split(spec, each)]
        raise UserError(
            f"parallel.tensor={size} must divide the {devices} devices, and the model's heads and its "
            f"MLP's width{' into whole groups of int4' * (spec.quantize == 'int4')}. Choose from {choices}."
        )


def part_of_spec(spec: Spec, size: int) -> Spec:
    """The shape of one device's part."""
    routing, recurrence = spec.routing, spec.recurrence
    if routing:
        routing = replace(routing, shared_width=routing.shared_width // size)
    if recurrence:
        heads = recurrence.key_heads // size, recurrence.value_heads // size
        recurrence = replace(recurrence, key_heads=heads[0], value_heads=heads[1])
    shapes = tuple(
        replace(each, kv_heads=max(1, each.kv_heads // size), mlp_width=each.mlp_width // size)
        for each in spec.shapes
    )
    return replace(
        spec,
        shapes=shapes,
        vocabulary=-(-spec.vocabulary // size),
        mlp_width=spec.mlp_width // size,
        heads=spec.heads // size,
        kv_heads=max(1, spec.kv_heads // size),
        routing=routing,
        recurrence=recurrence,
    )


def part_of_table(table: Array, group: TensorGroup) -> Array:
    """This device's rows of `[V, D]`. The last device's are padded."""
    return _cut(jnp.pad(table, ((0, -len(table) % group.size), (0, 0))), 0, group.size, group)


def part_of_layer(layer: Layer, spec: Spec, group: TensorGroup) -> Layer:
    """`spec` is that of this layer's shape."""

    def part(path: tuple[Any, ...], whole: Array) -> Array:
        names = set(jax.tree_util.keystr(path, simple=True, separator=" ").split())
        axis, pieces = 0, group.size
        starts: Any = 1  # as `jnp.split` takes it: where the matrices begin that are stored as one
        if "down_proj_bias" in names:
            return whole / group.size
        if names & _LAST:
            if "lora_B" in names or "bias" in names:
                return whole / group.size if "bias" in names else whole
            if "scales" in names and spec.quantize == "int8":  # one for each output, whatever the inputs
                return whole
            axis = whole.ndim - 1
        elif "lora_A" in names:
            return whole
        elif names & {"k_proj", "v_proj"} or ("k_norm" in names and spec.qk_norm == "all_heads"):
            pieces = min(pieces, spec.kv_heads)
        elif names & {"input_linear", "gate_up_proj"}:
            axis = whole.ndim - 2
            starts = 1 if spec.routing and spec.routing.swiglu else 2  # there, gate and up alternate
        elif "gate_up_proj_bias" in names:
            axis = 1
        elif names & {"in_proj_qkv", "conv1d"} and spec.recurrence:
            keys = spec.recurrence.key_heads * spec.recurrence.key_width
            starts = [keys, 2 * keys]
        elif not (names & _FIRST or ("q_norm" in names and spec.qk_norm == "all_heads")):
            return whole
        return jnp.concatenate(
            [_cut(each, axis, pieces, group) for each in jnp.split(whole, starts, axis)], axis
        )

    return layer if group.size == 1 else jax.tree.map_with_path(part, layer)


def _cut(whole: Array, axis: int, pieces: int, group: TensorGroup) -> Array:
    size = whole.shape[axis] // pieces
    return lax.dynamic_slice_in_dim(whole, group.place * pieces // group.size * size, size, axis)
