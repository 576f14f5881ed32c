"""Rewards from a rubric whose criteria are checked by code or decided by a judge."""

import json
from collections.abc import Callable, Sequence

import jax
import numpy as np

from cort_jax.data.criteria import parse_rubric
from cort_jax.data.rows import Criterion, Message, Row
from cort_jax.data.turns import REASONING_KEYS
from cort_jax.data.wording import PromptConfig, frame, prompt_forms
from cort_jax.errors import UserError
from cort_jax.judges.calls import Failure
from cort_jax.judges.chat import ModelFailure
from cort_jax.judges.early import EarlyGrading
from cort_jax.judges.judge import Case, Judge, Ruling
from cort_jax.kernels.rubric import rubric_reward
from cort_jax.rewards.base import Group, Reward, Scores, padded_size
from cort_jax.rewards.checker_watch import CheckerWatch
from cort_jax.rewards.config import RewardConfig
from cort_jax.time_limit import Overdue
from cort_jax.verifiers import constraints
from cort_jax.verifiers.constraints import unfinished
from cort_jax.verifiers.loops import loops
from cort_jax.verifiers.thinking import visible_text

NEEDS_A_JUDGE = (
    "it has no `check`, so a judge must decide it. Name one with reward.judge.model=MODEL (in `cort score`, "
    "--judge MODEL), or give the criterion a `check` such as 'keywords:existence'."
)
_MOST_TOO_LONG_BATCHES = 5


class RubricReward(Reward):
    """Combines the verdicts on a row's own criteria and on the config's global ones.

    A blank response, an unfinished thinking block included, earns the least that the rubric can give:
    it counts as missing every requirement and incurring every penalty. Otherwise silence would be
    the best answer to a rubric of penalties. So does a response that makes the judge or a checker fail,
    since with no reward it would escape the negative advantage that other bad responses get.
    """

    def __init__(
        self,
        config: RewardConfig,
        judge: Judge | None = None,
        prompt: PromptConfig | None = None,
        *,
        for_scoring: bool = False,
    ) -> None:
        self.config = config
        self.judge = judge
        self.prompt = prompt or PromptConfig()
        self._for_scoring = for_scoring
        self._checker_watch = CheckerWatch()
        self._too_long_batches = 0
        self.early = EarlyGrading(judge.grade) if judge and judge.config.url else None
        self._own = config.own_checkers()
        try:
            self._global = parse_rubric(config.global_rubric, in_prompt=False, own=self._own)
        except UserError as error:
            raise UserError(f"reward.global_rubric: {error}") from None

    @property
    def rubric(self) -> "RubricReward":
        return self

    def applies_to(self, row: Row) -> bool:
        return bool(row.rubric or self._global)

    def check_row(self, row: Row) -> None:
        if not self.applies_to(row):
            raise UserError(
                f"{row.place}: a rubric reward needs criteria. Add `rubric` (or "
                "`instruction_id_list` and `kwargs`), or choose another reward kind."
            )
        for owner, rubric in ((row.place, row.rubric), ("reward.global_rubric", self._global)):
            for number, criterion in enumerate(rubric, start=1):
                try:
                    if criterion.check is not None:
                        constraints.validate(criterion.check, criterion.args, self._own)
                    elif self.judge is None:
                        raise UserError(NEEDS_A_JUDGE)
                except UserError as error:
                    raise UserError(f"{owner}, criterion {number}: {error}") from None
        if row.rubric and not any(criterion.weight for criterion in row.rubric):
            raise UserError(f"{row.place}: every criterion has weight 0. Give at least one a weight.")

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        rulings = self._ask_judge(groups)
        return [self._score(group, own) for group, own in zip(groups, rulings, strict=True)]

    def start(self, group: Group) -> None:
        """Has a judge on a server begin with a group that will be scored later."""
        if self.early and self.applies_to(group.row):
            self.early.start(self._cases(group))

    def abandon(self) -> None:
        if self.early:
            self.early.abandon()

    def require_verdicts(self, groups: Sequence[Group], results: Sequence[Scores]) -> None:
        """Raises if a checker always raises, or the judge graded no response or was down for most groups."""
        rubrics = [self.criteria(group.row) for group in groups]
        self._checker_watch.require_verdicts(groups, rubrics, results)
        if self.judge is None:
            return
        asked = [
            (group.row, failures)
            for group, scores in zip(groups, results, strict=True)
            if (failures := self._judge_failures(group, scores))
        ]
        causes = {failure for _, failures in asked for failure in failures}
        if asked:
            self._too_long_batches = self._too_long_batches + 1 if causes == {"too_long"} else 0
        if self._too_long_batches >= _MOST_TOO_LONG_BATCHES:
            raise ModelFailure(
                f"Every response was too long for {self.judge.config.model}, in {self._too_long_batches} "
                f"batches in a row: {self.judge.chat.usage}. Give the judge a longer context, or shorten the "
                "prompts or the responses."
            )
        if self.judge.config.unanswered == "skip":
            return
        lost = [row for row, failures in asked if failures.count("unavailable") > len(failures) / 2]
        # Length is the responses' own doing, and asking again would not change it.
        if None not in causes and causes - {"too_long"}:
            lost = [row for row, _ in asked]
        if len(lost) > len(asked) / 2:
            raise ModelFailure(
                f"{self.judge.config.model} gave too few verdicts on {len(lost):,} of {len(asked):,} rows, "
                f"such as {lost[0].place}: {self.judge.chat.usage}. Check the judge and run the same command "
                "again, which returns to these rows. To go on without them, set reward.judge.unanswered=skip."
            )

    def _judge_failures(self, group: Group, scores: Scores) -> list[str | None]:
        """One for each response that the judge was asked about: None where it gave its verdicts."""
        if all(criterion.check is not None for criterion in self.criteria(group.row)):
            return []
        pairs = zip(group.responses, scores.details["judge_failure"], strict=True)
        return [failure for response, failure in pairs if visible_text(response.text).strip()]

    def criteria(self, row: Row) -> tuple[Criterion, ...]:
        return row.rubric + self._global

    def weights(self, row: Row) -> np.ndarray:
        """`[C]`: the criteria's weights, times α or β where both a global rubric and the row have some."""
        own, shared = self._shares(row)
        return np.array(
            [own * each.weight for each in row.rubric] + [shared * each.weight for each in self._global]
        )

    def checked_share(self, row: Row) -> float:
        """How much of the row's weight is on criteria that code decides. It is 0 for a row with no rubric."""
        weights = np.abs(self.weights(row))
        checked = [each.check is not None for each in self.criteria(row)]
        return float(weights @ checked / weights.sum()) if weights.any() else 0.0

    def counted(self, group: Group, verdicts: Sequence[Sequence[bool | None]]) -> np.ndarray:
        """`[G, C]` of 0 and 1: the verdicts as the reward counts them."""
        criteria = self.criteria(group.row)
        counted = np.zeros((len(group.responses), len(criteria)))
        for values, response, own in zip(counted, group.responses, verdicts, strict=True):
            text = visible_text(response.text)
            is_lost = None in own or not text.strip()
            values[:] = [
                criterion.weight < 0
                if is_lost or self._is_void(group.row, criterion, bool(verdict), text, response.truncated)
                else verdict
                for criterion, verdict in zip(criteria, own, strict=True)
            ]
        return counted

    def verdict_of(self, row: Row, criterion: Criterion) -> Callable[..., bool | None]:
        """From a response without its thinking, and whether it was cut off, to that value of a check."""
        check = self._checker(row, criterion)

        def count(text: str, truncated: bool = False) -> bool | None:
            if not text.strip():
                return criterion.weight < 0
            verdict = check(text)
            if verdict is not None and self._is_void(row, criterion, verdict, text, truncated):
                return criterion.weight < 0
            return verdict

        return count

    def test_of(self, row: Row, criterion: Criterion) -> Callable[..., bool]:
        """As `verdict_of`, but to whether the criterion is met. A penalty is met by avoiding it."""
        verdict = self.verdict_of(row, criterion)
        return lambda text, truncated=False: verdict(text, truncated) == (criterion.weight > 0)

    def rewards_of(self, row: Row, counted: np.ndarray) -> np.ndarray:
        """`[N, C] -> [N]`."""
        return self._reward_and_totals(row, counted.astype(np.float32))[0]

    def _ask_judge(self, groups: Sequence[Group]) -> list[list[list[Ruling]]]:
        """For each group and response, the rulings on the criteria that have no check."""
        cases = [case for group in groups for case in self._cases(group)]
        grade = self.early.collect if self.early else self.judge.grade if self.judge else None
        rulings = iter(grade(cases) if grade else [[] for _ in cases])
        return [[next(rulings) for _ in group.responses] for group in groups]

    def _cases(self, group: Group) -> list[Case]:
        """With tools, the judge reads all turns and results, and no thinking."""
        judged, cases = [each.text for each in self.criteria(group.row) if each.check is None], []
        for response in group.responses:
            row, text = response.exchange.row if response.exchange else group.row, visible_text(response.text)
            turns = frame(prompt_forms(row, self.prompt)[0], self.prompt) if judged and row.prompt else []
            whole = _transcript(response.exchange.messages) if response.exchange else text
            cases.append(Case(turns, whole, judged if text.strip() else []))
        return cases

    def _score(self, group: Group, rulings: list[list[Ruling]]) -> Scores:
        row = group.row
        criteria = self.criteria(row)
        texts = [visible_text(response.text) for response in group.responses]
        verdicts = [self._verdicts(row, *pair) for pair in zip(texts, rulings, strict=True)]
        failures = [[ruling.failure for ruling in each if ruling.failure] for each in rulings]
        scorable = _scorable(criteria, texts, verdicts, failures)
        counted = self.counted(group, verdicts).astype(bool)
        reward, totals = self._reward_and_totals(row, counted)

        metrics = {name: total[scorable].tolist() for name, total in totals.items() if name != "sum"}
        met = counted != [criterion.weight < 0 for criterion in criteria]  # a penalty is met by avoiding it
        names = [criterion.check or "judged" for criterion in row.rubric]
        names += [f"global/{' '.join(criterion.text.split())}" for criterion in self._global]
        for name, column in zip(names, met[scorable].astype(float).T, strict=True):
            metrics.setdefault(f"pass/{name}", []).extend(column.tolist())
        metrics["checker_errors"] = [
            float(v.count(None) > len(f)) for v, f in zip(verdicts, failures, strict=True)
        ]

        details: dict[str, list] = {"verdicts": verdicts}
        if any(discounts := _discounts(group, texts, verdicts, counted)):
            details["discounted"] = discounts
        if self.judge:
            metrics["judge_failures"] = [float(bool(each)) for each in failures]
            metrics["judge_too_long"] = [float("too_long" in each) for each in failures]
            details["p_yes"] = [_probabilities(criteria, each) for each in rulings]
            # An outage comes first: it is the one cause that says nothing about the response.
            details["judge_failure"] = [
                "unavailable" if "unavailable" in each else next(iter(each), None) for each in failures
            ]
        by_criterion = zip(
            self.weights(row).tolist(), np.where(scorable, counted.T, np.nan).tolist(), strict=True
        )
        parts = [(weight, values, 1.0, 0.0) for weight, values in by_criterion if self.config.standardize]
        return Scores(np.where(scorable, reward, np.nan), details, metrics, parts=parts)

    def _shares(self, row: Row) -> tuple[float, float]:
        """Of the row's own rubric and of the global one. Either alone is the whole reward."""
        return (self.config.beta, self.config.alpha) if self._global and row.rubric else (1, 1)

    def _reward_and_totals(self, row: Row, counted: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        weights = np.array([each.weight for each in self.criteria(row)], np.float32)
        own = len(row.rubric)
        totals = self._totals(counted[:, :own], weights[:own]) if own else {}
        reward = totals.get(self.config.aggregate, np.zeros(len(counted), np.float32))
        if self._global:
            totals["global"] = self._totals(counted[:, own:], weights[own:])[self.config.aggregate]
            own_share, global_share = self._shares(row)
            reward = global_share * totals["global"] + own_share * reward
        return reward, totals

    def _reading(self, row: Row, criterion: Criterion) -> constraints.Reading:
        if self.config.reading == "published":
            return "published"
        is_global = any(criterion is each for each in self._global)
        if is_global or not (row.has_instruction_ids or row.rubric_is_implied):
            return "wording"
        return "published" if self._for_scoring and self.config.reading == "auto" else "prompts"

    def _is_void(self, row: Row, criterion: Criterion, verdict: bool, text: str, truncated: bool) -> bool:
        """Whether the check needs a whole response, and this one was cut off or loops."""
        check = criterion.check
        if check is None or constraints.is_users(check, self._own):
            return False
        if self._reading(row, criterion) == "published":
            return False
        if truncated and unfinished.is_void_when_cut_off(check, criterion.args, verdict):
            return True
        is_met = verdict != (criterion.weight < 0)
        return is_met and unfinished.is_void_in_a_loop(check, criterion.args) and loops(text)

    def _verdicts(self, row: Row, text: str, rulings: list[Ruling]) -> list[bool | None]:
        """One for each criterion: None where its checker raised or the judge failed."""
        judged = (ruling.met for ruling in rulings)
        return [
            next(judged, False) if criterion.check is None else self._checker(row, criterion)(text)
            for criterion in self.criteria(row)
        ]

    def _checker(self, row: Row, criterion: Criterion) -> Callable[[str], bool | None]:
        name = criterion.check or ""
        passes = constraints.checker(
            name,
            criterion.args,
            reading=self._reading(row, criterion),
            loose=self.config.loose,
            own=self._own,
            prompt=row.prompt,
        )

        def check(text: str) -> bool | None:
            try:
                return passes(text)
            except Overdue:
                raise
            except Exception as error:  # one response must not end a long run
                self._checker_watch.report(row, name, error)
                return None

        return check

    def _totals(self, verdicts: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """`[G, C]`, `[C]` -> each aggregate's `[G]`. Padding keeps the compiled shapes few."""
        padding = [(0, padded_size(size, 16) - size) for size in verdicts.shape]
        padded = np.pad(verdicts, padding), np.pad(np.broadcast_to(weights, verdicts.shape), padding)
        inputs = jax.device_put(padded, jax.local_devices(backend="cpu")[0])
        return {"sum": verdicts @ weights} | {
            name: np.asarray(rubric_reward(*inputs, all_or_nothing=strict, clip=self.config.clip))[
                : len(verdicts)
            ]
            for name, strict in [("csr", False), ("aon", True)]
        }


def _transcript(messages: Sequence[Message]) -> str:
    """As JSON, so that a turn's text cannot pass for a call or a result."""
    turns = [{key: value for key, value in each.items() if key not in REASONING_KEYS} for each in messages]
    return json.dumps(turns, ensure_ascii=False, indent=1)


def _probabilities(criteria: Sequence[Criterion], rulings: Sequence[Ruling]) -> list[float | None]:
    """One for each criterion: the judge's probability of yes, where it gave one."""
    judged = (ruling.yes for ruling in rulings)
    return [next(judged, None) if criterion.check is None else None for criterion in criteria]


def _scorable(
    criteria: Sequence[Criterion],
    texts: Sequence[str],
    verdicts: Sequence[Sequence[bool | None]],
    failures: Sequence[Sequence[Failure]],
) -> np.ndarray:
    """`[G]`: the responses that have every verdict, or that are themselves to blame for a missing one.

    A response is to blame for being too long. It is to blame for a checker's exception or a judge's refusal
    if another response to the same prompt got that verdict.
    """
    missing = np.array([[verdict is None for verdict in own] for own in verdicts], bool)
    missing = missing.reshape(len(texts), len(criteria))
    written = np.array([bool(text.strip()) for text in texts], bool)
    decided_for_another = ~missing[written].all(0)
    is_checked = np.array([criterion.check is not None for criterion in criteria], bool)
    only_refused = np.array([set(own) == {"refused"} for own in failures], bool)
    too_long = np.array(["too_long" in own for own in failures], bool)
    blamed = missing & decided_for_another & (is_checked | only_refused[:, None])
    return ~missing.any(1) | blamed.any(1) | too_long


def _discounts(
    group: Group, texts: Sequence[str], verdicts: Sequence[Sequence[bool | None]], counted: np.ndarray
) -> list[str | None]:
    """For each response, why a verdict on its text was not counted, if one was not."""
    return [
        None
        if None in own or not text.strip() or list(own) == values
        else ("cut off" if response.truncated else "loops")
        for response, text, own, values in zip(
            group.responses, texts, verdicts, counted.tolist(), strict=True
        )
    ]
