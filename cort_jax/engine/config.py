"""The `engine:` section. None of its settings changes what is learned, beyond rounding."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from pydantic import Field, PositiveInt

from cort_jax.section import Section

_CPU = {"dtype": "float32", "micro_batch_tokens": 2048}
_ACCELERATOR = {"dtype": "bfloat16", "micro_batch_tokens": 8192}


class EngineConfig(Section):
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of activations: `auto` is float32 on a CPU, else bfloat16. The state stays float32."""
    micro_batch_tokens: int | None = Field(default=None, ge=1, le=2**20)
    """Tokens in one pass on one device, each prompt counted once: 2,048 on a CPU, else 8,192."""
    buckets: PositiveInt = 16
    """How many lengths a micro-batch is padded to. Fewer means fewer compiles and more padding."""
    cache_tokens: PositiveInt | None = None
    """One device's KV cache takes at most the memory of this many tokens; while it is full, responses wait.
    By default that is an accelerator's free memory, or a quarter of a CPU's, up to 16,384 tokens."""
    remat: bool | Literal["auto"] = "auto"
    """Keep only each layer's input, and compute the rest again in the backward pass. With `auto`, a
    training run does so if `cort plan` finds that its update would not fit an accelerator otherwise."""
    attention: Literal["auto", "blockwise", "cudnn", "splash"] = "auto"
    """`auto` uses cuDNN on NVIDIA GPUs and splash attention on TPUs, and says so where it cannot."""
    kernels: Literal["auto", "fused", "plain"] = "auto"
    """Fused kernels for decoding's attention, experts and int4. `auto` uses each on an NVIDIA GPU if it
    matches and beats the plain path there, and says which it took. `fused` skips that trial."""

    @property
    def compute_type(self) -> jnp.dtype:
        return jnp.dtype(self._setting("dtype"))

    @property
    def pass_budget(self) -> int:
        return self._setting("micro_batch_tokens")

    def on(self, platform: str) -> Self:
        """With the defaults of `cpu`, `gpu` or `tpu` filled in. Until then they follow JAX's own backend."""
        return self.model_copy(update={name: self._setting(name, platform) for name in _CPU})

    def _setting(self, name: str, platform: str | None = None) -> Any:
        value = getattr(self, name)
        if value not in (None, "auto"):
            return value
        return (_CPU if (platform or jax.default_backend()) == "cpu" else _ACCELERATOR)[name]
