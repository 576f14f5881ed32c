"""A plain Llama for the tiny model: one padded row a response, dense attention and whole logits.

It shares no code with the engine, and reads weights under Hugging Face's names.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.passes import Passes
from cort_jax.models.weights import build_decoder, named_tensors
from tests.tiny_models import TOKENS


def _norm(x, weight):
    return x / jnp.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weight


def _rope(x):
    angles = np.arange(x.shape[1])[:, None, None] * np.tile(1e4 ** (-np.arange(4) / 4), 2)
    return x * np.cos(angles) + jnp.concatenate([-x[..., 4:], x[..., :4]], -1) * np.sin(angles)


def _layer(w, x):
    h = _norm(x, w["input_layernorm"])
    q, k, v = ((h @ w[f"self_attn.{name}_proj"].T).reshape(*x.shape[:2], -1, 8) for name in "qkv")
    scores = jnp.einsum("bqhe,bkhe->bhqk", _rope(q), _rope(k).repeat(2, 2)) / np.sqrt(8)
    attention = jax.nn.softmax(jnp.where(np.tri(x.shape[1], dtype=bool), scores, -jnp.inf))
    x += jnp.einsum("bhqk,bkhe->bqhe", attention, v.repeat(2, 2)).reshape(x.shape) @ w["self_attn.o_proj"].T
    h = _norm(x, w["post_attention_layernorm"])
    return x + (jax.nn.silu(h @ w["mlp.gate_proj"].T) * (h @ w["mlp.up_proj"].T)) @ w["mlp.down_proj"].T


@jax.jit
def distributions(tensors, tokens, places, temperature):
    """`[B, T, V]` log-probabilities of what follows `places [B, T]` in `tokens [B, P + T]`."""
    table = tensors["model.embed_tokens.weight"]
    x = table[tokens]
    for prefix in ("model.layers.0.", "model.layers.1."):
        own = {k.removeprefix(prefix).removesuffix(".weight"): v for k, v in tensors.items() if prefix in k}
        x = _layer(own, x)
    logits = _norm(x, tensors["model.norm.weight"]) @ tensors.get("lm_head.weight", table[:TOKENS]).T
    return jax.nn.log_softmax(jnp.take_along_axis(logits, places[..., None], 1) / temperature)


def padded(pairs, length, prompts=32):
    """`(prompt, response)` pairs as the tokens, places, targets and mask of responses of `length`."""
    tokens = np.zeros((len(pairs), prompts + length), np.int32)
    for row, (prompt, response) in zip(tokens, pairs, strict=True):
        row[: len(prompt) + len(response)] = [*prompt, *response]
    places = np.array([len(prompt) - 1 + np.arange(length) for prompt, _ in pairs])
    mask = np.array([np.arange(length) < len(response) for _, response in pairs])
    return tokens, places, np.take_along_axis(tokens, places + 1, 1), mask


@jax.jit
def logp(tensors, batch, temperature):
    tokens, places, targets, mask = batch
    rows = distributions(tensors, tokens, places, temperature)
    return jnp.take_along_axis(rows, targets[..., None], -1)[..., 0] * mask


@jax.jit
def pull_back(tensors, batch, temperature, cotangent):
    return jax.grad(lambda w: jnp.sum(logp(w, batch, temperature) * cotangent))(tensors)


@functools.cache
def engine(spec, devices=1, tokens=256, kind="pmap", **settings):
    """`Passes` with one bucket, kept so that its programs are traced once; and a maker of its decoders."""
    config, placed = EngineConfig(micro_batch_tokens=tokens, buckets=1, **settings), on(devices, kind)
    return Passes(spec, TOKENS, config, placed), lambda w: build_decoder(spec, w.get, placed.place)


def on(devices, kind="pmap", tensor=1):
    chosen = jax.devices()[:devices]
    if kind == "pmap":
        return Devices(chosen, tensor=tensor)
    return MeshDevices(chosen, sharded=kind == "fsdp", tensor=tensor)


def summed(grads):
    """The devices' gradients added up, by name."""
    per_device = jax.tree.leaves(grads.stacks[-1].self_attn.q_proj)[-1].ndim == 4
    return dict(named_tensors(jax.tree.map(lambda x: np.asarray(x).sum(0), grads) if per_device else grads))


def relative_error(found, expected):
    """The worst tensor's."""
    assert found.keys() == expected.keys()
    return np.max([np.linalg.norm(found[k] - x) / np.linalg.norm(x) for k, x in expected.items()])
