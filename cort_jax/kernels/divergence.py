"""How far apart two next-token distributions are, over the whole vocabulary."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import xlog1py

from cort_jax.kernels.logprobs import soft_cap

_TILE = 128  # tokens whose logits exist at a time


def jensen_shannon(
    hidden: Array, other_hidden: Array, unembedding: Array, temperature: Array, cap: float | None = None
) -> Array:
    """`[N, D]`, `[N, D]` and `[V, D]` -> `[N, 2]`: the divergence, and the first side's entropy, in nats.

    No `[N, V]` array is ever held. `cap` is a soft cap on the logits.
    """

    def of_one_token(pair: Array) -> Array:
        logits = jnp.einsum(
            "sd,vd->sv", pair, unembedding.astype(pair.dtype), preferred_element_type=jnp.float32
        )
        first, second = jax.nn.log_softmax(soft_cap(logits, cap) / temperature)
        # With p = m (1 + r) and q = m (1 − r), no term is negative, so a tiny divergence keeps its digits.
        mean, r = (jnp.exp(first) + jnp.exp(second)) / 2, jnp.tanh((first - second) / 2)
        divergence = jnp.sum(mean * (xlog1py(1 + r, r) + xlog1py(1 - r, -r))) / 2
        return jnp.stack([divergence, -jnp.exp(first) @ first])

    return jnp.maximum(jax.lax.map(of_one_token, jnp.stack([hidden, other_hidden], 1), batch_size=_TILE), 0)
