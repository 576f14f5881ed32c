"""Settings of a run that were changed from their defaults, but that cannot affect it."""

import re
from collections.abc import Collection

from cort_jax.algorithms.credit import RULES
from cort_jax.config import Config
from cort_jax.rewards.unused_settings import as_warnings, changed_keys, unused_reward_settings
from cort_jax.runs.stored_settings import keys_at_first_defaults

_ONE_UPDATE = (
    "with one update a step the policy ratio is always 1, so nothing is clipped and gspo equals grpo. "
    "Raise optim.mini_batches or optim.epochs"
)
_BY_CRITERION = (
    "under reward.standardize, each criterion has its own advantage, and their total is only logged"
)
_SAMPLING = ("min_new_tokens", "temperature", "top_p", "top_k", "stop", "include_stop")
_ADAM = ("b1", "b2", "eps")
_FOR_TRAINING = re.compile(
    r"optim\.|credit\.|loss\.(?!beta)|run\.(?!seed|steps)|eval\.every|reward\.(standardize|std_floor)"
)


def unused_settings(
    config: Config,
    held_out: Collection[str],
    *,
    own_optimizer: bool = False,
    tools: bool = False,
    chosen: Collection[str] = (),
) -> list[str]:
    """Warnings that name the keys and say why.

    `held_out` names the run's held-out sets, and `chosen` the keys that the default recipe set.
    """
    loss, credit, sets = config.loss, config.credit, config.data.eval_sets
    reasons: dict[str, str] = {}

    def flag(section: str, keys: Collection[str] | None, reason: str) -> None:
        """Flags those of `keys` that were changed; None stands for the whole section."""
        changed = changed_keys(getattr(config, section))
        reasons.update({f"{section}.{key}": reason for key in changed if keys is None or key in keys})

    rewarded = [
        name for name in held_out if config.objective == "rl" or getattr(sets.get(name), "reward", None)
    ]
    if config.objective == "rl" or rewarded:
        reasons |= unused_reward_settings(config.reward, [config.for_eval_set(n).reward for n in rewarded])
        if config.eval.error_kinds or any(config.for_eval_set(n).eval.error_kinds for n in rewarded):
            reasons.pop("reward.judge", None)
    else:
        unsampled = f"objective={config.objective} samples and rewards nothing"
        flag("reward", None, unsampled)
        flag("rollout", _SAMPLING, unsampled)
        flag("eval", ("samples", "temperature", "max_new_tokens", "error_kinds"), unsampled)
    if config.objective != "rl":
        flag("rollout", ("group_size", "votes"), f"objective={config.objective} samples no groups")
    if config.objective != "rl" and not rewarded:
        flag("parallel", ("tensor",), f"that is for sampling, and objective={config.objective} has none")
    if config.objective == "sft":
        flag("loss", ("beta",), "that is for objective=dpo")

    used = {key for kind in {credit.kind, credit.built_in} & RULES.keys() for key in RULES[kind].model_fields}
    for kind, rule in RULES.items():
        others = rule.model_fields.keys() - used
        flag("credit", others, f"that is for credit.kind={kind}")
    if config.reward.standardize and config.reward.kind == "rubric":
        flag("reward", ("aggregate", "clip"), _BY_CRITERION)
    if credit.built_in in RULES:
        chosen_rule = credit.rule(credit.built_in)
        if chosen_rule.why_idle:
            reasons[f"credit.kind={credit.built_in}"] = chosen_rule.why_idle
        for dotted, reason in chosen_rule.ignores.items():
            section, key = dotted.split(".")
            flag(section, [key], reason)
    for name in rewarded:
        if config.for_eval_set(name).reward.kind == "none":
            reasons[f"data.eval.{name}".rstrip(".")] = (
                "with no reward, every held-out response scores 0. Give the set a `reward` of its own"
            )
    if loss.function or config.optim.mini_batches * config.optim.epochs + config.rollout.lag == 1:
        unclipped = "loss.function replaces the clipped loss" if loss.function else _ONE_UPDATE
        flag("loss", ("clip_low", "clip_high"), unclipped)
        if loss.kind == "gspo":
            reasons["loss.kind=gspo"] = unclipped
    if not (config.reward.standardize or loss.preset.normalize):
        flag("loss", ("advantage_eps",), "advantages are not divided by their std")
        flag("reward", ("std_floor",), "advantages are not divided by their std")
    if own_optimizer:
        replaced = ("kind", "lr", "schedule", "warmup_steps", "weight_decay", *_ADAM)
        flag("optim", replaced, "the `optimizer` from Python has its own settings")
    elif config.optim.kind == "adafactor":
        flag("optim", _ADAM, "that is for Adam, and optim.kind is adafactor")
    elif config.optim.kind == "muon" and config.lora.rank:
        flag("optim", _ADAM, "that is for Adam, and Muon takes all of an adapter's matrices")
    if not tools:
        for_tools = "max_turns", "tool_seconds", "environment_seconds", "failing_tools", "tool_characters"
        flag("rollout", ("agent_calls",), "there is no agent")
        flag("rollout", for_tools, "there are no tools")
    if not config.rollout.lag:
        flag("loss", ("stale_cap",), "without rollout.lag, no token is stale")
    if not held_out:
        flag("eval", None, "there are no held-out rows. Set data.eval")
    if config.parallel.processes == 1:
        flag("parallel", ("coordinator",), "parallel.processes is 1")
    unchosen = {*chosen, *keys_at_first_defaults(config)}  # a run from an earlier release has the latter
    return list(as_warnings({key: reason for key, reason in reasons.items() if key not in unchosen}))


def unused_in_evaluation(config: Config, typed: Collection[str]) -> list[str]:
    """The same for `cort eval`, of the keys in `typed` alone: a run's other keys served its training."""
    reasons = dict.fromkeys(filter(_FOR_TRAINING.match, sorted(typed)), "that is for training")
    reasons |= dict.fromkeys(
        ("rollout.prompts", "rollout.group_size", "rollout.votes"),
        "an evaluation takes eval.limit rows, with eval.samples responses to each",
    )
    temperature = config.eval.temperature
    if temperature == 0 or (temperature is None and config.eval.samples == 1):
        reasons |= dict.fromkeys(
            ("rollout.temperature", "rollout.top_p", "rollout.top_k"),
            "this evaluation is greedy. To sample, set eval.temperature above 0",
        )
    reasons |= unused_reward_settings(config.reward)
    if config.eval.error_kinds:
        reasons.pop("reward.judge", None)
    given = {".".join(key.split(".")[:depth]) for key in typed for depth in (2, 3)}
    return list(as_warnings({key: reason for key, reason in reasons.items() if key in given}))
