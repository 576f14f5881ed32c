"""Our rewards as functions with TRL's signature, for use in another trainer."""

import itertools
import math
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from pydantic import Field

from cort_jax.data.layout import FIELDS, check_fields, find_fields
from cort_jax.data.records import parse_records
from cort_jax.data.rows import Row
from cort_jax.errors import UserError, suggest
from cort_jax.rewards.base import Group, Response, Scores
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import COMPOSITION, RewardConfig
from cort_jax.rewards.unused_settings import as_warnings, changed_keys, unused_reward_settings
from cort_jax.section import parse_section
from cort_jax.terminal import warn

# The row fields that each kind reads. It needs a column for one of the first two.
_FIELDS_READ: dict[str, tuple[str, ...]] = {
    "rubric": ("rubric", "instruction_id_list", "kwargs", "base_prompt"),
    **dict.fromkeys(("outcome", "process", "hybrid"), ("answer",)),
    **dict.fromkeys(("majority", "consensus"), ()),
}
_LOST_IN_CONSENSUS = (
    "In another trainer, consensus lacks two parts of CoRE. It gets no log-probabilities, so all completions "
    "count as equally confident. Its gate and std floor act on advantages, which that trainer computes, so "
    "the gate is only logged."
)


class _Settings(RewardConfig):
    columns: dict[str, str | None] = Field(default_factory=dict)
    group_size: int | None = Field(default=None, ge=2)


def reward_function(kind: str, **settings: Any) -> Callable[..., list[float | None]]:
    """One of our rewards as a function for another trainer, such as TRL's `GRPOTrainer`.

    Args:
        kind: `rubric`, `outcome`, `process`, `hybrid`, `majority` or `consensus`.
        **settings: Keys of the config's `reward` section, such as `aggregate="aon"`, and two more.
            `columns` maps our field names to the data set's own, as in `{"answer": "solution"}`.
            `group_size`, for the two kinds that vote, is the trainer's number of completions of a prompt.

    Returns:
        A function of `prompts`, `completions` and the data set's columns, each a list with one entry for
        each completion. It returns their rewards, with None for one that is unscorable. It can be pickled,
        and its `__name__` is the kind followed by `_reward`.
    """
    kinds = list(_FIELDS_READ)
    if kind not in kinds:
        raise UserError(f"reward_function: there is no kind {kind!r:.60}. {suggest(str(kind), kinds)}")
    for key in settings.keys() & set(COMPOSITION):
        raise UserError(
            f"reward_function: `{key}` is for sums of rewards. Make one function of each kind, and have the "
            "trainer add them up."
        )
    config = parse_section(_Settings, {"kind": kind, **settings}, where="reward_function")
    check_fields(config.columns)
    function = RewardFunction(config)
    for warning in as_warnings(_unused_settings(config)):
        warn(f"reward_function: {warning}")
    if kind == "consensus":
        warn(_LOST_IN_CONSENSUS)
    return function


def _unused_settings(config: _Settings) -> dict[str, str]:
    reasons = {key.removeprefix("reward."): why for key, why in unused_reward_settings(config).items()}
    for key in changed_keys(config):
        if key in ("std_floor", "confidence_temperature"):
            reasons.setdefault(key, "only our own trainer can apply that")
        elif key == "group_size" and not config.votes:
            reasons[key] = f"the {config.kind} reward scores each completion by itself"
    for field in config.columns:
        if field not in _FIELDS_READ[config.kind]:
            reasons[f"columns.{field}"] = f"the {config.kind} reward takes no such column"
    return reasons


class RewardFunction:
    """What `reward_function` returns. It gives each kind of warning once."""

    def __init__(self, config: _Settings) -> None:
        self.__name__, self._config = f"{config.kind}_reward", config
        self._reward = Rewards().build(config)
        self._checkers, self._warned = config.own_checkers(), set[str]()
        # Other fields are switched off, since a data set's `response`, say, is not what is being scored.
        read = _FIELDS_READ[config.kind]
        self._columns: dict[str, str | None] = {field: None for field in FIELDS if field not in read}
        self._columns |= {field: name for field, name in config.columns.items() if field in read}
        if config.judge:
            self._columns["prompt"] = "prompt"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens its own judge, whose connections cannot be pickled."""
        return type(self), (self._config,), {"__name__": self.__name__}

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        completion_ids: Sequence[Sequence[int]] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        if len(prompts) != len(completions):
            raise UserError(
                f"{self.__name__} got {len(prompts):,} prompts and {len(completions):,} completions. "
                "Repeat each prompt once for each of its completions."
            )
        if not len(prompts):
            return []
        places = [f"{self.__name__}, the row with the prompt {_excerpt(prompt)}" for prompt in prompts]
        cut_off = _cut_off(() if completion_ids is None else completion_ids)
        responses = [
            Response(_final_text(completion, place), truncated=index in cut_off)
            for index, (completion, place) in enumerate(zip(completions, places, strict=True))
        ]
        if self._config.votes:
            scores = self._vote(prompts, places, responses)
            if self._config.kind == "consensus" and callable(log_metric := columns.get("log_metric")):
                log_metric(f"rewards/{self.__name__}/gate", float(np.mean([each.gate for each in scores])))
            rewards = [reward for each in scores for reward in each.rewards.tolist()]
        else:
            rewards = self._score_each(self._rows(prompts, places, columns), responses)
        return [None if math.isnan(reward) else reward for reward in rewards]

    def _rows(self, prompts: Sequence[Any], places: Sequence[str], given: Mapping[str, Any]) -> list[Row]:
        """One for each completion. Arguments that are no lists, such as `trainer_state`, are no columns."""
        columns = {
            name: values
            for name, values in {**given, "prompt": prompts}.items()
            if isinstance(values, list | tuple | np.ndarray) and len(values) == len(prompts)
        }
        records = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        needed = _FIELDS_READ[self._config.kind][:2]
        if not self._config.global_rubric and not any(
            find_fields(record, self._columns).keys() & set(needed) for record in records
        ):
            raise UserError(
                f"{self.__name__} needs `{self._columns.get(needed[0]) or needed[0]}` for each completion, "
                f"but the columns that have one entry for each are {', '.join(columns):.200}. Name the one "
                f"that holds it: reward_function('{self._config.kind}', columns={{'{needed[0]}': NAME}})."
            )
        return parse_records(zip(places, records, strict=True), self.__name__, self._columns, self._checkers)

    def _score_each(self, rows: Sequence[Row], responses: Sequence[Response]) -> list[float]:
        """A row whose cell is empty gets NaN, so that a mixed data set can have a function for each task."""
        scored = [  # `check_row` refuses an answer that is a list or an object
            index
            for index, row in enumerate(rows)
            if self._reward.applies_to(row) or isinstance(row.targets.get("answer"), list | dict)
        ]
        for index in scored:
            self._reward.check_row(rows[index])
        # A row's completions are scored together: only then can a checker's failure be laid to one of them.
        runs = [list(run) for _, run in itertools.groupby(scored, lambda index: _task(rows[index]))]
        groups = [Group(rows[run[0]], [responses[index] for index in run]) for run in runs]
        rewards = [math.nan] * len(rows)
        for run, scores in zip(runs, self._score(groups), strict=True):
            for member, index in enumerate(run):
                rewards[index] = float(scores.rewards[member])
                if math.isnan(rewards[index]):
                    reason = _why_unscorable(scores, member)
                    self._warn_once(
                        "unscorable", f"{rows[index].place}: {reason}. Such completions get None."
                    )
        if skipped := [rows[index] for index in sorted(set(range(len(rows))) - set(scored))]:
            field = _FIELDS_READ[self._config.kind][0]
            self._warn_once("empty", f"{skipped[0].place}: `{field}` is empty. Such rows get None.")
        return rewards

    def _vote(
        self, prompts: Sequence[Any], places: Sequence[str], responses: Sequence[Response]
    ) -> list[Scores]:
        """TRL marks no groups: one is a run of equal prompts, cut to `group_size` if that is given."""
        size, groups = self._config.group_size, []
        for _, run in itertools.groupby(range(len(prompts)), lambda index: prompts[index]):
            start, *others = run
            together = responses[start : start + 1 + len(others)]
            step = size or len(together)
            groups += [
                Group(Row(places[start]), together[i : i + step]) for i in range(0, len(together), step)
            ]
        self._warn_of_broken_groups({len(group.responses) for group in groups})
        return self._score(groups)

    def _warn_of_broken_groups(self, sizes: set[int]) -> None:
        size = self._config.group_size
        if size and sizes != {size}:
            self._warn_once(
                "groups",
                f"{self.__name__} got {min(sizes):,} of a group's {size:,} completions, and they vote alone. "
                "Each process needs whole groups: in TRL, make per_device_train_batch_size × "
                "steps_per_generation a multiple of num_generations, and group_size equal to that.",
            )
        elif not size and (len(sizes) > 1 or sizes == {1} or os.environ.get("WORLD_SIZE", "1") != "1"):
            self._warn_once(
                "groups",
                f"{self.__name__} lets neighbouring completions of one prompt vote together, and got groups "
                f"of {' and '.join(map(str, sorted(sizes)))}. Groups with the same prompt may have merged, "
                "or one may be split over processes. Give reward_function group_size=num_generations.",
            )

    def _score(self, groups: Sequence[Group]) -> list[Scores]:
        # On a GPU, JAX would reserve most of the memory that the other trainer needs.
        with jax.default_device(None if self._config.judge else jax.local_devices(backend="cpu")[0]):
            scores = self._reward(groups)
        self._reward.require_verdicts(groups, scores)
        return scores

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(text)


def _excerpt(prompt: Any) -> str:
    """A trainer shuffles its rows, so their text names them better than their place in a batch."""
    if isinstance(prompt, list) and prompt and isinstance(prompt[-1], Mapping):
        prompt = prompt[-1].get("content")
    return repr(str(prompt)[:60])


def _final_text(completion: Any, place: str) -> str:
    """Plain text as it is; of a list of messages, the last one that the model wrote."""
    if isinstance(completion, str):
        return completion
    if isinstance(completion, list) and all(isinstance(turn, Mapping) for turn in completion):
        written = [turn.get("content") or "" for turn in completion if turn.get("role") == "assistant"]
        if written and isinstance(written[-1], str):
            return written[-1]
    raise UserError(
        f"{place}: a completion must be text, or messages such as "
        f"[{{'role': 'assistant', 'content': '...'}}], not {completion!r:.60}."
    )


def _cut_off(completion_ids: Sequence[Sequence[int]]) -> set[int]:
    """TRL gives no flag, but keeps the stop token: the longest were cut off if they lack the others' one."""
    longest = max(map(len, completion_ids), default=0)
    endings = [int(ids[-1]) for ids in completion_ids if 0 < len(ids) < longest]
    if len(endings) < 2 or len(set(endings)) > 1:
        return set()
    return {
        index for index, ids in enumerate(completion_ids) if len(ids) == longest and ids[-1] != endings[0]
    }


def _task(row: Row) -> bytes:
    """All that a reward reads of a row. It is pickled, since a checker's arguments may be arrays."""
    return pickle.dumps(
        (row.place, row.prompt, row.base_prompt, row.rubric, row.answer, row.has_instruction_ids)
    )


def _why_unscorable(scores: Scores, member: int) -> str:
    if "judge_failure" in scores.details and (failure := scores.details["judge_failure"][member]):
        return f"the judge gave no verdict ({failure})"
    if scores.metrics.get("no_gold_steps") == [1]:
        return "`answer` has no step such as `3 + 4 = 7`, which a process reward needs"
    return "a checker failed on a completion"
