"""The `majority` and `consensus` rewards, which need no gold answer."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from cort_jax.data.limits import MAX_GROUP_SIZE
from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.kernels.consensus import Consensus, consensus_rewards, majority_rewards
from cort_jax.rewards.base import Group, Reward, Scores, padded_size
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.grading import answer_metrics, final_answers
from cort_jax.rewards.supervised import SupervisedReward
from cort_jax.verifiers.answers import gold_answer
from cort_jax.verifiers.equivalence import answer_classes, compare_answers
from cort_jax.verifiers.similarity import tfidf_similarity
from cort_jax.verifiers.symbolic import Verdict

# Groups are solved in batches of one size for each padded width, so each width compiles once.
_BATCH_PAIRS = 64 * 64 * 64
_BATCH_GROUPS = 64


@dataclass(frozen=True)
class Vote:
    """One group's result: the answers that the reward and a plain count chose, and the scores."""

    label: str | None
    majority: str | None
    scores: Scores


@dataclass(frozen=True)
class _Ballots:
    """An answer's class is the index of the first response that gave it, or −1."""

    group: Group
    answers: list[str | None]
    classes: list[int]
    failures: list[Verdict | None]


def most_common(classes: Sequence[int]) -> int:
    """The class with most votes (of tied ones, the first seen), or −1 if nobody answered."""
    counts = Counter(label for label in classes if label >= 0)
    return counts.most_common(1)[0][0] if counts else -1


class VotingReward(Reward):
    """Scores all of a group's responses against the answer that they agree on.

    A row's `answer` feeds the metrics and nothing else.
    """

    reads_gold = True

    def __init__(self, config: RewardConfig) -> None:
        self._config = config

    def for_held_out(self, rows: Sequence[Row], samples: int) -> Reward:
        if any(row.answer is not None for row in rows):
            return SupervisedReward(0.0, strict=False)
        if samples == 1:
            raise UserError(
                f"{rows[0].place}: the held-out rows have no `answer`, and one sample cannot take a vote. "
                "Add answers, or raise eval.samples to measure agreement."
            )
        return self

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        return [vote.scores for vote in self.vote(groups)]

    def vote(self, groups: Sequence[Group]) -> list[Vote]:
        for group in groups:
            if len(group.responses) > MAX_GROUP_SIZE:
                raise UserError(
                    f"{group.row.place}: a vote takes at most {MAX_GROUP_SIZE:,} roll-outs, not "
                    f"{len(group.responses):,}, since it compares every pair. Use fewer."
                )
        by_width: dict[int, dict[int, _Ballots]] = defaultdict(dict)
        for index, group in enumerate(groups):
            answers = final_answers(group)
            by_width[padded_size(len(answers), 16)][index] = _Ballots(
                group, answers, *answer_classes(answers)
            )
        votes = {}
        for width, ballots in by_width.items():
            size, indices = max(1, min(_BATCH_GROUPS, _BATCH_PAIRS // width**2)), list(ballots)
            for start in range(0, len(indices), size):
                batch = indices[start : start + size]
                result = self._solve([ballots[index] for index in batch], size, width)
                for row, index in enumerate(batch):
                    label, gate = int(result.label[row]), float(result.gate[row])
                    votes[index] = self._report(ballots[index], label, np.asarray(result.rewards[row]), gate)
        return [votes[index] for index in range(len(groups))]

    def _solve(self, batch: Sequence[_Ballots], size: int, width: int) -> Consensus:
        """Padding has no answer and so no edge, and it changes nothing."""
        config = self._config
        classes = np.full((size, width), -1, np.int32)
        for row, ballots in enumerate(batch):
            classes[row, : len(ballots.classes)] = ballots.classes
        if config.kind == "majority":
            return jax.device_get(majority_rewards(classes))

        mix = config.mix if config.use_similarity else 0.0
        similarity = np.zeros((size, width, width), np.float32)
        confidence = np.full((size, width), np.nan, np.float32)
        for row, ballots in enumerate(batch):
            responses = ballots.group.responses
            count = len(responses)
            if mix:
                similarity[row, :count, :count] = tfidf_similarity([item.text for item in responses])
            if config.use_confidence:
                confidence[row, :count] = np.array([item.mean_logprob for item in responses], float)
        return jax.device_get(
            consensus_rewards(
                classes, similarity, confidence, mix=mix, temperature=config.confidence_temperature
            )
        )

    def _report(self, ballots: _Ballots, label: int, rewards: np.ndarray, gate: float) -> Vote:
        answers, classes = ballots.answers, np.array(ballots.classes)
        majority = most_common(ballots.classes)
        agrees = (classes == label) & (label >= 0)
        metrics = answer_metrics(answers, ballots.failures)
        metrics["majority_share"] = [float(np.mean(classes == majority)) if majority >= 0 else 0.0]
        metrics["no_label"] = [float(label < 0)]
        details: dict[str, list] = {"final_answer": answers}
        is_consensus = self._config.kind == "consensus"
        if is_consensus:
            gates = {"coherence": gate, "coherence_share": gate * float(agrees.mean()), "none": label >= 0}
            gate = float(gates[self._config.gate])
            metrics["gate"] = [gate]
            metrics["label_differs"] = [float(label not in (majority, -1))]
            details["in_label"] = agrees.tolist()
            details["in_majority"] = ((classes == majority) & (majority >= 0)).tolist()

        if gold := gold_answer(ballots.group.row.answer or ""):
            correct = [compare_answers(gold, answer) is Verdict.SAME for answer in answers]
            label_right, majority_right = label >= 0 and correct[label], majority >= 0 and correct[majority]
            metrics["accuracy"] = [float(right) for right in correct]
            metrics["label_accuracy"] = [float(label_right)]
            metrics["reward_accuracy"] = (agrees == correct).astype(float).tolist()
            if is_consensus:
                metrics["majority_accuracy"] = [float(majority_right)]
                metrics["minority_rescued"] = [float(label_right and not majority_right)]
                metrics["majority_overturned"] = [float(majority_right and label >= 0 and not label_right)]

        floor = self._config.std_floor if is_consensus else 0.0
        overturned = any(metrics.get("label_differs", ()))
        scores = Scores(
            rewards[: len(answers)].astype(float), details, metrics, gate, floor, notable=overturned
        )
        return Vote(
            answers[label] if label >= 0 else None, answers[majority] if majority >= 0 else None, scores
        )
