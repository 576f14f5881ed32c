"""Times every primitive beside vectorised NumPy and PyTorch, at the papers' size and ten times it.

Needs the `peers` extra. Bandwidth is the bytes of inputs and outputs over the time, beside that of a copy.
"""

import functools
from collections.abc import Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
import plain
import torch

import cort_jax

PROMPTS, GROUP, TOKENS, VOTERS = 64, 8, 4096, 64
# SmolLM2-135M's output layer for the timing, and Qwen2.5-0.5B's for the memory.
TIMED_LOGITS = (2048, 576, 49_152)
LARGE_LOGITS = (8192, 896, 151_936)


def cases(prompts: int) -> Iterator[tuple[str, tuple[np.ndarray, ...]]]:
    """Each primitive's name and inputs."""
    rng = np.random.default_rng(0)

    def uniform(*shape: int) -> np.ndarray:
        return rng.random(shape, np.float32)

    def ragged(width: int) -> np.ndarray:
        return np.arange(width) < rng.integers(1, width + 1, (prompts, GROUP, 1))

    yield "group_advantages", (uniform(prompts, GROUP),)
    yield "smoothstep", (np.array(30, np.float32), np.array(100, np.float32))
    yield (
        "rubric_reward",
        (uniform(prompts, GROUP, 16).round(), (uniform(prompts, GROUP, 16) + 1) * ragged(16)),
    )
    values, gold = (20 * uniform(prompts, GROUP, 32)).round(), (20 * uniform(prompts, GROUP, 8)).round()
    yield "process_reward", (values, ragged(32), gold, ragged(8))

    yield "dpo_loss", tuple(-50 * uniform(prompts, GROUP) for _ in range(4))
    yield "rubric_usefulness", (uniform(prompts, 16) - 0.5, uniform(prompts, 1) - 0.5)

    logp, other, weights = (uniform(prompts, GROUP, TOKENS) for _ in range(3))
    mask = ragged(TOKENS)
    yield "token_contrast", (logp, other, mask)
    yield "margin_weights", (logp - other, mask)
    yield "token_advantages", (uniform(prompts, GROUP), weights)
    yield "policy_loss", (logp, other, weights - 0.5, mask)

    answers = rng.choice(
        np.arange(-1, 5, dtype=np.int32), (prompts, VOTERS), p=[0.05, 0.4, 0.3, 0.1, 0.1, 0.05]
    )
    similarity = uniform(prompts, VOTERS, VOTERS)
    similarity = (similarity + similarity.swapaxes(1, 2)) / 2
    edges = (answers[:, :, None] == answers[:, None, :]) & ~np.eye(VOTERS, dtype=bool)
    yield "replicator_dynamics", (similarity * edges,)
    yield "consensus_rewards", (answers, similarity, -0.5 - 0.3 * uniform(prompts, VOTERS))
    yield "majority_rewards", (answers,)


def compare(name: str, inputs: tuple[np.ndarray, ...]) -> dict[str, Any]:
    """Times the three versions on inputs that are already on their devices, and checks that they agree."""
    timed = functools.partial(harness.measure, repeats=3, min_seconds=0.2)
    on_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    arrays = jax.device_put(inputs)
    tensors = [torch.from_numpy(array).to("cuda" if on_gpu else "cpu") for array in inputs]
    primitive, peer = jax.jit(getattr(cort_jax, name)), getattr(plain, name)

    def with_torch() -> Any:
        result = peer(torch, *tensors)
        if on_gpu:
            torch.cuda.synchronize()
        return result

    ours, numpy, pytorch = (
        timed(lambda: primitive(*arrays)),
        timed(lambda: peer(np, *inputs)),
        timed(with_torch),
    )
    outputs = jax.tree.leaves(ours.result)
    # The solver may stop a round apart, and rewards within 1e-3 of 1 are rounded to it.
    tolerance = 2e-3 if name in ("replicator_dynamics", "consensus_rewards", "token_logprobs") else 1e-5
    for theirs in (jax.tree.leaves(numpy.result), [leaf.cpu() for leaf in jax.tree.leaves(pytorch.result)]):
        for output, expected in zip(outputs, theirs, strict=True):
            np.testing.assert_allclose(output, np.asarray(expected), atol=tolerance, err_msg=name)
    return {
        "primitive": name,
        "shape": "x".join(map(str, max(inputs, key=np.size).shape)) or "scalar",
        "compile_ms": 1e3 * ours.compile,
        "jax_ms": 1e3 * ours.median,
        "numpy_ms": 1e3 * numpy.median,
        "torch_ms": 1e3 * pytorch.median,
        "vs_numpy": numpy.median / ours.median,
        "vs_torch": pytorch.median / ours.median,
        "gb_per_s": sum(array.nbytes for array in (*inputs, *outputs)) / ours.median / 1e9,
    }


def logprobs_row() -> dict[str, Any]:
    tokens, width, vocabulary = TIMED_LOGITS
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((tokens, width), np.float32)
    unembedding = 0.02 * rng.standard_normal((vocabulary, width), np.float32)
    with jax.default_matmul_precision("highest"):
        row = compare("token_logprobs", (hidden, unembedding, rng.integers(0, vocabulary, tokens, np.int32)))
    rate = 2 * tokens * width * vocabulary / row["jax_ms"] / 1e6
    return {**row, "shape": f"{tokens}x{width}x{vocabulary}", "gflop_per_s": rate}


def logprobs_memory() -> dict[str, Any]:
    """Memory beyond inputs and outputs, by the compiler's analysis. Nothing of this size is allocated."""
    tokens, width, vocabulary = LARGE_LOGITS
    gradient = jax.value_and_grad(lambda *inputs: cort_jax.token_logprobs(*inputs).sum(), argnums=(0, 1))
    shapes = ((tokens, width), jnp.float32), ((vocabulary, width), jnp.float32), ((tokens,), jnp.int32)
    compiled = jax.jit(gradient).lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
    return {
        "shape": f"{tokens}x{width}x{vocabulary}",
        "temporary_mb": compiled.memory_analysis().temp_size_in_bytes / 1e6,
        "whole_logits_mb": 4 * tokens * vocabulary / 1e6,
    }


def copy_bandwidth() -> dict[str, Any]:
    array, copy = jnp.ones((10 * PROMPTS, GROUP, TOKENS)), jax.jit(lambda x: x + 1)
    return {"gb_per_s": 2 * array.nbytes / harness.measure(lambda: copy(array)).median / 1e9}


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    tables = {
        "paper_size": [compare(*case) for case in cases(PROMPTS)],
        "ten_times": [compare(*case) for case in cases(10 * PROMPTS)],
        "copy": [copy_bandwidth()],
        "token_logprobs": [logprobs_row()],
        "token_logprobs_gradient_memory": [logprobs_memory()],
    }
    harness.report(tables, as_json=arguments.json, packages=["torch"])


if __name__ == "__main__":
    main()
