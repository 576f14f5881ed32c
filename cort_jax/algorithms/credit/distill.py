"""On-policy distillation: a frozen teacher scores each token that the model has drawn."""

from collections.abc import Callable, Collection, Sequence
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat
from scipy.special import logsumexp

from cort_jax.algorithms.credit.base import CreditRule, RunParts
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.policy import Policy
from cort_jax.data.row_problems import checking_row
from cort_jax.engine.stream import TokenGroup
from cort_jax.errors import UserError
from cort_jax.models.spec import Quantization
from cort_jax.rollouts.rollout import Rollout
from cort_jax.section import Location


class Credit(CreditRule):
    """A token gains as much as a teacher finds it likelier than the model does."""

    teacher: Location | None = None
    """Distill: a Hub name, a model folder or a run, whose tokenizer is the model's or adds tokens to it."""
    teacher_quantize: Quantization | None = None
    """Distill: as `model.quantize`, for the teacher. A run that had a quantised base keeps it by default."""
    teacher_weight: PositiveFloat = 1.0
    """Distill: what the difference in log-probability is multiplied by, before the advantage is added."""

    needs_reward: ClassVar[bool] = False
    _load_teacher: Callable[[], Model]
    _teacher: Model

    def start(self, run: RunParts) -> None:
        if self.teacher is None:
            raise UserError("credit.kind=distill needs a teacher. Set credit.teacher to a model or a run.")
        policy, self._load_teacher = run.open_model(self.teacher)
        if not run.policy.files.tokenizer.get_vocab().items() <= policy.files.tokenizer.get_vocab().items():
            raise UserError(
                f"credit.teacher: {self.teacher} has another tokenizer than {run.config.model.name}, so it "
                "cannot score that model's tokens. Choose a teacher of the same family."
            )
        if policy.files.spec.max_positions < run.policy.files.spec.max_positions:
            _check_rows_fit(policy, run)

    def load_weights(self) -> None:
        self._teacher = self._load_teacher()

    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> list[list[np.ndarray]]:
        stale = any(rollout.stale for rollout in rollouts)
        students = model.logprobs(rollouts) if stale else [rollout.logp for rollout in rollouts]
        stops = model.policy.files.stop_ids
        teacher_stops = {*stops, *self._teacher.policy.files.stop_ids}
        teachers = _with_any_stop(self._teacher.logprobs(rollouts), rollouts, self._teacher, teacher_stops)
        pairs = zip(teachers, _with_any_stop(students, rollouts, model, stops), strict=True)
        gaps = [list(map(np.subtract, *pair)) for pair in pairs]
        drawn = [
            gap for rollout, own in zip(rollouts, gaps, strict=True) for gap in rollout.model_tokens_only(own)
        ]
        self._metrics = {"distill/kl": -float(np.concatenate(drawn).mean())}
        return [
            [
                advantage + self.teacher_weight * gap
                for advantage, gap in zip(rollout.advantages, own, strict=True)
            ]
            for rollout, own in zip(rollouts, gaps, strict=True)
        ]


def _check_rows_fit(teacher: Policy, run: RunParts) -> None:
    renderer = run.policy.renderer
    for row in run.rows:
        [prompt] = renderer.encode([(renderer.texts(row)[0], None, None)])
        with checking_row():
            place = f"{row.place}, as credit.teacher reads it"
            teacher.check_length(place, len(prompt.sampled), run.config.rollout.max_new_tokens)


def _with_any_stop(
    logp: Sequence[Sequence[np.ndarray]], rollouts: Sequence[Rollout], model: Model, stop_ids: Collection[int]
) -> list[list[np.ndarray]]:
    """`[rollout][response]` of `[T]`, where a drawn stop token gets the log-probability of stopping at all.

    Two models may agree that a reply is over, and end it with different tokens.
    """
    result = [[np.array(values) for values in responses] for responses in logp]
    ids = sorted(stop_ids)
    if len(ids) < 2:
        return result
    ends = [_stops_drawn(rollout, ids) for rollout in rollouts]
    stopped = [index for index, places in enumerate(ends) if places]
    groups = []
    for index in stopped:
        prefixes = [rollouts[index].tokens[member][:position] for member, position in ends[index]]
        groups.append(TokenGroup(rollouts[index].prompt_tokens, prefixes))
    logits = model.policy.passes.next_logits(model.decoder, groups, ids) if groups else {}
    for (group, end), values in logits.items():
        index = stopped[group]
        member, position = ends[index][end]
        scaled = values / rollouts[index].temperature
        drawn = ids.index(rollouts[index].tokens[member][position])
        result[index][member][position] += logsumexp(scaled) - scaled[drawn]
    return result


def _stops_drawn(rollout: Rollout, stop_ids: Sequence[int]) -> list[tuple[int, int]]:
    """The response and position of each. With tools, every turn ends in one."""
    return [
        (member, position)
        for member, tokens in enumerate(rollout.tokens)
        for position in np.flatnonzero(np.isin(tokens, stop_ids) & rollout.loss_mask[member]).tolist()
    ]
