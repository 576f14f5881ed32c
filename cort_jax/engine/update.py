"""The training state, and the step functions that change it. None holds a collective."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cort_jax.engine.forward import Compute
from cort_jax.engine.objective import Objective, Signals, stream_loss
from cort_jax.engine.stream import Stream
from cort_jax.models.decoder import Decoder


class State(NamedTuple):
    """Float32 master weights, and Adam's count and moments."""

    decoder: Decoder
    adam: optax.ScaleByAdamState


class AdamW(NamedTuple):
    """One update's settings. `max_grad_norm` may be infinite."""

    lr: Any
    b1: Any = 0.9
    b2: Any = 0.999
    eps: Any = 1e-8
    weight_decay: Any = 0.0
    max_grad_norm: Any = 1.0


def zeros_like(decoder: Decoder) -> Decoder:
    return jax.tree.map(jnp.zeros_like, decoder)


def accumulate(
    decoder: Decoder,
    objective: Objective,
    grads: Decoder,
    stream: Stream,
    signals: Signals,
    *,
    compute: Compute,
) -> tuple[Decoder, dict[str, Array]]:
    """Adds one stream's gradient to `grads`, and returns its sums for the logs."""
    part, sums = jax.grad(stream_loss, has_aux=True)(decoder, objective, stream, signals, compute=compute)
    return jax.tree.map(jnp.add, grads, part), sums


def apply_gradients(state: State, settings: AdamW, grads: Decoder) -> tuple[State, Array]:
    """One clipped AdamW update, and the norm before clipping. A norm that is not finite changes nothing."""
    norm = optax.tree.norm(grads)
    grads = optax.tree.scale(jnp.minimum(1, settings.max_grad_norm / norm), grads)
    directions, adam = optax.scale_by_adam(settings.b1, settings.b2, settings.eps).update(grads, state.adam)

    def move(path: tuple[Any, ...], weight: Array, direction: Array) -> Array:
        name = jax.tree_util.keystr(path)
        decay = 0 if "norm" in name or "bias" in name else settings.weight_decay
        return weight - settings.lr * (direction + decay * weight)

    updated = State(jax.tree.map_with_path(move, state.decoder, directions), adam)
    return optax.tree.where(jnp.isfinite(norm), updated, state), norm
