"""The optimisers of `optim.kind`, as Optax transformations of `Model.params`.

Those params stack all layers along a first axis. So a layer's matrix has three axes and its norm has two,
and Optax's own `muon` and `adafactor`, which go by an array's shape, would treat both wrongly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax

from cort_jax.engine.update import Params

_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Keller Jordan's quintic, which is applied five times
_ADAM_RMS = 0.2  # the typical size of AdamW's update, which Muon's is scaled to (arXiv 2502.16982)
_NO_MATRICES = ("norm", "bias", "A_log", "conv1d", "shared_expert_gate", "sinks", "scale", "layer_scalar")


class Hyperparameters(NamedTuple):
    """They are traced, so a new value compiles nothing."""

    lr: Any
    b1: Any
    b2: Any
    eps: Any
    weight_decay: Any


def adamw(settings: Hyperparameters) -> optax.GradientTransformation:
    return _descend(_adam(settings), settings)


def muon(settings: Hyperparameters) -> optax.GradientTransformation:
    """Orthogonalises the momentum of each layer's `[out, in]` matrices. All other weights take AdamW."""

    # With no Newton-Schulz steps, Optax's Muon gives each matrix's Nesterov momentum at a norm of 1.
    def axes(stack: jax.Array) -> optax.contrib.MuonDimensionNumbers:
        return optax.contrib.MuonDimensionNumbers(reduction_axis=stack.ndim - 1, output_axis=stack.ndim - 2)

    momentum = optax.contrib.scale_by_muon(
        ns_steps=0, weight_dimension_numbers=lambda stacks: jax.tree.map(axes, stacks)
    )
    orthogonal = optax.chain(momentum, optax.stateless_with_tree_map(lambda stack, _: _orthogonalize(stack)))

    def labels(params: Params) -> dict[str, str]:
        return {name: "muon" if _is_stacked(name) and _is_matrix(name) else "adam" for name in params}

    parts = {"muon": orthogonal, "adam": _adam(settings)}
    return _descend(optax.partition(parts, labels), settings)


def adafactor(settings: Hyperparameters) -> optax.GradientTransformation:
    """Optax's Adafactor (arXiv 1804.04235), with each layer's tensors factored, clipped and scaled apart."""
    plain = optax.chain(
        optax.scale_by_factored_rms(), optax.clip_by_block_rms(1.0), optax.scale_by_param_block_rms()
    )
    by_layer = optax.GradientTransformation(jax.vmap(plain.init), jax.vmap(plain.update))

    def labels(params: Params) -> dict[str, str]:
        return {name: "layers" if _is_stacked(name) else "others" for name in params}

    return _descend(optax.partition({"layers": by_layer, "others": plain}, labels), settings)


KINDS: dict[str, Callable[[Hyperparameters], optax.GradientTransformation]] = {
    "adamw": adamw,
    "muon": muon,
    "adafactor": adafactor,
}


def _adam(settings: Hyperparameters) -> optax.GradientTransformation:
    return optax.scale_by_adam(settings.b1, settings.b2, settings.eps)


def _orthogonalize(stack: jax.Array) -> jax.Array:
    """Brings the singular values of `[layers, ..., out, in]` near 1, and then scales it like AdamW's update.

    It takes one layer at a time, in place. All at once, every device would gather the whole stack.
    """
    (a, b, c), (layers, *_, rows, columns) = _NEWTON_SCHULZ, stack.shape

    def iterate(_: int, wide: jax.Array) -> jax.Array:
        gram = wide @ wide.mT
        return a * wide + (b * gram + c * gram @ gram) @ wide

    def one_layer(index: int, stack: jax.Array) -> jax.Array:
        wide = jax.lax.fori_loop(0, 5, iterate, stack[index].mT if rows > columns else stack[index])
        return stack.at[index].set(wide.mT if rows > columns else wide)

    return jax.lax.fori_loop(0, layers, one_layer, stack) * _ADAM_RMS * max(rows, columns) ** 0.5


def _descend(
    direction: optax.GradientTransformation, settings: Hyperparameters
) -> optax.GradientTransformation:
    """Adds the weight decay to `direction`, and moves against both by the learning rate."""
    decay = optax.add_decayed_weights(
        settings.weight_decay, lambda params: {name: _is_matrix(name) for name in params}
    )
    return optax.chain(direction, decay, optax.scale_by_learning_rate(settings.lr))


def _is_stacked(name: str) -> bool:
    return "layers." in name


def _is_matrix(name: str) -> bool:
    return not any(word in name for word in _NO_MATRICES)
