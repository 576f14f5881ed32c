"""Opens a model or a run, and puts its weights on the devices: the starting ones, or a checkpoint's."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config, load_config
from cort_jax.data.wording import PromptConfig
from cort_jax.data.writers import FilePath
from cort_jax.engine.startup import claim_gpu_memory
from cort_jax.engine.weight_checks import Diverged, check_weights
from cort_jax.errors import UserError
from cort_jax.judges.keys import distrust_stored_judge
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import open_model, open_weights
from cort_jax.models.lora import new_adapter
from cort_jax.models.weights import build_decoder
from cort_jax.rewards.unused_settings import as_warnings
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.rollouts.given_code import NO_CODE, GivenCode, open_toolbox
from cort_jax.runs import hosts
from cort_jax.runs.checkpoints import DamagedCheckpoint
from cort_jax.runs.folder import RunFolder, StepChoice
from cort_jax.runs.optimizer_state import restore_optimizer
from cort_jax.terminal import warn

# A run's values of these were chosen for its own machine and votes.
_RESET = (
    *("parallel.devices=null", "parallel.processes=1", "parallel.process=0", "parallel.tensor=1"),
    *("engine.attention=auto", "engine.kernels=auto"),
    *("rollout.votes=null", "rollout.lag=0", "rollout.partial=false"),
)
_RESET_FOR_OTHER_ROWS = ("eval.limit=null", "eval.half=null", "data.eval=null")
_READ_BY_MODEL = re.compile(
    r"(lora|prompt|engine|parallel)\b|rollout(?!\.(prompts|group_size|votes|lag|partial))|loss\.(aggregate|clip_|kl_coef)"
    r"|run\.seed|reward\.checkers|model\.(name|quantize)"
)


def load(name_or_run: FilePath, *, overrides: Sequence[str] = (), step: StepChoice = None) -> Model:
    """Opens a model to sample from, to score with, or to train in a loop of your own.

    Args:
        name_or_run: A Hub name, a model folder, or a run, whose own config then applies.
        overrides: Config settings, such as `["lora.rank=16", "parallel.kind=fsdp"]`.
        step: A run's checkpoint, or `"best"`; the newest by default.
    """
    source, step = open_source(name_or_run, overrides, step, needs_tools=False)
    warn_of_unread_settings(overrides)
    return source.model(source.weights(step), step)


class WeightSource:
    """Loads the weights of `config.model.name`, or of the checkpoints in a run's `folder`."""

    def __init__(self, config: Config, policy: Policy, folder: RunFolder | None) -> None:
        self.config, self.policy, self.folder = config, policy, folder

    def model(self, decoder: Decoder, step: int) -> Model:
        load_start = functools.partial(self.weights, 0)
        return Model(self.policy, self.config, decoder, load_start, seed=self.config.run.seed, step=step)

    def weights(self, step: int, dtype: Any = np.float32) -> Decoder:
        """Step 0 is the start. `dtype` is for the trained weights; frozen ones take the engine's."""
        config, spec, folder = self.config, self.policy.files.spec, self.folder
        saved = folder.checkpoints.tensors(step) if folder and step else {}
        tensors = new_adapter(spec, config.run.seed) | saved
        with ExitStack() as stack:
            base: Any = None
            if not saved or any("lora_" in name for name in saved):  # else the checkpoint has every weight
                open_base = folder.open_weights if folder else open_weights
                base = stack.enter_context(open_base(config.model.name, spec))
            del saved  # so that each tensor is freed once it is on the devices

            def read(name: str) -> np.ndarray:
                return tensors.pop(name) if name in tensors else base.read(name)

            return build_decoder(spec, read, self.policy.devices.place, (dtype, config.engine.compute_type))


def open_source(
    source: FilePath,
    overrides: Sequence[str],
    step: StepChoice,
    *,
    own_set: str | None = None,
    code: GivenCode = NO_CODE,
    needs_tools: bool = True,
    defaults: Mapping[str, Any] | None = None,
) -> tuple[WeightSource, int]:
    """A model with the default config and step 0, or a run with its own config and the step to load.

    Args:
        own_set: The name of one of the run's held-out sets, whose settings then apply under `overrides`.
        needs_tools: Whether to refuse a run whose tools came from Python, and are not given again.
        defaults: Sections of the config of a model that is no run.
    """
    claim_gpu_memory()  # before Orbax, or a user's tools, can open the devices
    if isinstance(overrides, str):
        raise UserError(f"`overrides` is a list of settings. Write [{overrides!r}].")
    folder = RunFolder(name := os.fspath(source))
    if folder.is_run():
        step = folder.saved_step(step)
        config = _config_of_run(folder, overrides, own_set)
        for problem in _missing_tools(folder, overrides, code):
            if needs_tools:
                raise UserError(problem)
            warn(problem)
    elif step is None:
        config = load_config({**(defaults or {}), "model": {"name": name}}, overrides)
    else:
        raise UserError(f"{source} is not a run, so it has no step {step}. Leave the step out.")
    toolbox = open_toolbox(config.rollout, code)
    files = open_model(os.fspath(folder.base) if step else name)
    policy = Policy(files, config, folder.started, toolbox)
    return WeightSource(config, policy, folder if step else None), step or 0


def _config_of_run(folder: RunFolder, overrides: Sequence[str], own_set: str | None) -> Config:
    stored = folder.config()
    resets = [*_RESET, *(_RESET_FOR_OTHER_ROWS if own_set is None else ())]
    settings = stored if own_set is None else stored.for_eval_set(own_set)
    if stored.prompt.has_template_file and settings.prompt.chat_template == stored.prompt.chat_template:
        resets.append("prompt.chat_template=model")  # the run has a copy
    config = load_config(settings.model_dump(), [*resets, *overrides], where=str(folder.home / "config.yaml"))
    if stored.lora.rank and config.lora.adapter != stored.lora.adapter:
        raise UserError(
            f"{folder.home} has an adapter, so its `lora` settings are fixed. Load its export instead."
        )
    if config.reward.judge:
        config = config.changed("reward", judge=distrust_stored_judge(config.reward.judge, overrides))
    return config


def _missing_tools(folder: RunFolder, overrides: Sequence[str], code: GivenCode) -> Iterator[str]:
    """What the run had from Python that is neither given again nor replaced by a setting."""
    typed = {override.partition("=")[0].strip() for override in overrides}
    for argument, key, nothing in (
        ("tools", "rollout.tools", "[]"),
        ("environment_factory", "rollout.environment", "null"),
        ("agent", "rollout.agent", "null"),
    ):
        if (names := folder.from_python().get(argument)) and not getattr(code, argument) and key not in typed:
            yield (
                f"{folder.home} had `{argument}` from Python ({', '.join(names)}), which a run does not "
                f"store. Name that code in {key}, or set {key}={nothing} to do without it."
            )


def open_frozen(name: str, config: Config) -> tuple[Policy, Callable[[], Model]]:
    """A second model on the run's devices, such as a teacher, and a function that loads its weights."""
    folder = RunFolder(name)
    own = folder.config() if folder.is_run() else load_config({"model": {"name": name}})
    own = own.model_copy(
        update={
            "engine": config.engine,
            "parallel": config.changed("parallel", tensor=1).parallel,
            "prompt": PromptConfig(),
            "rollout": RolloutConfig(),
        }
    )
    own = own.changed("model", quantize=config.credit.teacher_quantize or own.model.quantize)
    step = folder.saved_step() if folder.is_run() else 0
    files = open_model(os.fspath(folder.base) if step else name)
    source = WeightSource(own, Policy(files, own), folder if step else None)
    return source.policy, lambda: source.model(source.weights(step, config.engine.compute_type), step)


def resume_newest(
    source: WeightSource, folder: RunFolder, optimizer: Optimizer, say: Callable[[str], None]
) -> Model:
    """The newest checkpoint that can be read and has not diverged. Newer ones are set aside.

    `optimizer` takes that checkpoint's state.
    """
    checkpoints, policy = folder.checkpoints, source.policy

    def read(step: int) -> Model:
        decoder = source.weights(step)
        check_weights(policy.passes, decoder)
        restore_optimizer(optimizer, checkpoints, step, policy)
        return source.model(decoder, step)

    damaged: dict[int, str] = {}
    for step in reversed(checkpoints.steps()):
        try:
            model = read(step)
            break
        except DamagedCheckpoint as error:
            damaged[step] = str(error)
        except Diverged as error:
            damaged[step] = f"The checkpoint of step {step} has diverged. {error}"
    else:
        raise UserError(f"{' '.join(damaged.values())} There is no other. Restore one, or set a new run.dir.")
    if len(set(hosts.gather(lambda: step))) > 1:
        raise UserError(f"The hosts cannot all read {folder.home}. Put run.dir on storage that they share.")
    for newer, cause in damaged.items() if hosts.is_first() else ():
        say(f"{cause} It was moved to {checkpoints.set_aside(newer, cause)}. Step {step} is used.")
    return model


def warn_of_unread_settings(overrides: Sequence[str]) -> None:
    keys = [override.partition("=")[0].strip() for override in overrides]
    unread = [key for key in keys if not _READ_BY_MODEL.match(key)]
    for text in as_warnings(dict.fromkeys(unread, "a loaded model does not read that")):
        warn(text)
