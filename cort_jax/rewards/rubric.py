"""Rewards from a rubric whose criteria are checked by code."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import numpy as np

from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.kernels.rubric import rubric_reward
from cort_jax.rewards.base import Group, Scores, padded_size
from cort_jax.verifiers import constraints
from cort_jax.verifiers.thinking import visible_text

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RubricReward:
    """The weighted share of criteria met (`csr`), or 1 only when all are met (`aon`).

    A blank response, an unfinished thinking block included, earns the least that the rubric can give:
    it counts as missing every requirement and incurring every penalty. Otherwise silence would be
    the best answer to a rubric of penalties.
    """

    aggregate: Literal["csr", "aon"] = "csr"
    loose: bool = False
    clip: bool = True

    def check_row(self, row: Row) -> None:
        if not row.rubric:
            raise UserError(
                f"{row.place}: a rubric reward needs criteria. Add `rubric` (or IFEval's "
                "`instruction_id_list` and `kwargs`), or choose another reward kind."
            )
        for number, criterion in enumerate(row.rubric, start=1):
            place = f"{row.place}, criterion {number}"
            if criterion.check is None:
                raise UserError(
                    f"{place}: it has no `check`, and only code can decide a criterion. Give it a `check` "
                    "such as 'keywords:existence' with its `args`, or score it with `reward.kind: function`."
                )
            try:
                constraints.validate(criterion.check, criterion.args)
            except UserError as error:
                raise UserError(f"{place}: {error}") from None
        if not any(criterion.weight for criterion in row.rubric):
            raise UserError(f"{row.place}: every criterion has weight 0. Give at least one a weight.")

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        return [self._score(group) for group in groups]

    def _score(self, group: Group) -> Scores:
        rubric = group.row.rubric
        texts = [visible_text(response.text) for response in group.responses]
        verdicts = [self._verdicts(group.row, text) for text in texts]
        scorable = np.array([None not in each for each in verdicts], bool)
        weights = np.array([criterion.weight for criterion in rubric], np.float32)
        counted = np.array(verdicts, bool).reshape(len(texts), len(rubric))
        counted[[not text.strip() for text in texts]] = weights < 0

        totals = self._totals(counted, weights)
        metrics = {name: total[scorable].tolist() for name, total in totals.items()}
        metrics["checker_errors"] = (~scorable).astype(float).tolist()
        met = (counted != (weights < 0))[scorable].astype(float)  # a penalty is met by avoiding it
        for criterion, column in zip(rubric, met.T, strict=True):
            metrics.setdefault(f"pass/{criterion.check}", []).extend(column.tolist())
        return Scores(np.where(scorable, totals[self.aggregate], np.nan), {"verdicts": verdicts}, metrics)

    def _verdicts(self, row: Row, text: str) -> list[bool | None]:
        """One for each criterion: None where its checker raised."""
        verdicts: list[bool | None] = []
        for criterion in row.rubric:
            assert criterion.check is not None, "check_row refuses criteria without a check"
            try:
                verdicts.append(constraints.passes(criterion.check, criterion.args, text, loose=self.loose))
            except Exception as error:  # one response must not end a long run
                _log.warning("%s: the checker '%s' raised %r", row.place, criterion.check, error)
                verdicts.append(None)
        return verdicts

    def _totals(self, verdicts: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
        """`[G, C]`, `[C]` -> `csr` and `aon`, each `[G]`. Padding keeps the compiled shapes few."""
        padding = [(0, padded_size(size, 16) - size) for size in verdicts.shape]
        padded = np.pad(verdicts, padding), np.pad(np.broadcast_to(weights, verdicts.shape), padding)
        inputs = jax.device_put(padded, jax.local_devices(backend="cpu")[0])
        return {
            name: np.asarray(rubric_reward(*inputs, all_or_nothing=strict, clip=self.clip))[: len(verdicts)]
            for name, strict in [("csr", False), ("aon", True)]
        }
