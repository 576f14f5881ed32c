"""C2's rewards: the one that trains its verifier, and the win rate that the trained pair gives a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cort_jax.data.fields import is_blank
from cort_jax.data.records import missing_field
from cort_jax.data.rows import Row
from cort_jax.data.wording import PromptConfig, as_messages, frame, prompt_forms
from cort_jax.errors import UserError
from cort_jax.judges.pairwise import Comparison
from cort_jax.judges.reward_model import Judgement, SelectiveJudge
from cort_jax.judges.verdicts import LETTERS, RUBRIC_LABELS, read_verdict
from cort_jax.rewards.base import Group, Reward, Scores
from cort_jax.verifiers.thinking import visible_text


@dataclass(frozen=True)
class VerifierReward(Reward):
    """The weighted sum of the preference, rubric and format rewards: ±1 each, and 0 for a missing rubric."""

    weights: tuple[float, float, float]

    def check_row(self, row: Row) -> None:
        if (row.answer or "").strip() not in LETTERS or _rubric_label(row) not in (None, *RUBRIC_LABELS):
            raise UserError(
                f"{row.place}: a verifier's row needs an `answer` of A or B and, if its prompt has a rubric, "
                "a `rubric_label` of helpful or misleading."
            )

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        return [self._score(group) for group in groups]

    def full_marks(self, row: Row) -> float:
        preference, rubric, form = self.weights
        return preference + form + (rubric if _rubric_label(row) else 0)

    def _score(self, group: Group) -> Scores:
        answer, label = (group.row.answer or "").strip(), _rubric_label(group.row)
        verdicts = [
            read_verdict(response.text, with_rubric=label is not None) for response in group.responses
        ]
        met = np.array(
            [(v.answer == answer, v.rubric_label == label, v.well_formed) for v in verdicts], float
        )
        rewards = (2 * met - 1) @ (np.array(self.weights) * (1, label is not None, 1))
        metrics = {"accuracy": met[:, 0].tolist(), "format": met[:, 2].tolist()}
        return Scores(rewards, {}, metrics | ({"rubric_accuracy": met[:, 1].tolist()} if label else {}))


def _rubric_label(row: Row) -> str | None:
    label = row.columns.get("rubric_label")
    return None if is_blank(label) else str(label).strip().lower()


@dataclass(frozen=True)
class PreferenceReward(Reward):
    """A response's share of wins. It is shown first as often as second, so a position bias cancels.

    With `against_row`, it meets the row's own `response` in place of its group.
    """

    judge: SelectiveJudge
    comparisons: int
    prompt: PromptConfig
    against_row: bool = False

    def check_row(self, row: Row) -> None:
        prompt_forms(row, self.prompt)
        if self.against_row and len(row.responses) != 1:
            raise missing_field(row, "response")

    def for_held_out(self, rows: Sequence[Row], samples: int) -> Reward:
        return replace(self, against_row=True)

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        if not self.against_row and (alone := [group.row for group in groups if len(group.responses) < 2]):
            raise UserError(f"{alone[0].place}: a win rate needs two or more `responses` to compare.")
        matches = [self._matches(group) for group in groups]
        cases = [case for own in matches for case in own.values() if _by_default(case) is None]
        judgements = iter(self.judge(cases))
        return [
            _win_rates(
                len(group.responses),
                own,
                {key: next(judgements) for key, case in own.items() if _by_default(case) is None},
            )
            for group, own in zip(groups, matches, strict=True)
        ]

    def _matches(self, group: Group) -> dict[tuple[int, int], Comparison]:
        """By the indices of A and B. In a ring, each response meets the next few."""
        size, prompt = len(group.responses), frame(prompt_forms(group.row, self.prompt)[0], self.prompt)
        texts = [
            visible_text(text).strip()
            for text in (*(each.text for each in group.responses), *group.row.responses[:1])
        ]
        if self.against_row:
            pairs = [pair for index in range(size) for pair in ((index, size), (size, index))]
        else:
            pairs = [
                (a, (a + gap) % size)
                for a in range(size)
                for gap in range(1, min(self.comparisons + 1, size))
            ]
        return {(a, b): Comparison(prompt, texts[a], texts[b]) for a, b in pairs}


def _by_default(case: Comparison) -> float | None:
    """A's score where no judge is needed: equal texts tie, and a blank one loses."""
    return 0.5 if case.a == case.b else None if case.a and case.b else float(bool(case.a))


def _by_length(case: Comparison, prompt_fits: bool) -> float | None:
    """A's score in a pair that is too long: the longer loses, unless the prompt may be to blame."""
    prompt_length = sum(len(turn["content"]) for turn in as_messages(case.prompt))
    if not prompt_fits and prompt_length > max(len(case.a), len(case.b)):
        return None
    return 0.5 if len(case.a) == len(case.b) else float(len(case.a) < len(case.b))


def _win_rates(
    size: int, matches: dict[tuple[int, int], Comparison], judged: dict[tuple[int, int], Judgement]
) -> Scores:
    results: list[list[float]] = [[] for _ in range(size + 1)]
    prompt_fits = any(each.answer for each in judged.values())
    for (a, b), case in matches.items():
        if (a, b) not in judged:
            score = _by_default(case)
        elif judged[a, b].too_long:
            score = _by_length(case, prompt_fits)
        else:
            score = {"A": 1.0, "B": 0.0}.get(judged[a, b].answer or "")
        if score is not None:
            results[a].append(score)
            results[b].append(1 - score)
    metrics = {
        "judge_failures": [float(each.answer is None) for each in judged.values()],
        "rubrics_rejected": [float(not each.used_rubric) for each in judged.values()],
    }
    return Scores(np.array([np.mean(own) if own else np.nan for own in results[:size]]), {}, metrics)
