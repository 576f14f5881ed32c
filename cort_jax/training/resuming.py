"""What a run takes from its folder before it reads any row: its settings, and what it needs from Python."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from cort_jax.config import Config
from cort_jax.errors import UserError
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.stored_settings import with_stored_settings
from cort_jax.terminal import warn
from cort_jax.training.data_order import row_offset
from cort_jax.training.from_python import FromPython

# The arguments of `train` that change what is learned: the key that can name the same code, and what it is.
_CODE = {
    "reward_functions": ("reward.functions", "the reward functions"),
    "credit": ("credit.function", "the credit function"),
    "tools": ("rollout.tools", "the tools"),
    "environment_factory": ("rollout.environment", "the environment"),
    "agent": ("rollout.agent", "the agent"),
}


def resumed(config: Config, given: FromPython, folder: RunFolder, say: Callable[[str], None]) -> Config:
    """The config, with what it leaves unset taken from the run in `folder`, if that has a checkpoint."""
    steps = folder.checkpoints.steps() if folder.is_run() else []
    if not steps:
        return config
    stored, before, now = folder.config(), folder.from_python(), given.names()
    replaced = [key for argument, (key, _) in _CODE.items() if now[argument] and not before.get(argument)]
    config, kept = with_stored_settings(config, stored, str(folder.home), replaced)
    _require_same_code(folder, stored, config, now)
    # Code from Python implies these kinds, so they are no news.
    if kept := {
        key: value for key, value in kept.items() if not (key.endswith(".kind") and value == "function")
    }:
        say(f"The run keeps its stored settings, in place of the defaults: {describe_kept(kept)}.")
    if config.run.epochs is None:
        return config
    # Earlier steps may have taken more rows each, or fewer.
    left = config.run.epochs * folder.manifest()["rows"] - row_offset(folder.stretches(config, steps[-1]))
    return config.changed(
        "run", steps=max(1, math.ceil(round(left / config.rollout.prompts, 6))), epochs=None
    )


def describe_kept(kept: Mapping[str, Any]) -> str:
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in kept.items()}
    return ", ".join(f"{key}={text}" for key, text in texts.items())


def _require_same_code(folder: RunFolder, stored: Config, config: Config, now: dict[str, list[str]]) -> None:
    """A run stores no code, so it cannot call the functions that it was given last time."""
    for argument, names in folder.from_python().items():
        given = now.get(argument, [])
        key, what = _CODE.get(argument, ("", ""))
        had = ", ".join(names)
        if key and names and len(given) + _count(config, key) < len(names) + _count(stored, key):
            raise UserError(
                f"{folder.home} was trained with {what} '{had}' from Python, which a run does not "
                f"store. Pass `{argument}` again, or name the same code in {key}. To train without it, "
                "export the run and train that model in a new run.dir."
            )
        is_named = "from_python" in folder.manifest()
        if names and (len(given) != len(names) or (is_named and given != names)):
            has = ", ".join(given) or "none"
            warn(f"{folder.home} was given {argument} ({had}), but now has {has} from Python.")


def _count(config: Config, key: str) -> int:
    """How many functions the key names."""
    section, name = key.split(".")
    value = getattr(getattr(config, section), name)
    return len(value) if isinstance(value, tuple) else int(value is not None)
