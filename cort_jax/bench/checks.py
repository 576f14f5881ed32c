"""Checks each fast path against a plain one: a padded row a response, dense attention, whole logits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cort_jax.bench.workload import random_decoder
from cort_jax.engine.cache_shapes import page_tokens
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.decoder import Decoder, Layer
from cort_jax.models.rope import rotation_of, rotations
from cort_jax.models.spec import Spec

# Uneven enough to use several of cuDNN's row lengths, and to make the small cache preempt and move pages.
_PROMPTS = (150, 1, 37)
_LENGTHS = ((300, 9, 140, 60), (1, 200, 33, 70), (17, 260, 130, 5))
_CACHE_PAGES = 9
_TOP_K, _TOP_P = 50, 0.5
_MEAN_NATS = 0.06  # several standard errors of a mean over all drawn tokens


class Check(NamedTuple):
    name: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit  # false for NaN


def run_checks(spec: Spec, config: EngineConfig, devices: Devices) -> Iterator[Check]:
    """On two layers of the model's shape. Errors are in nats, but for the gradients' relative one."""
    spec = replace(spec, windows=spec.windows[:2], tied=False)  # tied random weights repeat one token
    if routing := spec.routing:  # all are chosen, since rounding would change a choice between near ties
        spec = replace(spec, routing=replace(routing, experts=routing.active))
    exact = devices.platform == "cpu" and config.on("cpu").compute_type == jnp.float32
    nats, share = (1e-3, 1e-3) if exact else (0.15, 0.1)
    decoder, rng = random_decoder(spec, devices), np.random.default_rng(0)
    whole = jax.tree.map(jnp.asarray, jax.device_get(decoder))
    prompts = [rng.integers(spec.vocabulary, size=size).tolist() for size in _PROMPTS]
    responses = [[rng.integers(spec.vocabulary, size=size).tolist() for size in own] for own in _LENGTHS]
    groups, passes = list(map(TokenGroup, prompts, responses)), Passes(spec, spec.vocabulary, config, devices)
    advantages = rng.standard_normal(np.shape(_LENGTHS), np.float32)

    found, (logp, *_) = passes.score(decoder, groups, 1.0), _plain_scores(whole, groups)
    yield Check("log-probs", _largest(np.concatenate([found[key] for key in sorted(found)]) - logp), nats)

    signals = {key: LossInputs(advantages[key], 1.0) for key in found}
    grads = jax.device_get(passes.gradients(decoder, groups, signals, LossSettings())[0])
    tokens, mask = _padded(groups)
    expected = jax.device_get(
        _plain_gradient(whole, tokens, -mask.astype(np.float32) * advantages.reshape(-1, 1))
    )
    yield Check("gradients", _largest(jax.tree.leaves(jax.tree.map(_relative_error, grads, expected))), share)

    longest = int(np.max(_LENGTHS))
    small = config.model_copy(update={"cache_tokens": _CACHE_PAGES * page_tokens(devices.platform, longest)})
    sampler = Sampler(spec.vocabulary, (), small, devices)
    for name, temperature in (("greedy", 0), ("sampled", 1)):
        sampling = Sampling(longest, 0, temperature, _TOP_K, _TOP_P, lengths=_LENGTHS)
        samples = sampler.sample(decoder, prompts, len(_LENGTHS[0]), sampling, [0])
        drawn = [
            TokenGroup(prompt, [each.tokens for each in own])
            for prompt, own in zip(prompts, samples, strict=True)
        ]
        logp, best, last_allowed, mean = _plain_scores(whole, drawn)
        reported = np.concatenate([each.logp for own in samples for each in own])
        yield Check(f"{name} log-probs", _largest(reported - logp), nats)
        # Rounding may swap near ties, so a token is judged by how far it lies below the least one allowed.
        yield Check(
            f"{name} tokens", _largest(np.maximum((last_allowed if temperature else best) - logp, 0)), nats
        )
    yield Check("sampled mean", abs(float(np.mean(logp - mean))), _MEAN_NATS)


def _largest(errors: Any) -> float:
    return float(np.max(np.abs(errors)))


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    total = found.reshape(-1, *expected.shape).sum(0)  # `pmap` keeps each device's part
    return float(np.linalg.norm(total - expected) / np.linalg.norm(expected))


def _padded(groups: Sequence[TokenGroup]) -> tuple[np.ndarray, np.ndarray]:
    """`[B, T + 1]` tokens, and `[B, T]` whether the next one is a response's."""
    pairs = [(group.prompt, response) for group in groups for response in group.responses]
    tokens = np.zeros((len(pairs), max(len(prompt) + len(response) for prompt, response in pairs)), np.int32)
    mask = np.zeros_like(tokens, bool)
    for row, (prompt, response) in enumerate(pairs):
        end = len(prompt) + len(response)
        tokens[row, :end], mask[row, len(prompt) : end] = [*prompt, *response], True
    return tokens, mask[:, 1:]


def _plain_scores(decoder: Decoder, groups: Sequence[TokenGroup]) -> list[np.ndarray]:
    """For each response token, four log-probs: its own, the largest, and the nucleus's least and mean."""
    tokens, mask = _padded(groups)
    return [np.asarray(values)[mask] for values in _plain_rows(decoder, tokens)]


@jax.jit
def _plain_rows(decoder: Decoder, tokens: Array) -> tuple[Array, ...]:
    def one(row: Array) -> tuple[Array, ...]:
        chosen, logp = _plain_row(decoder, row)
        top = lax.top_k(logp, _TOP_K)[0]
        shares = jax.nn.softmax(top)
        inside = shares.cumsum(1) - shares < _TOP_P
        return chosen, top[:, 0], jnp.where(inside, top, 0).min(1), jnp.average(top, 1, shares * inside)

    return lax.map(one, tokens)


@jax.jit
def _plain_gradient(decoder: Decoder, tokens: Array, weights: Array) -> Decoder:
    def total(decoder: Decoder) -> Array:
        return jnp.sum(weights * lax.map(jax.checkpoint(lambda row: _plain_row(decoder, row)[0]), tokens))

    with jax.default_matmul_precision("highest"):
        return jax.grad(total)(decoder)


def _plain_row(decoder: Decoder, tokens: Array) -> tuple[Array, Array]:
    """In float32, `[T]` log-probabilities of `tokens[1:]`, and the `[T, V]` of all ids."""
    positions = jnp.arange(len(tokens) - 1)

    def attend(q: Array, k: Array, v: Array) -> tuple[Array, None]:
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="xla"), None

    def apply(x: Array, layer: Layer) -> tuple[Array, None]:
        return layer(x, rotation_of(0, decoder.spec, rotations(decoder.spec, positions)), attend)

    with jax.default_matmul_precision("highest"):
        x = lax.scan(apply, decoder.embed_tokens.weight[...][tokens[:-1]], decoder.layers)[0]
        logp = jax.nn.log_softmax(decoder.head(decoder.norm(x)))
    return logp[positions, tokens[1:]], logp
