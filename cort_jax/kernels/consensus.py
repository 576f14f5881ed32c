"""Rewards without labels: CoRE (arXiv 2608.09324) and majority voting (TTRL, arXiv 2504.16084)."""

import functools
import math
from typing import Any, NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from cort_jax.errors import UserError
from cort_jax.kernels.arguments import FRACTION, POSITIVE, on_host, primitive

TIE_TOLERANCE = 1e-4
# At equilibrium every supported roll-out earns the same; what is left is the solver's residue.
RESIDUE = 1e-3
# Float32 adds multiples of this exactly as long as their sum stays below 2.
EXACT_UNIT = 2.0**-23
# An accelerator waits for the host whenever a loop tests its end, so it takes this many rounds at once.
_ROUNDS_TOGETHER = 16

_Round: TypeAlias = tuple[jax.Array, jax.Array, jax.Array]  # the mass, its last squared step, and the count


class Consensus(NamedTuple):
    """What a group of N roll-outs agrees on.

    Attributes:
        label: `[...]`, the winning answer, or −1 if there is none.
        rewards: `[..., N]`, from 0 to 1.
        gate: `[...]`, from 0 to 1. Multiply the advantages by it after standardising them.
        mass: `[..., N]`, each roll-out's share of the consensus.
    """

    label: jax.Array
    rewards: jax.Array
    gate: jax.Array
    mass: jax.Array


@primitive(max_iters=POSITIVE)
@jax.jit
def replicator_dynamics(affinity: ArrayLike, *, max_iters: int = 1000, tol: float = 1e-6) -> jax.Array:
    """Finds a graph's dominant set by repeating `x ← x ⊙ Ax / (xᵀAx)` from the uniform distribution.

    Each graph of a batch stops by itself. One with no edge stays uniform. The result has no gradient.

    Args:
        affinity: `[..., N, N]`, symmetric and not negative.
        max_iters: The most rounds.
        tol: Stops at a step whose L2 norm is smaller.

    Returns:
        `[..., N]`, summing to 1.

    Example:
        >>> replicator_dynamics(jnp.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])).tolist()
        [0.5, 0.5, 0.0]
    """
    affinity = jax.lax.stop_gradient(jnp.asarray(affinity, jnp.float32))
    *batch, size, _ = affinity.shape
    chex.assert_shape(affinity, (..., size, size))
    solve = functools.partial(_equilibrium, max_iters=max_iters, tol=tol)
    if any(jax.typeof(affinity).sharding.spec):  # a loop cannot run over an explicitly sharded axis
        return jnp.vectorize(solve, signature="(n,n)->(n)")(affinity)
    graphs = affinity.reshape(math.prod(batch), size, size)
    # On a CPU one graph at a time stays in the cache and does not wait for slower ones.
    mass = jax.lax.platform_dependent(
        graphs,
        cpu=lambda x: jax.lax.map(solve, x),
        default=jax.vmap(functools.partial(solve, together=_ROUNDS_TOGETHER)),
    )
    return mass.reshape(*batch, size)


def _equilibrium(affinity: jax.Array, max_iters: int, tol: float, together: int = 1) -> jax.Array:
    """`[N, N]` to `[N]`. How many rounds are taken `together` does not change the result."""

    def goes_on(state: _Round) -> jax.Array:
        return (state[1] >= tol**2) & (state[2] < max_iters)

    def steps(state: _Round) -> _Round:
        state = step(state)
        for _ in range(together - 1):
            state = jax.tree.map(functools.partial(jnp.where, goes_on(state)), step(state), state)
        return state

    def step(state: _Round) -> _Round:
        mass, _, rounds = state
        # Each round doubles any gap between tied answers, so the order of a sum must not open one.
        grown = mass * _matvec(affinity, jnp.round(mass / EXACT_UNIT) * EXACT_UNIT)
        total = grown.sum()
        moved = jnp.where(total > 0, grown / total, mass)
        return moved, jnp.square(moved - mass).sum(), rounds + 1

    # Made like the input, because under `shard_map` a loop's state must vary over the same mesh axes.
    uniform = jnp.full_like(affinity[0], 1 / len(affinity))
    start = uniform, jnp.full_like(uniform[0], jnp.inf), jnp.zeros_like(uniform[0], jnp.int32)
    return jax.lax.while_loop(goes_on, steps, start)[0]


def _check_ids(answers: ArrayLike, *_: Any, **__: Any) -> None:
    ids = on_host(answers)
    if not ((np.abs(ids) < 2**31) & (ids % 1 == 0)).all():
        raise UserError(
            "`answers` must be whole numbers that fit in 32 bits. Number the distinct answers from 0, as "
            "np.unique(answers, return_inverse=True) does."
        )


@primitive(_check_ids, mix=FRACTION, temperature=POSITIVE)
@jax.jit
def consensus_rewards(
    answers: ArrayLike,
    similarity: ArrayLike,
    confidence: ArrayLike,
    *,
    mix: float = 0.5,
    temperature: float = 0.25,
) -> Consensus:
    """CoRE: rewards each roll-out by its affinity with the most coherent, confident set that agrees.

    Roll-outs with the same answer are joined by `A_ij = (1 − mix) + mix · similarity_ij`, and
    `A'_ij ∝ A_ij · exp((c_i + c_j) / (2 · temperature))`. With `x = replicator_dynamics(A')`, the label is
    the answer with most mass (of tied ones, the first seen), its roll-outs earn `(A'x)_i / max_j (A'x)_j`,
    the others 0, and the gate is `xᵀAx`. If no two roll-outs agree, the label is −1 and the rest is 0.

    Args:
        answers: `[..., N]` integers, equal for equivalent answers and −1 for no answer.
        similarity: `[..., N, N]`, from 0 to 1.
        confidence: `[..., N]`, mean token log-probability. One that is not finite counts as the lowest.
        mix: The weight of similarity, from 0 to 1.
        temperature: Positive. A lower one lets confidence count for more.

    Example:
        >>> answers, confidence = jnp.array([7, 7, 7, 4, 4]), jnp.array([-1.0, -1.0, -1.0, -0.5, -0.5])
        >>> result = consensus_rewards(answers, jnp.ones((5, 5)), confidence)
        >>> result.label.item(), result.rewards.tolist(), round(result.gate.item(), 4)
        (4, [0.0, 0.0, 0.0, 1.0, 1.0], 0.5)
    """
    answers = jnp.asarray(answers, jnp.int32)
    similarity, confidence = jnp.asarray(similarity, jnp.float32), jnp.asarray(confidence, jnp.float32)
    size = answers.shape[-1]
    chex.assert_shape(similarity, (..., size, size))
    chex.assert_shape(confidence, (..., size))

    same = _same_answer(answers)
    strength = 1.0 - mix + mix * jnp.clip(jnp.nan_to_num(similarity), 0.0, 1.0)
    edges = same & ~jnp.eye(size, dtype=bool) & (strength > 0)
    affinity = jnp.where(edges, strength, 0.0)

    known = jnp.isfinite(confidence)
    lowest = jnp.min(confidence, -1, keepdims=True, where=known, initial=jnp.finfo(jnp.float32).max)
    half = 0.5 * jnp.where(known, confidence, lowest)
    paired = jnp.where(edges, half[..., :, None] + half[..., None, :], -jnp.inf)
    gap = paired - paired.max((-2, -1), keepdims=True)
    calibrated = jnp.where(edges, affinity * jnp.exp(gap / temperature), 0.0)

    mass = jnp.where(edges.any((-2, -1))[..., None], replicator_dynamics(calibrated), 0.0)
    label, winners = _heaviest(answers, _matvec(same.astype(jnp.float32), mass))
    payoff = _matvec(calibrated, mass)
    best = payoff.max(-1, keepdims=True)
    rewards = jnp.where(winners, payoff / jnp.where(best > 0, best, 1.0), 0.0)
    rewards = jnp.where(rewards >= 1.0 - RESIDUE, 1.0, rewards)
    return Consensus(label, rewards, (mass * _matvec(affinity, mass)).sum(-1), mass)


@primitive(_check_ids)
@jax.jit
def majority_rewards(answers: ArrayLike) -> Consensus:
    """Rewards the most common answer with 1 (of tied ones, the first seen).

    The mass is uniform over the winners and the gate is 1. If no two roll-outs agree, the label is −1 and
    the rest is 0.

    Args:
        answers: `[..., N]` integers, equal for equivalent answers and −1 for no answer.

    Example:
        >>> result = majority_rewards(jnp.array([3, -1, 5, 5, -1, -1]))
        >>> result.label.item(), result.rewards.tolist()
        (5, [0.0, 0.0, 1.0, 1.0, 0.0, 0.0])
    """
    answers = jnp.asarray(answers, jnp.int32)
    label, winners = _heaviest(answers, _same_answer(answers).sum(-1) - 1, tolerance=0.0)
    rewards = winners.astype(jnp.float32)
    mass = rewards / jnp.maximum(rewards.sum(-1, keepdims=True), 1.0)
    return Consensus(label, rewards, (label >= 0).astype(jnp.float32), mass)


def _same_answer(answers: jax.Array) -> jax.Array:
    return (answers[..., :, None] == answers[..., None, :]) & (answers[..., None] >= 0)


def _heaviest(
    answers: jax.Array, support: jax.Array, tolerance: float = TIE_TOLERANCE
) -> tuple[jax.Array, jax.Array]:
    """The first answer with the most `support` (`[..., N]`), and which roll-outs gave it."""
    most = support.max(-1, keepdims=True)
    first = jnp.argmax(support >= most * (1.0 - tolerance), -1, keepdims=True)
    label = jnp.where(most > 0, jnp.take_along_axis(answers, first, -1), -1)
    return label[..., 0], (answers == label) & (label >= 0)


def _matvec(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return jnp.einsum("...ij,...j->...i", matrix, vector, precision=jax.lax.Precision.HIGHEST)
