"""MRTPO: an advantage for each criterion, moved to the tokens whose prediction that criterion changes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from cort_jax.algorithms.advantages import overlong_penalty
from cort_jax.algorithms.config import MAX_STEPS
from cort_jax.algorithms.credit.base import CreditRule, RunParts, require_one_prompt
from cort_jax.algorithms.model import Model
from cort_jax.data.row_problems import checking_row
from cort_jax.data.rows import Prompt, Row
from cort_jax.data.wording import with_and_without
from cort_jax.errors import UserError
from cort_jax.kernels.credit import smoothstep
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rollouts.rollout import Rollout
from cort_jax.terminal import warn


class Credit(CreditRule):
    """Each criterion has its own advantage, which leans to the tokens that depend on that criterion."""

    blend: float = Field(default=0.5, ge=0, le=1)
    """MRTPO: the share of a criterion's advantage that follows the tokens' dependence on it."""
    blend_steps: int = Field(default=10, ge=0, le=MAX_STEPS)
    """MRTPO: steps over which that share rises from 0."""

    aggregate: ClassVar[str] = "token"
    ignores: ClassVar[dict[str, str]] = dict.fromkeys(
        ("reward.aggregate", "reward.clip"),
        "under credit.kind=mrtpo, each criterion has its own advantage, and their total is only logged",
    ) | dict.fromkeys(
        ("reward.standardize", "loss.normalize", "loss.advantage_eps"),
        "credit.kind=mrtpo standardises each criterion itself",
    )
    _rubric: RubricReward

    def start(self, run: RunParts) -> None:
        config = run.config
        rubric = run.reward.rubric
        if rubric is None or rubric is not run.reward:
            raise UserError("credit.kind=mrtpo adds up each criterion's advantage. Set reward.kind=rubric.")
        if overlong_penalty(np.array(config.rollout.max_new_tokens), config):
            raise UserError(
                "credit.kind=mrtpo has no place for the overlong penalty. Set loss.overlong_buffer=0."
            )
        self._rubric = rubric
        fixed = []
        for row in run.rows:
            pairs = [with_and_without(row, each, config.prompt) for each in rubric.criteria(row)]
            if not all(pairs):
                fixed.append(row.place)
            with checking_row():
                _check_replays_fit(row, [prompt for pair in pairs for prompt in pair or ()], run)
        if fixed:
            warn(
                f"In {len(fixed):,} of {len(run.rows):,} rows, such as {fixed[0]}, a criterion cannot be "
                "taken out of the prompt, so all tokens take its advantage alike. Add a `base_prompt`."
            )

    def __call__(self, rollouts: Sequence[Rollout], model: Model) -> list[list[np.ndarray]]:
        require_one_prompt(rollouts, "mrtpo")
        blend = self.blend * float(smoothstep(model.step, self.blend_steps))
        by_criterion = list(map(self._criterion_advantages, rollouts))  # each [G, C]
        totals = [each.sum(1) for each in by_criterion]

        # What moves between a response's tokens. It sums to 0 over them.
        moved = [[np.zeros(len(tokens)) for tokens in rollout.tokens] for rollout in rollouts]
        replayed = self._dependence(rollouts, by_criterion, model) if blend else {}
        for (index, criterion), responses in replayed.items():
            for member, dependence in enumerate(responses):
                own = rollouts[index].loss_mask[member][: len(dependence)]
                if dependence[own].any():
                    weights = 1 - blend + blend * dependence[own] / dependence[own].mean()
                    moved[index][member][own] += by_criterion[index][member, criterion] * (weights - 1)

        # Over the batch, it is scaled down to no more than the size of the whole-response advantages.
        whole_size = sum(
            np.dot(rollout.lengths, own**2) for rollout, own in zip(rollouts, totals, strict=True)
        )
        moved_size = sum(own @ own for group in moved for own in group)
        scale = min(1, math.sqrt(whole_size / moved_size)) if moved_size else 1
        scored = np.concatenate(
            [own[~np.isnan(each.rewards)] for own, each in zip(totals, rollouts, strict=True)]
        )
        spread = (scored.std(ddof=1) if len(scored) > 1 else 0) + 1e-8
        self._metrics = {
            "mrtpo/blend": blend,
            "mrtpo/scale": scale,
            "mrtpo/replays": len(replayed) / len(rollouts),
        }
        return [
            [(total + scale * own) / spread for total, own in zip(*group, strict=True)]
            for group in zip(totals, moved, strict=True)
        ]

    def _criterion_advantages(self, rollout: Rollout) -> np.ndarray:
        """`[G, C]`: each criterion's verdicts, standardised within the group and multiplied by its weight."""
        verdicts = rollout.scores.details["verdicts"][: len(rollout.tokens)]
        counted = self._rubric.counted(rollout.group, verdicts)
        scored = ~np.isnan(rollout.rewards)
        if scored.sum() < 2:
            return np.zeros_like(counted)
        standardised = (counted - counted[scored].mean(0)) / (counted[scored].std(0, ddof=1) + 1e-6)
        return standardised * scored[:, None] * self._rubric.weights(rollout.row)

    def _dependence(
        self, rollouts: Sequence[Rollout], by_criterion: Sequence[np.ndarray], model: Model
    ) -> dict[tuple[int, int], list[np.ndarray]]:
        """By rollout and criterion, each response's `[T]` values from 0 to 1, where the criterion varies."""
        wanted = {}
        for index, (rollout, advantages) in enumerate(zip(rollouts, by_criterion, strict=True)):
            masks = zip(rollout.tokens, rollout.loss_mask, strict=True)
            trained = replace(rollout, tokens=[tokens if mask.any() else [] for tokens, mask in masks])
            for number, criterion in enumerate(self._rubric.criteria(rollout.row)):
                varies = advantages[:, number].any()
                if varies and (prompts := with_and_without(rollout.row, criterion, model.config.prompt)):
                    wanted[index, number] = trained, *prompts
        if not wanted:
            return {}
        repeated, with_it, without_it = zip(*wanted.values(), strict=True)
        found = model.divergences(repeated, prompts=with_it, other_prompts=without_it)
        return {
            key: [np.sqrt(each / math.log(2), dtype=float) for each in own]
            for key, own in zip(wanted, found, strict=True)
        }


def _check_replays_fit(row: Row, prompts: Sequence[Prompt], run: RunParts) -> None:
    renderer = run.policy.renderer
    new_tokens = run.config.rollout.max_new_tokens
    room = run.policy.files.spec.max_positions - new_tokens
    # A token holds a byte or more, so few prompts need to be tokenised.
    frame_bytes = len(renderer.texts(row)[0].encode())
    texts = [
        renderer.text(prompt, row.place, row)
        for prompt in prompts
        if frame_bytes + len(str(prompt).encode()) > room
    ]
    for prompt in renderer.encode([(text, None, None) for text in texts]) if texts else ():
        place = f"{row.place}, as credit.kind=mrtpo replays it with a criterion"
        run.policy.check_length(place, len(prompt.sampled), new_tokens)
