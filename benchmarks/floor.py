"""The least time that a step could take, from its operations and the machine's measured rates."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from harness import measure

from cort_jax.engine.config import EngineConfig
from cort_jax.models.spec import Spec
from cort_jax.models.weights import tensor_shapes
from cort_jax.training.batches import ScoredGroup
from cort_jax.training.config import Config
from cort_jax.training.signals import token_groups

Cost = tuple[float, float]  # operations and bytes of work that can overlap


def machine_rates() -> dict[str, float]:
    """Operations a second in a large product, and bytes a second in reading a large matrix."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    square, tall = jnp.ones((size, size), EngineConfig().compute_type), jnp.ones((16 * size, 2 * size))
    product, vector = jax.jit(jnp.matmul), jnp.ones(2 * size)
    reading = min(
        measure(lambda: product(tall, vector), min_seconds=1).median,
        measure(lambda: jnp.max(tall), min_seconds=1).median,
    )
    return {
        "flops": 2 * size**3 / measure(lambda: product(square, square), min_seconds=2).median,
        "bandwidth": tall.nbytes / reading,
    }


def phase_costs(spec: Spec, groups: Sequence[ScoredGroup], config: Config) -> dict[str, list[Cost]]:
    """Counts no padding, each prompt once, and only the responses that have a gradient."""
    shapes, size = tensor_shapes(spec), config.engine.compute_type.itemsize
    body = sum(math.prod(shape) for name, shape in shapes.items() if ".layers." in name)
    head = spec.vocabulary * spec.width
    per_key = 4 * spec.layers * spec.heads * spec.head_width
    key_bytes = 2 * spec.layers * spec.kv_heads * spec.head_width * size

    def forward(prompt: int, responses: Sequence[int]) -> float:
        keys = prompt**2 / 2 + sum(length * (prompt + length / 2) for length in responses)
        return 2 * body * (prompt + sum(responses)) + 2 * head * sum(responses) + per_key * keys

    sampled = [
        (len(g.rollout.prompt.sampled) - 1, [len(s.tokens) for s in g.rollout.samples]) for g in groups
    ]
    sample: list[Cost] = [(sum(forward(prompt, []) for prompt, _ in sampled), 0)]
    for index in range(max(max(lengths) for _, lengths in sampled)):
        live = [(prompt, rows) for prompt, lengths in sampled if (rows := sum(n > index for n in lengths))]
        operations = sum(rows * (2 * (body + head) + per_key * (prompt + index)) for prompt, rows in live)
        sample.append(
            (operations, (body + head) * size + key_bytes * sum(p + rows * index for p, rows in live))
        )

    replay, update = [], [(0.0, 28.0 * sum(map(math.prod, shapes.values())))]  # Adam reads 4 floats, writes 3
    for group, trained in zip(groups, token_groups(groups, config), strict=True):
        if lengths := [len(response) for response in trained.responses if response]:
            update.append((3 * forward(len(trained.prompt) - 1, lengths), 0))
            if config.credit.kind == "cort":
                replay.append((forward(len(group.rollout.prompt.without_criteria) - 1, lengths), 0.0))
    return {"sample": sample, "replay": replay, "update": update}


def floor_seconds(costs: Sequence[Cost], rates: dict[str, float]) -> float:
    return sum(max(operations / rates["flops"], moved / rates["bandwidth"]) for operations, moved in costs)
