"""Gathers a run's tools, environment or agent, from its config and from Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cort_jax.errors import UserError
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.tools.toolbox import Factory, Tool, Toolbox
from cort_jax.user_code import load_function, load_object


class GivenCode(NamedTuple):
    """The arguments of `train` and `evaluate` that a roll-out calls."""

    tools: Sequence[Tool] = ()
    environment_factory: Factory | Mapping[str, Factory] | None = None
    agent: Callable[..., Any] | None = None


NO_CODE = GivenCode()


def open_toolbox(config: RolloutConfig, given: GivenCode = NO_CODE) -> Toolbox | None:
    """None if there is nothing to call."""
    tools, factory, agent = given
    if factory and config.environment:
        raise UserError("rollout.environment and `environment_factory` are both given. Keep one.")
    if agent and config.agent:
        raise UserError("rollout.agent and `agent` are both given. Keep one.")
    tools = [*(load_function(name, "Tool") for name in config.tools), *tools]
    factory = load_object(config.environment, "Environment") if config.environment else factory
    agent = load_function(config.agent, "Agent") if config.agent else agent
    if not (tools or factory or agent):
        return None
    if config.stop or config.min_new_tokens:
        raise UserError(
            "With tools, an environment or an agent, only the model ends a turn. "
            "Leave out rollout.stop and min_new_tokens."
        )
    if agent and (tools or factory):
        raise UserError("An agent runs its own tools. Leave out the run's tools and its environment.")
    if agent and config.partial:
        raise UserError("An agent's calls cannot wait for the next weights. Set rollout.partial=false.")
    return Toolbox(tools, factory, config.tool_seconds, config.environment_seconds, agent)
