"""Each step's rollouts. Under `rollout.lag`, they are sampled while the step before is being rewarded."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cort_jax.algorithms.config import RolloutConfig
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.policy import Example
from cort_jax.algorithms.rollouts import Rollout
from cort_jax.background import Background
from cort_jax.data.writers import to_json
from cort_jax.engine.stream import power_of_two
from cort_jax.terminal import warn
from cort_jax.tools.episode import Exchange

_ARRAYS = {"logp": np.float32, "entropy": np.float32, "loss_mask": bool, "drawn": bool}
_PLAIN = ("texts", "tokens", "truncated", "temperature", "max_new_tokens")
_SAME_DRAW = {"lag", "group_size", "votes"}  # the count of responses is compared apart


class Batches:
    """`prompts(step, round)` gives a batch's examples. `on_finished` hears of each group as it ends.

    Attributes:
        idle_seconds: How long rewards have run, since this was reset, with nothing being sampled.
    """

    def __init__(
        self,
        prompts: Callable[[int, int], list[Example]],
        on_finished: Callable[[int, Rollout], None],
        steps: int,
    ) -> None:
        self._prompts, self._on_finished, self.idle_seconds = prompts, on_finished, 0.0
        self._steps = steps
        self._ahead: dict[int, list[Rollout]] = {}  # by step; each stays until that step is whole, for a save
        self._running: Background[float] | None = None

    def sample(self, model: Model, round_: int) -> list[Rollout]:
        """A group of responses to each prompt. Later rounds replace groups, and are never drawn ahead."""
        self._ahead.pop(model.step - 1, None)
        return (not round_ and self._ahead.get(model.step)) or self._draw(model, model.step, round_)

    @contextmanager
    def sampling_ahead(self, model: Model) -> Iterator[None]:
        """Under a lag, the present weights draw the next step's batch on another thread during the block."""

        def draw(step: int = model.step + 1) -> float:
            self._ahead[step] = [replace(each, stale=True) for each in self._draw(model, step, 0)]
            return time.perf_counter()

        idle_since = time.perf_counter()
        if model.config.rollout.lag and model.step + 1 < self._steps and model.step + 1 not in self._ahead:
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

    def to_save(self, step: int) -> dict[str, np.ndarray]:
        """That step's batch, since the weights that drew it will be gone. Environments cannot be saved."""
        rollouts = self._ahead.get(step, [])
        exchanges = [exchange for each in rollouts for exchange in each.exchanges or ()]
        if not rollouts or any(each.environment is not None for each in exchanges):
            return {}
        text = json.dumps(list(map(_record, rollouts)), default=to_json).encode()
        return {"json": np.frombuffer(text.ljust(power_of_two(len(text))), np.uint8)}  # few shapes to compile

    def restore(self, model: Model, saved: dict[str, np.ndarray], drawn_with: RolloutConfig) -> None:
        """Takes up the saved batch, unless the present settings would have drawn another."""
        records = json.loads(saved["json"].tobytes()) if saved else []
        config = model.config.rollout
        examples = self._prompts(model.step, 0)
        wanted = [[list(each.prompt.sampled), config.votes or config.group_size] for each in examples]
        same = [[each["prompt"], len(each["tokens"])] for each in records] == wanted
        if same and drawn_with.model_dump(exclude=_SAME_DRAW) == config.model_dump(exclude=_SAME_DRAW):
            self._ahead[model.step] = list(map(_rollout, records, examples))
        else:
            warn(
                f"The checkpoint has no batch for step {model.step + 1} that suits these settings, so that "
                "one batch is sampled without the lag."
            )

    def _draw(self, model: Model, step: int, round_: int) -> list[Rollout]:
        count = model.config.rollout.votes or model.config.rollout.group_size
        return model.sample(
            self._prompts(step, round_), n=count, seed=(step, round_), on_finished=self._on_finished
        )


def _record(rollout: Rollout) -> dict[str, Any]:
    arrays = {name: [each.tolist() for each in getattr(rollout, name) or ()] for name in _ARRAYS}
    exchanges = [[each.messages, each.counts, each.text, each.outcomes] for each in rollout.exchanges or ()]
    plain = {name: getattr(rollout, name) for name in _PLAIN}
    return plain | arrays | {"prompt": rollout.prompt_tokens, "exchanges": exchanges}


def _rollout(record: dict[str, Any], example: Example) -> Rollout:
    fields: dict[str, Any] = {name: record[name] for name in _PLAIN}
    fields |= {
        name: [np.array(each, kind) for each in record[name]] or None for name, kind in _ARRAYS.items()
    }
    exchanges = [Exchange(example.row, None, *each) for each in record["exchanges"]]
    for exchange, last_turn in zip(exchanges, record["texts"], strict=False):
        exchange.text = exchange.text or last_turn  # early releases stored no more, and rewarded that
    return Rollout(**fields, **example.rollout_fields, exchanges=exchanges or None, stale=True)
