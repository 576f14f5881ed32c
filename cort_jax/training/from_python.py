"""What `train` takes beside its config: rows and functions, which a run's folder cannot store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

import optax

from cort_jax.algorithms.own_optimizer import as_transformation
from cort_jax.config import Config
from cort_jax.errors import UserError
from cort_jax.terminal import warn
from cort_jax.user_code import function_name


@dataclass
class FromPython:
    rows: Iterable[Mapping[str, Any]] | None = None
    eval_rows: Iterable[Mapping[str, Any]] | None = None
    reward_functions: Sequence[Callable[..., Any]] = ()
    credit: Callable[..., Any] | None = None
    optimizer: optax.GradientTransformation | None = None
    callbacks: Sequence[Callable[..., Any]] = ()
    tools: Sequence[Callable[..., Any]] = ()
    environment_factory: Any = None
    agent: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.reward_functions, self.callbacks = _listed(self.reward_functions), _listed(self.callbacks)
        self.tools = _listed(self.tools)
        if self.optimizer is not None:
            self.optimizer = as_transformation(self.optimizer)
        for argument, given in (
            ("credit", [self.credit] if self.credit else []),
            ("callbacks", self.callbacks),
        ):
            for wrong in filterfalse(callable, given):
                raise UserError(f"`{argument}` takes functions, not {wrong!r:.60}. Names go in the config.")

    def applied_to(self, config: Config) -> Config:
        """The config, without the settings that these replace."""
        if config.objective != "rl" and (self.reward_functions or self.credit):
            what = "reward functions" if self.reward_functions else "credit functions"
            raise UserError(f"objective={config.objective} calls no {what}. Leave them out.")
        if self.rows is not None:
            config = config.changed("data", train=None)
        if self.eval_rows is not None:
            config = config.changed("data", eval=None)
        if self.reward_functions and "kind" not in config.reward.model_fields_set:
            config = config.changed("reward", kind="function")
        if self.credit:
            name, replaced = function_name(self.credit), config.credit.function or config.credit.kind
            if replaced not in ("auto", "uniform", "function"):
                warn(
                    f"The credit function '{name}' replaces the config's '{replaced}'. "
                    "To build on a rule, name it in credit.base."
                )
            config = config.changed("credit", kind="function", function=None)
        return config

    def names(self) -> dict[str, list[str]]:
        """What the run's folder notes of them, so that a resumed run can tell what it lacks."""
        functions = {
            "reward_functions": self.reward_functions,
            "credit": _listed(self.credit),
            "callbacks": self.callbacks,
            "tools": self.tools,
            "environment_factory": [self.environment_factory] if self.environment_factory else [],
            "agent": [self.agent] if self.agent else [],
        }
        names = {argument: list(map(function_name, given)) for argument, given in functions.items()}
        return names | {"eval_rows": [] if self.eval_rows is None else ["held-out rows"]}


def _listed(given: Any) -> list[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given] if given else []
