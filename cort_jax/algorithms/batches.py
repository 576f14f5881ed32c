"""Each step's rollouts: sampled for the step, ahead of it under a lag, or taken from those in flight."""

import functools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cort_jax.algorithms.model import Model
from cort_jax.background import Background
from cort_jax.data.writers import to_json
from cort_jax.engine.stream import power_of_two
from cort_jax.engine.trajectory import Trajectory
from cort_jax.errors import TrainingError
from cort_jax.rollouts import records
from cort_jax.rollouts.collector import OpenGroup
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.rollouts.exchange import Exchange, require_a_success
from cort_jax.rollouts.partial import PartialRollouts
from cort_jax.rollouts.rollout import Example, Rollout
from cort_jax.terminal import warn
from cort_jax.tools.outage import ToolOutage

_NOT_COMPARED = {"lag", "group_size", "votes", "failing_tools", "environment_seconds"}

Saved = dict[str, np.ndarray]


class Batches:
    """Samples a batch when its step asks or, under `rollout.lag`, during an earlier step's rewards.

    `prompts(step, round)` gives a batch's examples. `on_finished` hears of each group as it ends.

    Attributes:
        idle_seconds: How long rewards have run, since this was reset, with nothing being sampled.
    """

    def __init__(
        self,
        config: RolloutConfig,
        prompts: Callable[[int, int], list[Example]],
        on_finished: Callable[[int, Rollout], None],
        steps: int,
    ) -> None:
        self.idle_seconds = 0.0
        self._config = config
        self._prompts = prompts
        self._on_finished = on_finished
        self._steps = steps
        self._ahead: dict[int, list[Rollout]] = {}  # by step; each stays until that step is whole, for a save
        self._running: Background[float] | None = None

    def sample(self, model: Model, round_: int) -> list[Rollout]:
        """A group of responses to each prompt. Later rounds replace groups, and are never drawn ahead."""
        self._ahead.pop(model.step - 1, None)
        return (not round_ and self._ahead.get(model.step)) or self._draw(model, model.step, round_)

    @contextmanager
    def sampling_ahead(self, model: Model) -> Iterator[None]:
        """During the block, the present weights draw the batches that are due, on another thread."""
        due = [step for step in self._steps_ahead(model.step + 1) if step not in self._ahead]

        def draw() -> float:
            for step in due:
                self._ahead[step] = [replace(each, stale=True) for each in self._draw(model, step, 0)]
            return time.perf_counter()

        idle_since = time.perf_counter()
        if due:
            self._running = Background(draw, "cort-sampling")
        try:
            yield
            ended = time.perf_counter()
            self.idle_seconds += max(0, ended - (self.wait() or idle_since))
        finally:
            if self._running:
                self._running.abandon()
            self._running = None

    def wait(self) -> float | None:
        """Until the devices are free. Returns when sampling ended, if any was going on."""
        return self._running.result() if self._running else None

    def close(self) -> None:
        """Gives up the responses that no step will take."""

    def to_save(self, step: int) -> Saved:
        """The groups that were drawn ahead of that step, in order, since their weights will be gone."""
        groups = [
            (rollout, example)
            for later in self._steps_ahead(step)
            for rollout, example in zip(self._ahead.get(later, ()), self._prompts(later, 0), strict=False)
        ]
        if not groups or any(records.holds_environment(rollout.exchanges) for rollout, _ in groups):
            return {}
        return _packed(
            [records.rollout_record(rollout) | {"row": each.prompt.sampled} for rollout, each in groups]
        )

    def restore(self, model: Model, saved: Saved, drawn_with: RolloutConfig) -> None:
        """Takes up the saved batches, unless the present settings would have drawn others."""
        if drawn_with.partial:
            _warn_of_lost_groups(model.step)
        if not self._config.lag:
            return
        stored = _unpacked(saved) if saved and self._draws_as(drawn_with) else []
        size = self._config.prompts
        for step in self._steps_ahead(model.step):
            batch, stored = stored[:size], stored[size:]
            examples = self._prompts(step, 0)
            wanted = [[list(each.prompt.sampled), self._config.responses] for each in examples]
            if [[each.get("row", each["prompt"]), len(each["tokens"])] for each in batch] != wanted:
                warn(
                    f"The checkpoint has no batch for step {step + 1} that suits these settings, so the run "
                    "samples without the lag until it is ahead again."
                )
                break
            self._ahead[step] = list(map(records.stored_rollout, batch, examples))
        if self._would_stop_the_run(
            [each.exchanges or () for batch in self._ahead.values() for each in batch]
        ):
            self._ahead.clear()

    def _steps_ahead(self, first: int) -> range:
        return range(first, min(first + self._config.lag, self._steps))

    def _draws_as(self, earlier: RolloutConfig) -> bool:
        """Whether responses that were drawn under those settings are still wanted, and not too stale."""
        same = earlier.model_dump(exclude=_NOT_COMPARED) == self._config.model_dump(exclude=_NOT_COMPARED)
        return same and earlier.lag <= self._config.lag and earlier.responses == self._config.responses

    def _would_stop_the_run(self, groups: Sequence[Sequence[Exchange]]) -> bool:
        """Whether stored groups, in the order of their steps, hold an outage of the tools or of an agent.

        They would stop every resumed run, even once the outage is over.
        """
        size = self._config.prompts
        outage = ToolOutage()
        try:
            for first in range(0, len(groups), size):
                exchanges = [each for group in groups[first : first + size] for each in group]
                require_a_success(exchanges)
                if self._config.failing_tools == "stop":
                    outage.check_exchanges(exchanges)
        except TrainingError:
            warn("The stored responses met an outage of the tools or the agent, so they are drawn again.")
            return True
        return False

    def _draw(self, model: Model, step: int, round_: int) -> list[Rollout]:
        examples = self._prompts(step, round_)
        return model.sample(
            examples, n=self._config.responses, seed=(step, round_), on_finished=self._on_finished
        )


class PartialBatches(Batches):
    """Under `rollout.partial`: each step takes its batch from the groups that are in flight."""

    _in_flight: PartialRollouts | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._records: dict[int, Any] = {}  # by step, what was in flight when it began
        self._prompts = functools.lru_cache(maxsize=1)(self._prompts)  # its groups begin one by one

    def sample(self, model: Model, round_: int) -> list[Rollout]:
        if round_:
            return self._draw(model, model.step, round_)
        step = model.step
        in_flight = self._in_flight = self._in_flight or self._start(model)
        rollouts = in_flight.take(model.decoder, step)
        groups = [[number, records.group_record(group)] for number, group in in_flight.groups.items()]
        self._records.pop(step - 1, None)
        self._records[step + 1] = {"begun": in_flight.begun, "groups": groups}
        return [replace(each, stale=bool(each.staleness(step).any())) for each in rollouts]

    def close(self) -> None:
        if self._in_flight:
            self._in_flight.cancel()

    def to_save(self, step: int) -> Saved:
        return _packed(self._records[step]) if step in self._records else {}

    def restore(self, model: Model, saved: Saved, drawn_with: RolloutConfig) -> None:
        if not (saved and self._draws_as(drawn_with)):
            if drawn_with.partial:
                _warn_of_lost_groups(model.step)
            return
        stored = _unpacked(saved)
        in_flight = self._in_flight = self._start(model)
        in_flight.begun = stored["begun"]
        begun_again = 0
        for number, record in stored["groups"]:
            group = in_flight.groups[number] = self._begin(model, number)
            if record and record["prompt"] == list(group.example.prompt.sampled):
                records.restore_group(group, record)
            else:
                begun_again += 1
        if begun_again:
            warn(
                f"{begun_again:,} groups that were in flight start again, since they had an environment, "
                "which cannot be saved, or their rows have changed."
            )
        in_turn = sorted(in_flight.groups.values(), key=lambda group: not group.ended)
        if self._would_stop_the_run([[each.exchange for each in group.episodes] for group in in_turn]):
            in_flight.cancel()
            in_flight.groups = {number: self._begin(model, number) for number in in_flight.groups}

    def _steps_ahead(self, first: int) -> range:
        return range(0)

    def _start(self, model: Model) -> PartialRollouts:
        config = self._config
        return PartialRollouts(
            model.policy.collector,
            model.policy.sampling(config.temperature, config.max_new_tokens),
            lambda number: self._begin(model, number),
            begun=model.step * config.prompts,
            total=self._steps * config.prompts,
        )

    def _begin(self, model: Model, number: int) -> OpenGroup:
        """A group has the row and the random keys that it would have in a synchronous run."""
        step, index = divmod(number, self._config.prompts)
        seed = model.sampling_seed((step, 0))
        limit = self._config.max_new_tokens
        trajectories = [
            Trajectory.seeded((*seed, index, member), limit) for member in range(self._config.responses)
        ]
        return model.policy.collector.begin(self._prompts(step, 0)[index], trajectories, limit)


def _warn_of_lost_groups(step: int) -> None:
    warn(
        "The responses that were in flight do not suit the new `rollout` settings, or cannot be read. "
        f"The run goes on with the rows of step {step + 1}, so it may repeat or skip a few rows."
    )


def _packed(value: Any) -> Saved:
    text = json.dumps(value, default=to_json).encode()
    return {"json": np.frombuffer(text.ljust(power_of_two(len(text))), np.uint8)}  # few shapes to compile


def _unpacked(saved: Saved) -> Any:
    return json.loads(saved["json"].tobytes())
