"""Credit by splicing: finishes each prefix of a response with its siblings' endings, and asks the reward."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from cort_jax.algorithms.advantages import overlong_penalty
from cort_jax.algorithms.credit.base import CreditRule, RunParts
from cort_jax.algorithms.model import Model
from cort_jax.errors import UserError
from cort_jax.kernels.splice import splice_advantages
from cort_jax.rewards.base import padded_size
from cort_jax.rewards.splicing import Splicer
from cort_jax.rollouts.config import Texts
from cort_jax.rollouts.rollout import Rollout
from cort_jax.terminal import warn

_LEAST_STD = 0.1  # a group with equal rewards can still have prefixes of unequal value
MAX_SPLICED_GROUP = 256  # every pair of a group is spliced, and its values at all cuts are held at once


class Credit(CreditRule):
    """A token takes the change that it makes to the reward, when other responses' endings finish the text."""

    decay: float = Field(default=0.6, ge=0, le=1)
    """Splice: a token also takes the changes that come n tokens later, times `decay` to the n."""
    splice_functions: Texts = ()
    """Splice: the names of your reward functions that are cheap enough to call on thousands of splices."""

    # A mean by response would give the stop token of a short response many times the weight of a long one's.
    aggregate: ClassVar[str] = "token"
    ignores: ClassVar[dict[str, str]] = {
        "loss.advantage_eps": "credit.kind=splice has its own floor under the std"
    }
    _splicer: Splicer

    def start(self, run: RunParts) -> None:
        if (size := run.config.rollout.group_size) > MAX_SPLICED_GROUP:
            raise UserError(
                f"credit.kind=splice would splice {size * (size - 1):,} pairs of responses in each group. "
                f"Lower rollout.group_size to {MAX_SPLICED_GROUP} or less, or set credit.kind=uniform."
            )
        if run.config.reward.standardize or run.config.reward.votes:
            raise UserError(
                "credit.kind=splice scores each text on its own, but under a vote or reward.standardize a "
                "response's value depends on its group. Choose another credit.kind, or another reward."
            )
        if run.policy.toolbox:
            raise UserError(
                "credit.kind=splice cannot join two exchanges with tools, since a result belongs to the call "
                "before it. Choose another credit.kind."
            )
        self._splicer = Splicer(run.reward, self.splice_functions)
        whole = [row.place for row in run.rows if not self._splicer.applies_to(row)]
        if len(whole) == len(run.rows):
            raise UserError(
                "credit.kind=splice has nothing to splice. It needs criteria with a `check`, a math reward, "
                "or reward functions that credit.splice_functions names."
            )
        if whole:
            warn(f"{len(whole):,} rows, such as {whole[0]}, have nothing to splice, and get uniform credit.")
        if self.decay < 1 and any(part.is_math for part in run.reward.parts.values()):
            warn(
                "Splice blames a wrong result, not the earlier mistake behind it, and did worse than GRPO on "
                "our word problems. With a math reward, prefer credit.kind=uniform."
            )
        if names := self._splicer.whole_functions:
            warn(f"{', '.join(names)}: not in credit.splice_functions, so all tokens take that reward alike.")

    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> list[list[np.ndarray]]:
        return [self._for_group(rollout, model) for rollout in rollouts]

    def _for_group(self, rollout: Rollout, model: Model) -> list[np.ndarray]:
        lengths = np.array(list(map(len, rollout.tokens)))
        token_ends = list(map(model.policy.token_ends, rollout.tokens, rollout.texts))
        values = self._splicer.values(rollout.group, rollout.scores, token_ends)
        scored = np.array([each is not None for each in values])
        if not scored.any():
            return list(map(np.zeros, lengths))

        rewards = rollout.rewards - overlong_penalty(lengths, model.config)
        leave_one_out = rewards - (rewards[scored].sum() - rewards) / (scored.sum() - 1)
        scale = max(rewards[scored].std(ddof=1), _LEAST_STD) if model.config.loss.preset.normalize else 1
        advantages = []
        for own, discounted, advantage, length in zip(
            values, self._discounted(values), leave_one_out, lengths, strict=True
        ):
            if own is None:
                advantages.append(np.zeros(length))
                continue
            # Thinking cannot be spliced, so it takes the whole advantage. The other tokens take their own
            # changes, and share alike what no splice explains: a judge's verdicts, say.
            thinking = np.full(length - len(discounted), advantage)
            unexplained = advantage - (own[-1] - own[0])
            result = np.concatenate([thinking, discounted + unexplained]) / scale
            # Rounding must not cost a backward pass.
            advantages.append(np.where(np.abs(result) < 1e-5, 0, result))
        return advantages

    def _discounted(self, values: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        lengths = np.array([0 if own is None else len(own) - 1 for own in values])
        padded = np.zeros((len(values), 1 + padded_size(int(lengths.max()), 1024)), np.float32)  # few shapes
        for row, own in zip(padded, values, strict=True):
            if own is not None:
                row[: len(own)] = own - own[-1]  # a large offset would cost digits in float32
        mask = np.arange(padded.shape[1] - 1) < lengths[:, None]
        found = np.asarray(splice_advantages(padded, mask, decay=self.decay))
        return [row[:length] for row, length in zip(found, lengths, strict=True)]
