"""What `model.quantize` costs a real model: its KL from the original, its memory and its speed.

The int8 model answers eight questions at temperature 1, and the KL is exact over the vocabulary at each token
of those answers. The status is 1 if a KL is over its limit.
"""

import argparse
import functools
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import report

from cort_jax.algorithms.model import Model
from cort_jax.engine.stream import TokenGroup
from cort_jax.models.weights import parameter_count, weight_bytes
from cort_jax.rollouts.rollout import Rollout
from cort_jax.runs.load import open_source

QUESTIONS = [
    "Why is the sky blue?",
    "Write a short story about a lighthouse keeper.",
    "Write a Python function that reverses a linked list.",
    "A shirt costs $24 after a 20% discount. What did it cost before? Show your steps.",
    "Draft an email that declines a meeting politely.",
    "What were the causes of the First World War?",
    "Give me a recipe for lentil soup.",
    "Explain the difference between a virus and a bacterium.",
]
TOKENS = 64
INT8_LIMIT = 0.02
INT4_LIMITS = {"small": 0.4, "large": 0.1}  # large is from a billion parameters on


def open_model(name: str, kind: str | None, stored: Any = np.float32) -> Model:
    overrides = [f"model.quantize={kind or 'null'}", "engine.buckets=1", "engine.micro_batch_tokens=1024"]
    source, _ = open_source(name, overrides, None)
    return source.model(source.weights(0, stored), 0)


def distributions(model: Model, rollouts: list[Rollout]) -> np.ndarray:
    """`[tokens, V]` log-probabilities before each token of the responses."""
    groups = [TokenGroup(each.prompt_tokens, each.tokens) for each in rollouts]
    passes = model.policy.passes
    ids = np.arange(model.policy.files.vocabulary, dtype=np.int32)
    logits = passes.by_response(functools.partial(passes._logits, model.decoder, ids), groups)
    return np.asarray(jax.nn.log_softmax(np.concatenate([logits[key] for key in sorted(logits)])))


def tokens_a_second(model: Model) -> float:
    """Of 8 rows, by this process's own processor time, once the programs are compiled."""
    for _ in range(2):
        started = time.process_time()
        [rollout] = model.sample(QUESTIONS[1:2], n=8, max_new_tokens=32)
    return sum(map(len, rollout.tokens)) / (time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--speed", action="store_true", help="also time sampling, which needs more memory")
    options = parser.parse_args()

    rollouts: list[Rollout] = []
    found, rows = {}, {}
    for kind in ("int8", "int4", None):
        # Published weights are bfloat16, so that type holds them whole. They are multiplied in float32.
        model = open_model(options.model, kind, np.float32 if options.speed else jnp.bfloat16)
        spec = model.policy.files.spec
        rollouts = rollouts or model.sample(QUESTIONS, max_new_tokens=TOKENS)
        found[kind] = distributions(model, rollouts)
        rows[kind] = {"weights": kind or "original", "gib": weight_bytes(spec, jnp.bfloat16) / 2**30}
        if options.speed:
            rows[kind]["tokens_a_second"] = tokens_a_second(model)
        del model
    for kind, row in rows.items():
        each_token = np.sum(np.exp(found[None]) * (found[None] - found[kind]), 1)
        row |= {"kl": float(each_token.mean()), "tokens": len(each_token)}
    report({options.model: list(rows.values())}, as_json=False)
    limit = INT4_LIMITS["large" if parameter_count(spec) >= 1e9 else "small"]
    sys.exit(rows["int8"]["kl"] >= INT8_LIMIT or rows["int4"]["kl"] >= limit)


if __name__ == "__main__":
    main()
