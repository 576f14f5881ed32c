"""Evaluates a run on its held-out sets, so that its figures before and after are under one reward."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cort_jax.algorithms.model import Model
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.runs import hosts
from cort_jax.runs.logs import Logs, set_records, starting_records
from cort_jax.runs.records import Evaluation
from cort_jax.training.setup import Setup

_MEASURING = re.compile(r"reward\.|loss\.beta|eval\.(?!every)")
_LOSS_TOLERANCE = 0.02  # the starting weights are loaded in the engine's type, which may be bfloat16


class HeldOutSets:
    """A resumed run may have another reward, by its config or by its code, which no run stores.

    So its first evaluation also measures the starting model again, and compares that with what was logged.
    """

    def __init__(self, setup: Setup, model: Model, logs: Logs, folder: Path) -> None:
        self._setup, self._model, self._logs, self._folder = setup, model, logs, folder
        self._start_is_checked = not model.step

    def evaluate(self) -> dict[str, Evaluation]:
        return self._evaluate(self._model.decoder)

    def new_start(self) -> dict[str, Evaluation] | None:
        """The starting model's results, if the logged ones no longer hold. Empty if it cannot be loaded."""
        if self._start_is_checked:
            return None
        self._start_is_checked = True
        progress = self._setup.progress
        progress.doing("evaluating the starting model, since the run was resumed")
        try:
            start = self._model.starting_weights()
        except UserError as error:
            progress.warn([f"There are no figures from before training to compare with. {error}"])
            return {}
        with self._as_at_the_start():
            results = self._evaluate(start, is_start=True)
        if hosts.gather(lambda: self._is_as_logged(results))[0]:
            return None
        progress.say(
            "The run is measured in another way than before it was resumed, so its earlier evaluations are "
            "not compared with later ones."
        )
        progress.evaluation(0, results)
        return results

    def _evaluate(self, decoder: Decoder, *, is_start: bool = False) -> dict[str, Evaluation]:
        report = self._setup.progress.doing
        load_start = (lambda: decoder) if is_start else self._model.starting_weights
        results = {}
        for name, evaluator in self._setup.evaluators.items():
            results[name] = evaluator(decoder, report, load_start)
            if places := self._setup.trained_on.get(name):
                results[name] = results[name].with_trained_rows(places)
        return results

    @contextmanager
    def _as_at_the_start(self) -> Iterator[None]:
        """A reward function may read the step from its `trainer_state`."""
        state = self._setup.rewards.state
        now = state.global_step, state.epoch
        state.global_step = state.epoch = 0
        yield
        state.global_step, state.epoch = now

    def _is_as_logged(self, results: Mapping[str, Evaluation]) -> bool:
        last = max((line["step"] for line in self._logs.evaluations()), default=0)
        if any(map(_MEASURING.match, self._logs.changes_since(last))):
            return False
        return measured_alike(starting_records(self._folder), set_records(results))


def measured_alike(old: Sequence[dict[str, Any]], new: Sequence[dict[str, Any]]) -> bool:
    """Whether two evaluations of one model have the same rows, and give equal responses equal rewards.

    Some responses may differ, since another machine rounds in another way.
    """
    rows = [
        [(each.get("set"), each["rendered_prompt"], set(each["metrics"])) for each in own]
        for own in (old, new)
    ]
    if rows[0] != rows[1]:
        return False
    equal = [(a, b) for a, b in zip(old, new, strict=True) if a.get("responses") == b.get("responses")]
    return 2 * len(equal) >= len(old) and all(_rewarded_alike(*pair) for pair in equal)


def _rewarded_alike(old: dict[str, Any], new: dict[str, Any]) -> bool:
    before, after = old["metrics"]["reward"], new["metrics"]["reward"]
    if before is None or after is None:
        return before is after
    tolerance = 1e-6 if "responses" in old else _LOSS_TOLERANCE
    return math.isclose(before, after, rel_tol=tolerance, abs_tol=tolerance)
