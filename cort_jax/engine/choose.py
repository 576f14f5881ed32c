"""Draws tokens from logits, without sorting the vocabulary."""

import jax
import jax.numpy as jnp
from jax import Array, lax

_BIN = 256


def choose_token(key: Array, logits: Array, top_k: int, top_p: float) -> Array:
    """One id from `[V]` logits, among the `top_k` likeliest (0 for all) and then within their nucleus.

    The nucleus is sampled by rejection. A draw with `top_p` or more of the mass above it lies outside,
    along with every token that is no likelier, so each round leaves fewer. Ties stay together.
    """
    if 0 < top_k < len(logits):
        logits = jnp.where(logits >= lax.top_k(logits, top_k)[0][-1], logits, -jnp.inf)
    mass = jnp.exp(logits - logits.max())
    if top_p >= 1:
        return _draw(key, mass)
    limit = top_p * mass.sum()

    def outside(state: tuple[Array, Array]) -> Array:
        return jnp.sum(mass, where=mass > mass[state[1]]) >= limit

    def draw_again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key = jax.random.fold_in(state[0], 2)
        return key, _draw(key, jnp.where(mass > mass[state[1]], mass, 0))

    return lax.while_loop(outside, draw_again, (key, _draw(key, mass)))[1]


def _draw(key: Array, mass: Array) -> Array:
    """Picks a bin of ids, then an id in it: exact, with a few hundred random numbers instead of V."""
    bins = jnp.pad(mass, (0, -len(mass) % _BIN)).reshape(-1, _BIN)
    first = jax.random.categorical(jax.random.fold_in(key, 0), jnp.log(bins.sum(1)))
    return first * _BIN + jax.random.categorical(jax.random.fold_in(key, 1), jnp.log(bins[first]))
