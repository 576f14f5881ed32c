"""Published models' shapes, random weights and uneven lengths, none of which needs a download."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from cort_jax.engine.devices import Devices
from cort_jax.models.decoder import Decoder
from cort_jax.models.rope import read_rope
from cort_jax.models.spec import NO_WINDOW, Routing, Spec
from cort_jax.models.weights import abstract_decoder, is_trained


def _qwen(generation: int, layers: int, width: int, mlp_width: int, heads: int, kv_heads: int) -> Spec:
    head_width = 128 if generation == 3 else width // heads
    return Spec(
        vocabulary=151_936,
        width=width,
        mlp_width=mlp_width,
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        windows=(NO_WINDOW,) * layers,
        ropes=(read_rope({"rope_type": "default", "rope_theta": 1e6}, head_width, 32_768),),
        norm_eps=1e-6,
        max_positions=32_768,
        tied=True,
        qkv_bias=generation == 2,
        qk_norm="head" if generation == 3 else None,
    )


SHAPES = {
    "small": replace(_qwen(3, 2, 256, 1024, 4, 2), vocabulary=4096),
    "qwen2.5-0.5b": _qwen(2, 24, 896, 4864, 14, 2),
    "qwen2.5-1.5b": _qwen(2, 28, 1536, 8960, 12, 2),
    "qwen3-4b": _qwen(3, 36, 2560, 9728, 32, 8),
    "qwen3-8b": replace(_qwen(3, 36, 4096, 12_288, 32, 8), tied=False),
    "qwen3-14b": replace(_qwen(3, 40, 5120, 17_408, 40, 8), tied=False),
    "qwen3-32b": replace(_qwen(3, 64, 5120, 25_600, 64, 8), tied=False),
    "qwen3-30b-a3b": replace(_qwen(3, 48, 2048, 768, 32, 4), tied=False, routing=Routing(128, 8, True)),
}


def log_normal(
    rng: np.random.Generator, median: int, sigma: float, least: int, most: int, shape: Any
) -> np.ndarray:
    return np.clip(np.rint(rng.lognormal(np.log(median), sigma, shape)), least, most).astype(int)


def random_decoder(spec: Spec, devices: Devices, frozen_type: Any = np.float32) -> Decoder:
    """Drawn on the devices, since a host takes minutes over billions of weights."""
    leaves, structure = jax.tree.flatten_with_path(abstract_decoder(spec))

    def draw(key: jax.Array, name: str, shape: tuple[int, ...]) -> jax.Array:
        noise = jax.random.normal(key, shape)
        is_vector = "norm" in name or "bias" in name
        weight = noise * 0.1 + ("norm" in name) if is_vector else noise * shape[-1] ** -0.5
        return weight if is_trained(name, spec) else weight.astype(frozen_type)

    def build() -> Decoder:
        keys = jax.random.split(jax.random.key(0), len(leaves))
        pairs = zip(keys, leaves, strict=True)
        return jax.tree.unflatten(
            structure, [draw(key, jax.tree_util.keystr(path), x.shape) for key, (path, x) in pairs]
        )

    return devices.placed(build)()
