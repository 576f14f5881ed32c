"""A user's loss function, checked so that its mistakes are reported under its name."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cort_jax.errors import UserError
from cort_jax.time_limit import TimeLimit
from cort_jax.user_code import FUNCTION_SECONDS, function_name, reporting_errors


@dataclass(frozen=True)
class _OwnLoss:
    """Two that wrap the same function are equal, and so share compiled programs."""

    function: Callable[..., Any]

    def __str__(self) -> str:
        return f"Loss function '{function_name(self.function)}'"

    def __call__(self, logp: Array, old_logp: Array, advantages: Array) -> Array:
        """All `[N]`, over the tokens of many responses."""
        with reporting_errors(
            str(self), "It is compiled, so write it with jax.numpy, as (logp, old_logp, advantages)."
        ):
            losses = TimeLimit(FUNCTION_SECONDS).call(
                lambda: self.function(logp, old_logp, advantages),
                f"loss function '{function_name(self.function)}'",
            )
        if not isinstance(losses, Array) or losses.shape != logp.shape:
            found = f"the shape {losses.shape}" if isinstance(losses, Array) else f"a {type(losses).__name__}"
            raise UserError(
                f"{self} returned {found} for tokens of shape {logp.shape}. "
                "Return each token's loss, without a sum or a mean: loss.aggregate takes that."
            )
        return losses.astype(jnp.float32)


_checked: set[_OwnLoss] = set()


def checked_loss(function: Callable[..., Any]) -> _OwnLoss:
    """Tries it on a few made-up tokens, so that most mistakes show before any weights load."""
    loss = function if isinstance(function, _OwnLoss) else _OwnLoss(function)
    if not isinstance(loss.function, Hashable):
        raise UserError(
            f"{loss} cannot be hashed, so it cannot be compiled. For a dataclass, set frozen=True."
        )
    if loss in _checked:
        return loss
    logp = np.linspace(-3, -0.5, 8)
    inputs = np.array([logp, logp + np.tile([0.1, -0.1, 0.5, -0.5], 2), np.linspace(-1, 1.5, 8)], np.float32)
    others = inputs.copy()  # the first four tokens stay, so their losses must
    others[:, 4:] *= [[3], [2], [-5]]
    run = jax.jit(lambda rows: loss(*rows))
    if not np.allclose(run(inputs)[:4], run(others)[:4], equal_nan=True):
        raise UserError(
            f"{loss} makes one token's loss depend on other tokens. It is given many responses packed into "
            "one array, so that would mix them. Work out such terms in a credit function."
        )
    _checked.add(loss)
    return loss
