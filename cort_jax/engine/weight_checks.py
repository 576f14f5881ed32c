"""Tells whether training has destroyed a model's weights."""

import jax
import jax.numpy as jnp
import numpy as np

from cort_jax.engine.passes import Passes
from cort_jax.engine.stream import TokenGroup
from cort_jax.errors import TrainingError
from cort_jax.models.decoder import Decoder
from cort_jax.models.weights import trained

_PROBE = range(16)  # ids that every vocabulary has
_HARMLESS_WEIGHT = 10  # a model with no larger one may be uniform, but not from an overflow


class Diverged(TrainingError):
    """The current weights must not be saved. The message is one sentence that says what is wrong."""


class RunDiverged(TrainingError):
    """The same, as a run reports it: with its step, its cure and what was saved."""


def check_logits(values: np.ndarray | list[float]) -> None:
    """`values` are logits, or log-probabilities made from them."""
    if not np.isfinite(values).all():
        raise Diverged("The model's logits are not finite.")


def check_weights(passes: Passes, decoder: Decoder) -> None:
    """Finite weights can overflow in use, so this also runs them on a few tokens."""
    largest = float(_largest(trained(decoder)))
    if not np.isfinite(largest):
        raise Diverged("The model's weights are not finite.")
    logits = passes.next_logits(decoder, [TokenGroup(_PROBE, [()])], _PROBE)[0, 0]
    check_logits(logits)
    if not logits.any() and largest > _HARMLESS_WEIGHT:  # a norm that divides by infinity gives zeros
        raise Diverged(f"The model's activations overflow, with weights of up to {largest:.0e}.")


@jax.jit
def _largest(decoder: Decoder) -> jax.Array:
    """The largest magnitude. NaN counts as infinite, since a maximum over devices may drop it."""
    sizes = [jnp.where(jnp.isnan(leaf), jnp.inf, jnp.abs(leaf)).max() for leaf in jax.tree.leaves(decoder)]
    return jnp.stack(sizes).max()
