"""The least time that a phase could take, from its operations and a device's measured rates.

A floor counts no padding, and each prompt once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from cort_jax.bench.measuring import measure
from cort_jax.engine.cache_shapes import token_bytes
from cort_jax.models.spec import Spec
from cort_jax.models.weights import active_layer_parameters, parameter_count

Cost: TypeAlias = tuple[float, float]  # operations and bytes of work that can overlap
Lengths: TypeAlias = Sequence[tuple[int, Sequence[int]]]  # each prompt's tokens, and those of its responses


class Rates(NamedTuple):
    """Operations a second in a large product, and bytes a second in reading a large matrix."""

    flops: float
    bandwidth: float

    def seconds(self, costs: Sequence[Cost]) -> float:
        return sum(max(operations / self.flops, moved / self.bandwidth) for operations, moved in costs)


def measure_rates(dtype: Any) -> Rates:
    """Of the first device. The product's inputs are random, since a GPU multiplies constants faster."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    square = jax.random.normal(jax.random.key(0), (size, size), dtype)
    tall, vector, product = jnp.ones((8 * size, 2 * size)), jnp.ones(2 * size), jax.jit(jnp.matmul)
    reading = min(_seconds(lambda: product(tall, vector)), _seconds(lambda: jnp.max(tall)))
    return Rates(2 * size**3 / _seconds(lambda: product(square, square)), tall.nbytes / reading)


def _seconds(function: Callable[[], jax.Array]) -> float:
    return measure(lambda: [function() for _ in range(4)], repeats=3).median / 4


def forward_costs(spec: Spec, groups: Lengths) -> list[Cost]:
    body, head, per_key = _operations(spec)
    total = 0.0
    for prompt, responses in groups:
        keys = prompt**2 / 2 + sum(length * (prompt + length / 2) for length in responses)
        total += body * (prompt + sum(responses)) + head * sum(responses) + per_key * keys
    return [(total, 0.0)]


def update_costs(spec: Spec, groups: Lengths) -> list[Cost]:
    """The backward pass costs two forward ones, or under LoRA one. Adam moves seven floats a weight."""
    if spec.lora:
        return [(2 * forward_costs(spec, groups)[0][0], 0.0)]
    return [(3 * forward_costs(spec, groups)[0][0], 0.0), (0.0, 28.0 * parameter_count(spec))]


def sampling_costs(spec: Spec, groups: Lengths, dtype: Any, devices: int = 1) -> list[Cost]:
    """Over all devices. Each reads the weights once for every token of the longest response."""
    (body, head, per_key), entry = _operations(spec), token_bytes(spec, dtype)
    weights = devices * (body + head) / 2 * np.dtype(dtype).itemsize
    costs = forward_costs(spec, [(prompt, ()) for prompt, _ in groups])
    for index in range(max(max(lengths) for _, lengths in groups)):
        live = [(prompt, rows) for prompt, lengths in groups if (rows := sum(n > index for n in lengths))]
        operations = sum(rows * (body + head + per_key * (prompt + index)) for prompt, rows in live)
        costs.append((operations, weights + entry * sum(prompt + rows * index for prompt, rows in live)))
    return costs


def _operations(spec: Spec) -> tuple[int, int, int]:
    """For one token: in the layers, in the head, and for each key that it attends to."""
    body = active_layer_parameters(spec)
    return 2 * body, 2 * spec.vocabulary * spec.width, 4 * spec.layers * spec.heads * spec.head_width
