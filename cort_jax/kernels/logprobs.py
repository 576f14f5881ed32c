"""Token log-probabilities in tiles, so that `[tokens, vocabulary]` is never held whole."""

import functools
from typing import TypeAlias

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes
from jax.typing import ArrayLike

from cort_jax.kernels.arguments import POSITIVE, primitive

# Tokens x vocabulary entries in a tile: one that stays in a CPU's cache, and one that fills an accelerator.
CPU_TILE = (256, 2048)
ACCELERATOR_TILE = (2048, 16384)

_Residuals: TypeAlias = tuple[Array, Array, Array, Array, Array]


@primitive(temperature=POSITIVE)
def token_logprobs(
    hidden: ArrayLike, unembedding: ArrayLike, targets: ArrayLike, *, temperature: ArrayLike = 1.0
) -> Array:
    """`log softmax(hidden @ unembedding.T / temperature)[target]`, in memory linear in the inputs.

    Products are taken in `hidden`'s type and summed in float32. The backward pass computes each tile of
    logits again. It supports reverse-mode differentiation only.

    Args:
        hidden: `[..., T, D]` final hidden states.
        unembedding: `[V, D]` output embeddings.
        targets: `[..., T]` token ids. An id outside `[0, V)`, such as -100, gives 0 and no gradient.
        temperature: A positive scalar.

    Returns:
        `[..., T]` in float32.

    Example:
        >>> logp = token_logprobs(jnp.zeros((1, 3)), jnp.ones((4, 3)), jnp.array([2]))
        >>> round(float(jnp.exp(logp[0])), 4)
        0.25
    """
    hidden, unembedding, targets = jnp.asarray(hidden), jnp.asarray(unembedding), jnp.asarray(targets)
    chex.assert_shape(unembedding, (None, hidden.shape[-1]))
    chex.assert_shape(targets, hidden.shape[:-1])
    arrays = hidden, unembedding, targets, jnp.asarray(temperature, jnp.float32)
    types = [jax.typeof(array) for array in arrays]
    # Under `shard_map`, this cast makes JAX sum the gradient of an input that the devices share.
    varying = frozenset().union(*(each.manual_axis_type.varying for each in types))
    cast = [
        lax.pcast(array, tuple(varying - each.manual_axis_type.varying), to="varying")
        for array, each in zip(arrays, types, strict=True)
    ]
    if any(axis for each in types for axis in each.sharding.spec):  # tiles cut across explicit shards
        mesh = next(each.sharding.mesh for each in types if any(each.sharding.spec))
        layout = NamedSharding(mesh, PartitionSpec(*types[0].sharding.spec[:-1]))
        return auto_axes(_batch_logprobs, out_sharding=layout)(*cast)
    return _batch_logprobs(*cast)


def _batch_logprobs(hidden: Array, unembedding: Array, targets: Array, temperature: Array) -> Array:
    states, platform = hidden.reshape(-1, hidden.shape[-1]), jax.default_backend()
    flat = stream_logprobs(states, unembedding, targets.reshape(-1), temperature, len(unembedding), platform)
    return flat.reshape(targets.shape)


def soft_cap(logits: Array, cap: float | None) -> Array:
    """Keeps logits within ±`cap`, as Gemma does."""
    return logits if cap is None else cap * jnp.tanh(logits / cap)


def stream_logprobs(
    hidden: Array,
    unembedding: Array,
    targets: Array,
    temperature: ArrayLike,
    vocabulary: int,
    platform: str,
    cap: float | None = None,
) -> Array:
    """`token_logprobs` of `[N, D]` over the first `vocabulary` ids. It stops after the last target.

    With a `cap` on the logits, which applies before the temperature, the temperature has no gradient.
    """
    if not len(targets):
        return jnp.zeros(0, jnp.float32)
    scored = (targets >= 0) & (targets < vocabulary)
    hidden = jnp.where(scored[:, None], hidden, 0).astype(jnp.result_type(hidden, float))
    scale = 1 / jnp.asarray(temperature, jnp.float32)
    scale = scale if cap is None else lax.stop_gradient(scale)
    targets = jnp.where(scored, targets, -1).astype(jnp.int32)
    return _logprobs(hidden, unembedding, targets, scale, vocabulary, platform, cap)


class _Tiling:
    """Cuts the logits into tiles. An axis's last tile overlaps the one before, and masks the overlap."""

    def __init__(
        self, hidden: Array, unembedding: Array, targets: Array, vocabulary: int, platform: str
    ) -> None:
        rows, columns = CPU_TILE if platform == "cpu" else ACCELERATOR_TILE
        self.hidden, self.unembedding, self.vocabulary = hidden, unembedding, vocabulary
        self.rows, self.columns = min(rows, len(targets)), min(columns, vocabulary)
        used = jnp.max(jnp.where(targets >= 0, jnp.arange(len(targets)) + 1, 0))
        self.row_tiles, self.column_tiles = -(-used // self.rows), -(-vocabulary // self.columns)

    def tokens(self, tile: Array) -> tuple[Array, Array]:
        """The tile's first token, and `[rows]` whether no earlier tile holds the token."""
        start = jnp.minimum(tile * self.rows, len(self.hidden) - self.rows)
        return start, start + jnp.arange(self.rows) >= tile * self.rows

    def entries(self, tile: Array) -> tuple[Array, Array, Array, Array]:
        """The tile's first id, its `[columns, D]` embeddings, their ids and whether each is new."""
        start = jnp.minimum(tile * self.columns, self.vocabulary - self.columns)
        ids = start + jnp.arange(self.columns)
        embeddings = lax.dynamic_slice_in_dim(self.unembedding, start, self.columns)
        return start, embeddings.astype(self.hidden.dtype), ids, ids >= tile * self.columns

    def cut(self, values: Array, start: Array) -> Array:
        """A tile's rows of `[N, ...]`."""
        return lax.dynamic_slice_in_dim(values, start, self.rows)


def _product(subscripts: str, left: Array, right: Array) -> Array:
    return jnp.einsum(subscripts, left, right, preferred_element_type=jnp.float32)


def _forward(
    hidden: Array,
    unembedding: Array,
    targets: Array,
    scale: Array,
    vocabulary: int,
    platform: str,
    cap: float | None,
) -> tuple[Array, _Residuals]:
    tiling = _Tiling(hidden, unembedding, targets, vocabulary, platform)

    def add_columns(column_tile: Array, normalizer: Array) -> Array:
        _, embeddings, _, new_ids = tiling.entries(column_tile)

        def add_rows(row_tile: Array, partial: Array) -> Array:
            first, _ = tiling.tokens(row_tile)
            logits = soft_cap(_product("td,vd->tv", tiling.cut(hidden, first), embeddings), cap) * scale
            total = jax.nn.logsumexp(jnp.where(new_ids, logits, -jnp.inf), -1)
            return lax.dynamic_update_slice_in_dim(partial, total, first, 0)

        return jnp.logaddexp(normalizer, lax.fori_loop(0, tiling.row_tiles, add_rows, zeros))

    zeros = jnp.zeros_like(targets, jnp.float32)
    normalizer = lax.fori_loop(0, tiling.column_tiles, add_columns, zeros - jnp.inf)
    chosen = soft_cap(_product("td,td->t", hidden, unembedding[targets].astype(hidden.dtype)), cap) * scale
    # The target's logit is summed in another order than its tile's, which can leave it a rounding above.
    logp = jnp.where(targets >= 0, jnp.minimum(chosen - normalizer, 0), 0)
    return logp, (hidden, unembedding, targets, scale, normalizer)


def _backward(
    vocabulary: int, platform: str, cap: float | None, residuals: _Residuals, cotangent: Array
) -> tuple[Array, Array, None, Array]:
    hidden, unembedding, targets, scale, normalizer = residuals
    tiling = _Tiling(hidden, unembedding, targets, vocabulary, platform)
    cotangent = jnp.where(targets >= 0, cotangent, 0) * scale

    def add_columns(column_tile: Array, grads: tuple[Array, Array]) -> tuple[Array, Array]:
        first_id, embeddings, ids, new_ids = tiling.entries(column_tile)

        def add_rows(row_tile: Array, grads: tuple[Array, Array]) -> tuple[Array, Array]:
            first, new_tokens = tiling.tokens(row_tile)
            states, target, shift, weight = (
                tiling.cut(values, first) for values in (hidden, targets, normalizer, cotangent)
            )
            logits = soft_cap(_product("td,vd->tv", states, embeddings), cap)
            probabilities = jnp.exp(logits * scale - shift[:, None])
            error = ((ids == target[:, None]) - probabilities) * weight[:, None]
            if cap is not None:
                error *= 1 - (logits / cap) ** 2
            d_logits = jnp.where(new_tokens[:, None] & new_ids, error, 0).astype(hidden.dtype)
            d_hidden = add_at(grads[0], first, _product("tv,vd->td", d_logits, embeddings))
            return d_hidden, grads[1] + _product("tv,td->vd", d_logits, states)

        start = grads[0], jnp.zeros_like(embeddings, jnp.float32)
        d_hidden, d_embeddings = lax.fori_loop(0, tiling.row_tiles, add_rows, start)
        return d_hidden, add_at(grads[1], first_id, d_embeddings)

    start = jnp.zeros_like(hidden, jnp.float32), jnp.zeros_like(unembedding)
    d_hidden, d_unembedding = lax.fori_loop(0, tiling.column_tiles, add_columns, start)
    return d_hidden.astype(hidden.dtype), d_unembedding, None, jnp.sum(d_hidden * hidden) / scale


def add_at(total: Array, start: Array, part: Array) -> Array:
    """Adds `part` to `total` from row `start` on, in place under `jit`."""
    summed = lax.dynamic_slice_in_dim(total, start, len(part)) + part
    return lax.dynamic_update_slice_in_dim(total, summed.astype(total.dtype), start, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5, 6))
def _logprobs(
    hidden: Array,
    unembedding: Array,
    targets: Array,
    scale: Array,
    vocabulary: int,
    platform: str,
    cap: float | None,
) -> Array:
    return _forward(hidden, unembedding, targets, scale, vocabulary, platform, cap)[0]


_logprobs.defvjp(_forward, _backward)
