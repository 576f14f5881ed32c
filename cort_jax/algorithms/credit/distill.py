"""On-policy distillation: a frozen teacher scores each token that the model has drawn."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from cort_jax.algorithms.credit.base import CreditRule, RunParts
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.rollouts import Rollout
from cort_jax.errors import UserError
from cort_jax.section import Location


class Credit(CreditRule):
    """A token gains as much as a teacher finds it likelier than the model does."""

    teacher: Location | None = None
    """Distill: a Hub name, a model folder or a run, with the same tokenizer as the model."""
    teacher_weight: PositiveFloat = 1.0
    """Distill: what the difference in log-probability is multiplied by, before the advantage is added."""

    needs_reward: ClassVar[bool] = False
    _load_teacher: Callable[[], Model]
    _teacher: Model

    def start(self, run: RunParts) -> None:
        if self.teacher is None:
            raise UserError("credit.kind=distill needs a teacher. Set credit.teacher to a model or a run.")
        policy, self._load_teacher = run.open_model(self.teacher)
        if policy.files.tokenizer.get_vocab() != run.policy.files.tokenizer.get_vocab():
            raise UserError(
                f"credit.teacher: {self.teacher} has another tokenizer than {run.config.model.name}, so it "
                "cannot score that model's tokens. Choose a teacher of the same family."
            )

    def load_weights(self) -> None:
        self._teacher = self._load_teacher()

    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> list[list[np.ndarray]]:
        stale = any(rollout.stale for rollout in rollouts)
        students = model.logprobs(rollouts) if stale else [rollout.logp for rollout in rollouts]
        pairs = zip(self._teacher.logprobs(rollouts), students, strict=True)
        gaps = [list(map(np.subtract, *pair)) for pair in pairs]
        drawn = [gap for rollout, own in zip(rollouts, gaps, strict=True) for gap in rollout.own(own)]
        self._metrics = {"distill/kl": -float(np.concatenate(drawn).mean())}
        return [
            [
                advantage + self.teacher_weight * gap
                for advantage, gap in zip(rollout.advantages, own, strict=True)
            ]
            for rollout, own in zip(rollouts, gaps, strict=True)
        ]
