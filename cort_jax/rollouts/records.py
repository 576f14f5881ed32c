"""Responses that were drawn ahead or are in flight, as the JSON that a checkpoint holds."""

import copy
from typing import Any

import numpy as np

from cort_jax.rollouts.collector import OpenGroup
from cort_jax.rollouts.exchange import Exchange
from cort_jax.rollouts.rollout import Branch, Example, Rollout

Record = dict[str, Any]

_ARRAYS = {"logp": np.float32, "entropy": np.float32, "loss_mask": bool, "drawn": bool, "versions": np.int32}
_PLAIN = ("texts", "tokens", "truncated", "temperature", "max_new_tokens")
# The order is part of the stored format, and older checkpoints have only the first four.
_OF_EXCHANGE = ("messages", "counts", "text", "outcomes", "reward", "failure", "turns", "longest_call")
_OF_TRAJECTORY = ("limit", "pending", "tokens", "logp", "entropy", "versions", "given", "stopped")


def holds_environment(exchanges: list[Exchange] | None) -> bool:
    """An environment's state cannot be saved."""
    return any(each.environment is not None for each in exchanges or ())


def rollout_record(rollout: Rollout) -> Record:
    record: Record = {name: getattr(rollout, name) for name in _PLAIN}
    record |= {name: [each.tolist() for each in getattr(rollout, name) or ()] for name in _ARRAYS}
    record["prompt"] = rollout.prompt_tokens
    record["exchanges"] = list(map(_exchange_record, rollout.exchanges or ()))
    record["branches"] = [[member, rollout_record(branch)] for member, branch in rollout.branches]
    return record


def stored_rollout(record: Record, example: Example) -> Rollout:
    fields = example.rollout_fields | {name: record[name] for name in _PLAIN}
    for name, kind in _ARRAYS.items():
        fields[name] = [np.array(each, kind) for each in record.get(name, ())] or None
    fields["prompt_tokens"] = tuple(record["prompt"])
    exchanges = [Exchange(example.row, None, *each) for each in record["exchanges"]]
    for exchange, last_turn in zip(exchanges, record["texts"], strict=False):
        exchange.text = exchange.text or last_turn  # early releases stored no more, and rewarded that
        exchange.turns = exchange.turns or sum(each["role"] == "assistant" for each in exchange.messages)
    branches = [Branch(member, stored_rollout(each, example)) for member, each in record.get("branches", ())]
    return Rollout(**fields, exchanges=exchanges or None, branches=branches, stale=True)


def group_record(group: OpenGroup) -> Record | None:
    """A copy, which later tokens do not change. None if the group has environments."""
    if holds_environment([each.exchange for each in group.episodes]):
        return None
    return {
        "prompt": group.example.prompt.sampled,
        "trajectories": [
            {name: copy.copy(getattr(each, name)) for name in _OF_TRAJECTORY} for each in group.trajectories
        ],
        "episodes": [
            [each.last_text, each.read_up_to, *copy.deepcopy(_exchange_record(each.exchange))]
            for each in group.episodes
        ],
    }


def restore_group(group: OpenGroup, record: Record) -> None:
    """Takes a group that has just begun to where `record` was."""
    for trajectory, fields in zip(group.trajectories, record["trajectories"], strict=True):
        vars(trajectory).update(copy.deepcopy(fields))
    for episode, (last_text, read_up_to, *fields) in zip(group.episodes, record["episodes"], strict=True):
        episode.last_text = last_text
        episode.read_up_to = read_up_to
        episode.exchange = Exchange(episode.exchange.row, None, *fields)


def _exchange_record(exchange: Exchange) -> list[Any]:
    return [getattr(exchange, name) for name in _OF_EXCHANGE]
