"""The `outcome`, `process` and `hybrid` rewards (arXiv 2607.02869)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cort_jax.data.records import missing_field
from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.kernels.process import process_reward
from cort_jax.rewards.base import Group, Reward, Scores, padded_size
from cort_jax.rewards.grading import answer_metrics, final_answers
from cort_jax.verifiers.answers import gold_answer
from cort_jax.verifiers.equivalence import can_be_checked, compare_answers
from cort_jax.verifiers.steps import find_steps, value_codes
from cort_jax.verifiers.symbolic import Verdict
from cort_jax.verifiers.thinking import visible_text


@dataclass(frozen=True)
class SupervisedReward(Reward):
    """`process_weight · process + (1 − process_weight) · outcome`.

    A response on which the checker fails earns 0, like the worst of the wrong ones. A response is unscorable
    only through its gold, in a term that has weight: one that the checker cannot read, or that has no step.
    """

    process_weight: float = 0.0
    strict: bool = True
    is_math = True
    reads_gold = True

    def applies_to(self, row: Row) -> bool:
        return row.answer is not None

    def check_row(self, row: Row) -> None:
        if row.answer is None and isinstance(row.targets.get("answer"), list | dict):
            raise UserError(
                f"{row.place}: the answer is a list or an object. Map `answer` to one value in it, with "
                "a dotted path such as answer.0."
            )
        if row.answer is None:
            raise missing_field(row, "answer")
        if gold_answer(row.answer) is None:
            raise UserError(f"{row.place}: nothing follows `####` in `answer`. Put the final answer there.")

    def check_trainable(self, rows: Sequence[Row]) -> None:
        if self.process_weight and not any(find_steps(row.answer or "", gold=True) for row in rows):
            raise UserError(
                f"{rows[0].place}: neither this `answer` nor any other has a step such as `3 + 4 = 7`, so a "
                "process reward could score nothing. Give worked solutions, or use reward.kind=outcome."
            )

    def full_marks(self, row: Row) -> float:
        return 1.0

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        return [self._score(group) for group in groups]

    def _score(self, group: Group) -> Scores:
        gold = gold_answer(group.row.answer or "")
        assert gold is not None, "check_row refuses such rows"
        answers = final_answers(group)
        verdicts = [compare_answers(gold, answer) for answer in answers]
        correct = [verdict is Verdict.SAME for verdict in verdicts]
        metrics = {"accuracy": [float(right) for right in correct], **answer_metrics(answers, verdicts)}

        rewards = (1 - self.process_weight) * np.array(correct, float)
        if self.process_weight > 0:
            process = self._process(group)
            rewards += self.process_weight * process
            metrics["process_reward"] = process[~np.isnan(process)].tolist()
            metrics["no_gold_steps"] = [float(np.isnan(process).any())]
        failed = np.array([verdict.failed for verdict in verdicts], bool)
        if self.process_weight < 1 and failed.any():
            rewards[failed] *= 0 if can_be_checked(gold) else np.nan
        details: dict[str, list] = {
            "final_answer": answers,
            "correct": [None if verdict.failed else verdict is Verdict.SAME for verdict in verdicts],
        }
        return Scores(rewards, details, metrics)

    def _process(self, group: Group) -> np.ndarray:
        count = len(group.responses)
        gold = find_steps(group.row.answer or "", gold=True)
        if not gold:
            return np.full(count, np.nan)
        codes = [value_codes(find_steps(visible_text(item.text)), gold) for item in group.responses]
        values, gold_values = (_pad(side) for side in zip(*codes, strict=True))
        rewards = process_reward(
            values, ~np.isnan(values), gold_values, ~np.isnan(gold_values), strict=self.strict
        )
        return np.asarray(rewards, np.float64)[:count]


def _pad(lists: Sequence[list[int]]) -> np.ndarray:
    padded = np.full((padded_size(len(lists), 8), padded_size(max(map(len, lists)), 32)), np.nan, np.float32)
    for row, values in zip(padded, lists, strict=False):
        row[: len(values)] = values
    return padded
