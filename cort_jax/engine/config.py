"""The `engine:` section. None of its settings changes what is learned, beyond rounding."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from pydantic import PositiveInt

from cort_jax.section import Section

_CPU = {"dtype": "float32", "micro_batch_tokens": 1024, "cache_tokens": 16_384}
_ACCELERATOR = {"dtype": "bfloat16", "micro_batch_tokens": 8192, "cache_tokens": 131_072}


class EngineConfig(Section):
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The type of activations: `auto` is float32 on a CPU, else bfloat16. The state stays float32."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens in one pass on one device, each prompt counted once: 1,024 on a CPU, else 8,192."""
    buckets: PositiveInt = 16
    """How many lengths a micro-batch is padded to. Fewer means fewer compiles and more padding."""
    cache_tokens: PositiveInt | None = None
    """Tokens in one device's KV cache; larger batches are sampled in waves. 16,384 on a CPU, else 131,072."""
    remat: bool = False
    """Keep only each layer's input, and compute the rest again in the backward pass."""
    attention: Literal["auto", "blockwise", "cudnn"] = "auto"
    """`auto` uses cuDNN for bfloat16 on NVIDIA GPUs from Ampere on, where the model's heads allow it."""

    @property
    def compute_type(self) -> jnp.dtype:
        return jnp.dtype(self._setting("dtype"))

    @property
    def pass_budget(self) -> int:
        return self._setting("micro_batch_tokens")

    @property
    def cache_budget(self) -> int:
        return self._setting("cache_tokens")

    @property
    def block(self) -> int:
        """Tokens in a block of attention."""
        return max(1, min(64 if _on_cpu() else 512, self.pass_budget // 8))

    def on_accelerator(self) -> Self:
        """With an accelerator's defaults filled in, whatever this machine has."""
        return self.model_copy(update={name: self._setting(name, _ACCELERATOR) for name in _ACCELERATOR})

    def _setting(self, name: str, defaults: dict[str, Any] | None = None) -> Any:
        value = getattr(self, name)
        return (defaults or (_CPU if _on_cpu() else _ACCELERATOR))[name] if value in (None, "auto") else value


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"
