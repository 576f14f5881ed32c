"""Scans over Gemma 4's layers, which differ in shape and so lie in several stacks.

A period is a run of local layers and one global layer. Each place in it has a stack, and a loop goes over the
periods. Layers that read the keys and values of earlier ones have stacks and a loop of their own.
"""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from cort_jax.models.decoder import Decoder, Layer

# From the index of a stack, any keys and values that it borrows, the input `[N, D]`, one of its layers
# and that layer's own input; to the output, and the layer's own keys and values or None.
RunLayer = Callable[[int, Any, Array, Layer, Any], tuple[Array, Any]]


def scan_stacks(
    decoder: Decoder, x: Array, inputs: Array | None, run: RunLayer
) -> tuple[Array, tuple[list[Array], list[Array]]]:
    """The last layer's output, and the keys and the values of each layer that has its own.

    `inputs` are `[L, N, P]`, with one for each layer.
    """
    spec = decoder.spec
    cached: dict[int | None, Any] = {}

    def period(runs: list[Any], x: Array, scanned: list[tuple[Layer, Array]]) -> tuple[Array, list[Any]]:
        made = []
        for run_layer, (layer, index) in zip(runs, scanned, strict=True):
            # JAX cannot scan over `inputs` beside weights whose gradients are added in place.
            x, keys_and_values = run_layer(x, layer, None if inputs is None else inputs[index])
            made.append(keys_and_values)
        return x, made

    for first in range(0, len(spec.stacks), spec.window_period):
        stacks = {stack: spec.stacks[stack] for stack in range(first, first + spec.window_period)}
        runs = [
            functools.partial(run, stack, cached.get(spec.shapes[layers[0]].source))
            for stack, layers in stacks.items()
        ]
        scanned = [(decoder.stacks[stack], np.array(layers, np.int32)) for stack, layers in stacks.items()]
        x, made = lax.scan(functools.partial(period, runs), x, scanned)
        for layers, of_stack in zip(stacks.values(), made, strict=True):
            cached |= {layer: jax.tree.map(itemgetter(place), of_stack) for place, layer in enumerate(layers)}
    pairs = [cached[layer] for layer in range(spec.cached_layers)]
    return x, ([keys for keys, _ in pairs], [values for _, values in pairs])
