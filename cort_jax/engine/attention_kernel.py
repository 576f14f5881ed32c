"""Which kernel computes a stream's attention: cuDNN on a GPU, splash on a TPU, and else blockwise."""

from typing import Any

import jax.numpy as jnp

from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.errors import UserError
from cort_jax.models.spec import Spec
from cort_jax.terminal import warn

_FAST = {"gpu": "cudnn", "tpu": "splash"}


def device_kernel(config: EngineConfig, device: Any) -> str:
    """The kernel for the models that it can run; see `model_kernel`."""
    wanted = _wanted(config, device)
    return "blockwise" if _device_lacks(wanted, config, device) else wanted


def model_kernel(kernel: str, spec: Spec, widest: int) -> str:
    return "blockwise" if _model_lacks(kernel, spec, widest) else kernel


def widest_head(device: Any) -> int:
    """What cuDNN takes on this device."""
    return widest_head_of(gpu_generation(device))


def widest_head_of(generation: int) -> int:
    """JAX lets 256 through from Hopper on, but cuDNN's backward pass takes it on Hopper alone.

    From cuDNN 9.23 on, some Blackwell cards take it too. JAX has no public way to ask for that.
    """
    return 256 if generation == 9 else 128


def announce_attention(config: EngineConfig, spec: Spec, devices: Devices) -> None:
    """Refuses a kernel that was asked for and cannot run, and warns where `auto` has to do without one."""
    wanted = _wanted(config, device := devices.devices[0])
    lack = _device_lacks(wanted, config, device) or _model_lacks(wanted, spec, widest_head(device))
    if lack and config.attention != "auto":
        raise UserError(f"engine.attention={wanted} needs {lack}. Use engine.attention=auto.")
    if lack:
        warn(
            f"Attention is blockwise, which is slower, because {wanted} needs {lack}. "
            "engine.attention=blockwise hides this message."
        )


def _wanted(config: EngineConfig, device: Any) -> str:
    return _FAST.get(device.platform, "blockwise") if config.attention == "auto" else config.attention


def _device_lacks(kernel: str, config: EngineConfig, device: Any) -> str | None:
    if kernel == "splash" and device.platform != "tpu":
        return "a TPU"
    return fast_kernels_lack(config, device) if kernel == "cudnn" else None


def fast_kernels_lack(config: EngineConfig, device: Any) -> str | None:
    """What cuDNN and the Pallas kernels both need, and do not have here."""
    if gpu_generation(device) < 8:
        return "an NVIDIA GPU from Ampere on"
    if config.on(device.platform).compute_type != jnp.bfloat16:
        return "engine.dtype=bfloat16"
    return None


def gpu_generation(device: Any) -> int:
    """8 for Ampere and 9 for Hopper; 0 for what is no NVIDIA GPU."""
    major = str(getattr(device, "compute_capability", "")).partition(".")[
        0
    ]  # AMD's are names, such as gfx942
    return int(major) if major.isdigit() else 0


def _model_lacks(kernel: str, spec: Spec, widest: int) -> str | None:
    if kernel == "cudnn" and any(each.head_width > widest or each.head_width % 8 for each in spec.of_stacks):
        return f"a head width that is a multiple of 8, up to {widest} on this GPU"
    if kernel == "cudnn" and spec.sinks:
        return "a model without attention sinks"
    return None
