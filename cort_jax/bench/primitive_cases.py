"""Random inputs for every public primitive, and the arithmetic that each needs for them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cort_jax.bench import plain

GROUP = 8
_VOTERS = 64
_CRITERIA = 16
_STEPS = 32
_GOLD_STEPS = 8
_MOST_NUMPY_OPERATIONS = 4e11  # several seconds of one core
# The solver may stop a round apart, and rewards within 1e-3 of 1 are rounded to it.
_SOLVER_TOLERANCE = 2e-3
_LOGPROB_TOLERANCE = 2e-3  # for float32 sums over the width and the vocabulary


class Size(NamedTuple):
    """`tokens` are in each response. `logits` has the tokens, width and vocabulary of `token_logprobs`."""

    prompts: int
    tokens: int
    logits: tuple[int, int, int]

    def times(self, factor: int) -> "Size":
        tokens, width, vocabulary = self.logits
        return Size(factor * self.prompts, self.tokens, (factor * tokens, width, vocabulary))


# The papers' batch, and one of its responses under Qwen3-4B's output layer.
PAPERS = Size(prompts=64, tokens=4096, logits=(4096, 2560, 151_936))
_CPU_LOGITS = (256, 576, 49_152)  # SmolLM2-135M's output layer


class Case(NamedTuple):
    """One call of the primitive `name`.

    Attributes:
        operations: Those of its matrix products. Elementwise work is taken to hide behind memory traffic.
        tolerance: The largest absolute error that passes.
        stride: Above 1, NumPy gets `thinned_inputs`, which give every `stride`-th entry of the result.
    """

    name: str
    inputs: tuple[np.ndarray, ...]
    operations: float = 0.0
    tolerance: float = 1e-5
    stride: int = 1
    thinned_inputs: tuple[np.ndarray, ...] = ()

    @property
    def shape(self) -> str:
        """That of the largest input, or the tokens, width and vocabulary of the logits."""
        if self.name == "token_logprobs":
            return _spelled((*self.inputs[0].shape, len(self.inputs[1])))
        return _spelled(max(self.inputs, key=np.size).shape)


def sizes_on(platform: str) -> dict[str, Size]:
    first = PAPERS._replace(logits=_CPU_LOGITS) if platform == "cpu" else PAPERS
    return {"papers": first, "ten_times": first.times(10)}


def describe_reduction(size: Size) -> str | None:
    """How `size` falls short of the papers' proportions, if it does."""
    wanted = PAPERS.times(max(1, size.prompts // PAPERS.prompts)).logits
    if size.logits == wanted:
        return None
    return f"token_logprobs is reduced from {_spelled(wanted)} to {_spelled(size.logits)}, to suit a CPU."


def cases(size: Size) -> Iterator[Case]:
    """One for each primitive. Inputs are drawn as they are needed, so that few are held at once."""
    rng = np.random.default_rng(0)
    yield from _response_cases(rng, size.prompts)
    yield from _token_cases(rng, size.prompts, size.tokens)
    yield from _consensus_cases(rng, size.prompts)
    yield _logprobs_case(rng, *size.logits)


def _response_cases(rng: np.random.Generator, prompts: int) -> Iterator[Case]:
    yield Case("group_advantages", (_uniform(rng, prompts, GROUP),))
    yield Case("smoothstep", (np.array(30, np.float32), np.array(100, np.float32)))
    verdicts = _uniform(rng, prompts, GROUP, _CRITERIA).round()
    weights = (_uniform(rng, prompts, GROUP, _CRITERIA) + 1) * _ragged(rng, prompts, _CRITERIA)
    yield Case("rubric_reward", (verdicts, weights))
    values = (20 * _uniform(rng, prompts, GROUP, _STEPS)).round()
    gold = (20 * _uniform(rng, prompts, GROUP, _GOLD_STEPS)).round()
    steps = values, _ragged(rng, prompts, _STEPS), gold, _ragged(rng, prompts, _GOLD_STEPS)
    yield Case("process_reward", steps)
    yield Case("dpo_loss", tuple(-50 * _uniform(rng, prompts, GROUP) for _ in range(4)))
    margins = _uniform(rng, prompts, _CRITERIA) - 0.5, _uniform(rng, prompts, 1) - 0.5
    yield Case("rubric_usefulness", margins)


def _token_cases(rng: np.random.Generator, prompts: int, tokens: int) -> Iterator[Case]:
    logp = -_uniform(rng, prompts, GROUP, tokens)
    other = -_uniform(rng, prompts, GROUP, tokens)
    weights = _uniform(rng, prompts, GROUP, tokens)
    mask = _ragged(rng, prompts, tokens)
    yield Case("token_contrast", (logp, other, mask))
    yield Case("margin_weights", (logp - other, mask))
    yield Case("token_advantages", (_uniform(rng, prompts, GROUP), weights))
    yield Case("splice_advantages", (_uniform(rng, prompts, GROUP, tokens + 1), mask))
    yield Case("policy_loss", (logp, other, weights - 0.5, mask))


def _consensus_cases(rng: np.random.Generator, prompts: int) -> Iterator[Case]:
    ids = np.arange(-1, 5, dtype=np.int32)
    answers = rng.choice(ids, (prompts, _VOTERS), p=[0.05, 0.4, 0.3, 0.1, 0.1, 0.05])
    similarity = _uniform(rng, prompts, _VOTERS, _VOTERS)
    similarity = (similarity + similarity.mT) / 2
    edges = (answers[:, :, None] == answers[:, None, :]) & ~np.eye(_VOTERS, dtype=bool)
    graphs = similarity * edges
    yield Case("replicator_dynamics", (graphs,), _solver_operations(graphs), _SOLVER_TOLERANCE)
    votes = answers, similarity, -0.5 - 0.3 * _uniform(rng, prompts, _VOTERS)
    *_, calibrated = plain.consensus_graphs(np, *votes)
    yield Case("consensus_rewards", votes, _solver_operations(calibrated), _SOLVER_TOLERANCE)
    yield Case("majority_rewards", (answers,))


def _solver_operations(graphs: np.ndarray) -> float:
    """For `[B, N, N]`: one product with a vector in each round that a graph takes to settle."""
    _, rounds = plain.replicate(np, graphs)
    return 2.0 * graphs[0].size * rounds


def _logprobs_case(rng: np.random.Generator, tokens: int, width: int, vocabulary: int) -> Case:
    hidden = rng.standard_normal((tokens, width), np.float32)
    unembedding = rng.standard_normal((vocabulary, width), np.float32)
    unembedding *= 0.02
    targets = rng.integers(0, vocabulary, tokens, np.int32)
    operations = 2.0 * tokens * width * vocabulary
    stride = int(np.ceil(operations / _MOST_NUMPY_OPERATIONS))
    thinned = hidden[::stride].copy(), unembedding, targets[::stride]
    inputs = hidden, unembedding, targets
    return Case("token_logprobs", inputs, operations, _LOGPROB_TOLERANCE, stride, thinned)


def _uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.random(shape, np.float32)


def _ragged(rng: np.random.Generator, prompts: int, width: int) -> np.ndarray:
    """A `[prompts, GROUP, width]` mask, whose rows have 1 to `width` true entries."""
    return np.arange(width) < rng.integers(1, width + 1, (prompts, GROUP, 1))


def _spelled(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "scalar"
