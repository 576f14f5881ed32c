"""Runs each token through its chosen experts, at a cost that follows their number and not that of all.

The N x A choices are sorted by expert and cut into blocks of B rows, each for one expert. A kernel or a loop
multiplies a block by that expert's weights. `lax.ragged_dot` would say the same in one call, but on CPUs and
GPUs it multiplies every row by every expert.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from cort_jax.models.grouped_product import LEAST_TILE, grouped_product
from cort_jax.models.linear import project
from cort_jax.models.quantized import is_quantized
from cort_jax.models.spec import Kernel

# `[X, 2 F, D]` for gate and up, `[X, D, F]` for down, and then any biases, `[X, 2 F]` and `[X, D]`.
Weights: TypeAlias = tuple[Any, ...]
Activation: TypeAlias = Callable[[Array], Array]  # from gate and up together: `[..., 2 F] -> [..., F]`

_LEAST_ROWS, _MOST_ROWS = 8, 512  # of a block
_MOST_KERNEL_ROWS = 128
_FEW_TOKENS = 256  # up to here, an accelerator takes as long to read all experts as to multiply by them


class _Blocks(NamedTuple):
    """`experts [M]` and `choices [M, B]`, with N x A in the padding. Expert x's end before `ends[x]`."""

    experts: Array
    choices: Array
    places: Array  # `[N x A]`, the inverse of `choices`
    ends: Array


def block_rows(choices: int, experts: int) -> int:
    """About half of an expert's mean load, so that padding adds at most a half to the work."""
    return min(_MOST_ROWS, max(_LEAST_ROWS, 1 << max(0, (choices // experts).bit_length() - 2)))


def expert_outputs(
    x: Array, chosen: Array, shares: Array, weights: Weights, activation: Activation, kernel: Kernel | None
) -> Array:
    """`[N, D]`: the sum over each token's `chosen [N, A]` experts, weighted by `shares [N, A]`."""
    weights = tuple(each.astype(x.dtype) for each in weights)
    experts = len(weights[0])
    rows = block_rows(chosen.size, experts)
    if kernel:
        blocks = _find_blocks(chosen, experts, min(_MOST_KERNEL_ROWS, max(LEAST_TILE, rows)))
        outputs = _by_kernels(x, weights, activation, blocks, interpret=kernel == "interpreted")
        return (outputs * shares[..., None]).sum(1).astype(x.dtype)

    def by_blocks(skip_empty: bool, x: Array, shares: Array, weights: Weights) -> Array:
        outputs = _each_choice(activation, skip_empty, x, weights, _find_blocks(chosen, experts, rows))
        return jnp.einsum("nad,na->nd", outputs, shares.astype(x.dtype))

    def densely(x: Array, shares: Array, weights: Weights) -> Array:
        first, last, *biases = (
            each.after(x).dense(x.dtype) if is_quantized(each) else each for each in weights
        )
        inner = jnp.einsum("nd,xfd->xnf", x, first)
        inner = activation(inner + biases[0][:, None] if biases else inner)
        share = jnp.einsum("nax,na->xn", jax.nn.one_hot(chosen, len(first)), shares).astype(x.dtype)
        y = jnp.einsum("xnf,xdf->xnd", inner * share[..., None], last).sum(0)
        return y + share.T @ biases[1] if biases else y

    # A loop whose length depends on the data would make an accelerator wait for the host.
    accelerated = densely if len(x) <= _FEW_TOKENS else functools.partial(by_blocks, False)
    return lax.platform_dependent(
        x, shares, weights, cpu=functools.partial(by_blocks, True), default=accelerated
    )


def _find_blocks(chosen: Array, experts: int, rows: int) -> _Blocks:
    flat = chosen.ravel()
    count = chosen.size // rows + min(experts, chosen.size)
    order, loads = jnp.argsort(flat), jnp.bincount(flat, length=experts)
    blocks = -(-loads // rows)
    shifts = (blocks.cumsum() - blocks) * rows - (loads.cumsum() - loads)
    sorted_places = jnp.arange(len(flat)) + shifts[flat[order]]
    choices = jnp.full(count * rows, len(flat)).at[sorted_places].set(order, unique_indices=True)
    owners = jnp.minimum((blocks.cumsum() <= jnp.arange(count)[:, None]).sum(1), experts - 1)
    places = sorted_places[jnp.argsort(order)].reshape(chosen.shape)
    return _Blocks(owners, choices.reshape(count, rows), places, blocks.cumsum())


def _by_kernels(
    x: Array, weights: Weights, activation: Activation, blocks: _Blocks, interpret: bool
) -> Array:
    """`[N, A, D]`"""

    def product(rows: Array, matrices: Array, biases: Array | None) -> Array:
        outputs = grouped_product(rows, matrices, blocks.experts, blocks.ends, interpret)
        return outputs if biases is None else outputs + biases[blocks.experts, None]

    first, last = weights[:2]
    first_biases, last_biases = weights[2:] or (None, None)
    by_choice = jnp.broadcast_to(x[:, None], (*blocks.places.shape, x.shape[1]))
    rows = _permute(by_choice, blocks.choices, blocks.places)
    outputs = product(activation(product(rows, first, first_biases)), last, last_biases)
    return _permute(outputs, blocks.places, blocks.choices)


@jax.custom_vjp
def _permute(x: Array, sources: Array, targets: Array) -> Array:
    """Takes `sources` from the first two axes of `x`, or 0. The gradient takes their inverse, `targets`."""
    return x.reshape(-1, x.shape[2]).at[sources].get(mode="fill", fill_value=0)


_permute.defvjp(
    lambda x, sources, targets: (_permute(x, sources, targets), (targets, sources)),
    lambda inverse, gradient: (_permute(gradient, *inverse), None, None),
)


def _expert(activation: Activation, rows: Array, weights: Weights) -> Array:
    first, last, *biases = weights
    if biases:
        return project(activation(project(rows, first) + biases[0]), last) + biases[1]
    return project(activation(project(rows, first)), last)


def _block(index: Array, x: Array, weights: Weights, blocks: _Blocks) -> tuple[Array, Weights]:
    """A block's `[B, D]` inputs, which are 0 in the padding, and its expert's weights."""
    tokens, expert = blocks.choices[index] // blocks.places.shape[1], blocks.experts[index]
    return x.at[tokens].get(mode="fill", fill_value=0), tuple(each[expert] for each in weights)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _each_choice(
    activation: Activation, skip_empty: bool, x: Array, weights: Weights, blocks: _Blocks
) -> Array:
    """`[N, A, D]`"""

    def visit(index: Array, outputs: Array) -> Array:
        return outputs.at[index].set(_expert(activation, *_block(index, x, weights, blocks)))

    blank = jnp.zeros((*blocks.choices.shape, x.shape[1]), x.dtype)
    outputs = lax.fori_loop(0, blocks.ends[-1] if skip_empty else len(blank), visit, blank)
    return outputs.reshape(-1, x.shape[1])[blocks.places]


def _backward(activation: Activation, skip_empty: bool, inputs: Any, d_outputs: Array) -> tuple[Any, ...]:
    """JAX's own rule would make a gradient of all experts for every block."""
    x, weights, blocks = inputs
    d_choices = d_outputs.reshape(-1, x.shape[1])
    frozen = is_quantized(weights[0])

    def visit(index: Array, grads: tuple[Array, Weights]) -> tuple[Array, Weights]:
        pull_back = jax.vjp(functools.partial(_expert, activation), *_block(index, x, weights, blocks))[1]
        d_rows, d_expert = pull_back(d_choices.at[blocks.choices[index]].get(mode="fill", fill_value=0))
        d_expert = None if frozen else d_expert
        sums = jax.tree.map(lambda total, new: total.at[blocks.experts[index]].add(new), grads[1], d_expert)
        return grads[0].at[index].set(d_rows), sums

    blank = jnp.zeros((*blocks.choices.shape, x.shape[1]), x.dtype)
    zeros = None if frozen else jax.tree.map(jnp.zeros_like, weights)
    used = blocks.ends[-1] if skip_empty else len(blank)
    d_rows, d_weights = lax.fori_loop(0, used, visit, (blank, zeros))
    return d_rows.reshape(-1, x.shape[1])[blocks.places].sum(1), d_weights, None


_each_choice.defvjp(lambda *args: (_each_choice(*args), args[2:]), _backward)
