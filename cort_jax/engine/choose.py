"""Draws tokens from logits, without sorting the vocabulary."""

import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from scipy.stats import poisson

from cort_jax.engine.stream import power_of_two

_BIN = 256
_MISS = 2.0**-30  # the chance that a token lies outside the nucleus

_Round: TypeAlias = tuple[Array, Array, Array]  # the key, the token, and whether the last one was rejected


def choose_token(key: Array, logits: Array, top_k: int, top_p: float | Array) -> Array:
    """One id from `[V]` logits, among the `top_k` likeliest (0 for all) and then within their nucleus.

    The nucleus is sampled by rejection. A draw with `top_p` or more of the mass above it lies outside,
    along with every token that is no likelier, so each round leaves fewer. Ties stay together.
    """
    if 0 < top_k < len(logits):
        logits = jnp.where(logits >= _kth_largest(logits, top_k), logits, -jnp.inf)
    mass = jnp.exp(logits - logits.max())
    bins = jnp.pad(mass, (0, -len(mass) % _BIN)).reshape(-1, _BIN)
    sums = bins.sum(1)
    token = _draw(key, bins, sums, 0.0)
    if not isinstance(top_p, Array) and top_p >= 1:
        return token

    def draw_again(state: _Round) -> _Round:
        key = jax.random.fold_in(state[0], 2)
        token = state[1]
        drawn = bins[token // _BIN, token % _BIN]
        # Without the barrier, a GPU would read the vocabulary again for each use of these sums.
        above = lax.optimization_barrier(jnp.sum(bins, 1, where=bins > drawn))
        outside = above.sum() >= top_p * sums.sum()
        return key, jnp.where(outside, _draw(key, bins, above, drawn), token), outside

    if isinstance(top_p, Array):  # a request's own, so the number of rounds cannot be compiled in
        return lax.while_loop(lambda state: state[2], draw_again, (key, token, top_p < 1))[1]
    # A loop that ended by the data would make a GPU wait for the host at every token. Each rejection keeps
    # at most a uniform share of the mass, so their number is bounded by a Poisson variable.
    rounds = int(poisson.isf(_MISS, -math.log(top_p)))
    return lax.fori_loop(0, rounds, lambda _, state: draw_again(state), (key, token, jnp.bool_(True)))[1]


def _kth_largest(logits: Array, k: int) -> Array:
    """The k largest logits lie in the k bins with the largest maxima, so only those are searched."""
    width = power_of_two(math.sqrt(len(logits) / k))
    bins = jnp.pad(logits, (0, -len(logits) % width), constant_values=-jnp.inf).reshape(-1, width)
    best = lax.top_k(bins.max(1), min(k, len(bins)))[1]
    return lax.top_k(bins[best].ravel(), k)[0][-1]


def _draw(key: Array, bins: Array, sums: Array, floor: Array | float) -> Array:
    """Picks a bin of ids, then an id in it: exact, with a few hundred random numbers instead of V.

    Only masses above `floor` count, and `sums` holds their total in each bin.
    """
    first = jax.random.categorical(jax.random.fold_in(key, 0), jnp.log(sums))
    masses = jnp.where(bins[first] > floor, bins[first], 0)
    return first * _BIN + jax.random.categorical(jax.random.fold_in(key, 1), jnp.log(masses))
