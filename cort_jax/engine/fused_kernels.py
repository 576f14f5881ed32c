"""Which Pallas kernels a model uses. Each must first match its plain path on the GPU at hand, and beat it."""

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax

from cort_jax.engine import kernel_trials
from cort_jax.engine.attention_kernel import fast_kernels_lack
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.forward import Compute, Job
from cort_jax.engine.fused_attention import takes_heads
from cort_jax.engine.kernel_trials import Trial
from cort_jax.errors import UserError
from cort_jax.models.grouped_product import LEAST_TILE
from cort_jax.models.spec import Kernel, Spec
from cort_jax.models.split import part_of_spec
from cort_jax.terminal import say, warn

MOST_ERROR = 0.02  # bfloat16's rounding alone gives about 0.004
_NO_TRIAL = Trial(math.nan, math.nan)
_NAMES: dict[Job, str] = {
    "attention": "decoding's attention",
    "experts": "the experts",
    "int4": "decoding's int4 products",
}


def compute_for(config: EngineConfig, vocabulary: int, devices: Devices) -> Compute:
    return replace(Compute.of(config, vocabulary, devices), fused=KernelChoice(config, devices))


def _jobs_of(spec: Spec) -> list[Job]:
    wanted = {"attention": True, "experts": bool(spec.routing), "int4": spec.quantize == "int4"}
    return [job for job in _NAMES if wanted[job]]


class KernelChoice:
    """The first call for a job and a model runs the trials, and says what it chose.

    That call must come outside any trace, since the hosts then exchange their results.
    """

    def __init__(self, config: EngineConfig, devices: Devices) -> None:
        self._config = config
        self._devices = devices
        self._kernel: Kernel = "interpreted" if devices.devices[0].platform == "cpu" else "compiled"
        self._chosen: dict[tuple[Job, Spec], Kernel | None] = {}

    def __call__(self, job: Job, spec: Spec) -> Kernel | None:
        """`spec` is that of the whole model. None stands for the plain path."""
        spec = replace(spec, lora=None)
        if (job, spec) not in self._chosen:
            self._chosen[job, spec] = self._kernel if self._is_fused(job, spec) else None
        return self._chosen[job, spec]

    def verdict(self, job: Job, spec: Spec) -> tuple[str | None, Trial]:
        """What speaks against the kernel, and its trial, which is NaN if it cannot run."""
        if lack := self._lack(job, spec):
            return f"needs {lack}", _NO_TRIAL
        try:
            trial = self._trial(job, spec)
        except (jax.errors.JaxRuntimeError, NotImplementedError) as refusal:
            return f"does not run here ({str(refusal).splitlines()[0]})", _NO_TRIAL
        if trial.error > MOST_ERROR:
            return f"differs from the plain path by {trial.error:.1%}", trial
        return None if trial.speed > 1 else f"has only {trial.speed:.2f} of its speed here", trial

    def _lack(self, job: Job, spec: Spec) -> str | None:
        """What the kernel needs, and does not have."""
        shapes = part_of_spec(spec, self._devices.group.size).of_stacks
        if lack := fast_kernels_lack(self._config, self._devices.devices[0]):
            return lack
        if job == "attention" and not all(takes_heads(each.head_width) for each in shapes):
            return "a head width that is a power of two, from 16 to 512"
        if job == "experts" and spec.quantize:
            return "weights that are not quantised"
        if job != "attention" and any(math.gcd(each.width, each.mlp_width) % LEAST_TILE for each in shapes):
            return f"widths that are multiples of {LEAST_TILE}"
        return None

    def _trial(self, job: Job, spec: Spec) -> Trial:
        """The worst over the layers' shapes. It raises if the compiler refuses the kernel."""
        shapes = part_of_spec(spec, self._devices.group.size).of_stacks
        if job == "attention":
            sizes = [(each.heads, each.kv_heads, each.head_width, min(each.windows)) for each in shapes]
            trials = [_once(kernel_trials.attention_trial, *each, self._kernel) for each in sizes]
        else:
            run = kernel_trials.experts_trial if job == "experts" else kernel_trials.int4_trial
            trials = [_once(run, each.width, each.mlp_width, self._kernel) for each in shapes]
        return Trial(max(each.error for each in trials), min(each.speed for each in trials))

    def _is_fused(self, job: Job, spec: Spec) -> bool:
        setting = self._config.kernels
        if job not in _jobs_of(spec) or setting == "plain":
            return False
        platform = self._devices.devices[0].platform
        if setting == "auto" and (platform == "cpu" or (platform == "tpu" and job != "experts")):
            return False  # there the plain path is the intended one
        if setting == "fused":
            if lack := self._lack(job, spec):
                raise UserError(f"The fused kernel for {_NAMES[job]} needs {lack}. Use engine.kernels=auto.")
            return True
        fault, trial = self.verdict(job, spec)
        if not self._devices.least_of_hosts(fault is None):  # or the hosts would compile different programs
            _once(
                warn,
                f"Using the plain path for {_NAMES[job]}, because the fused kernel "
                f"{fault or 'failed on another host'}. engine.kernels=plain hides this message.",
            )
            return False
        speed = f"{trial.speed:.1f} times as fast as the plain path here"
        _once(say, f"Using the fused kernel for {_NAMES[job]}, which is {speed}.", sys.stderr)
        return True


@functools.cache  # a run may load several models of one shape
def _once(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
