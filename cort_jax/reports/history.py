"""A run's logs, as reports read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from cort_jax.data.criteria import with_penalties_marked
from cort_jax.data.turns import reply_text
from cort_jax.data.wording import as_plain_text
from cort_jax.reports.charts import Point
from cort_jax.reports.verdict import comparable

Line: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class History:
    """The lines of `metrics.jsonl`, `eval.jsonl`, `samples.jsonl` and `settings.jsonl`.

    `before` and `after` are the first held-out set's rows, from the starting model and the last evaluation.
    """

    name: str
    steps: Sequence[Line]
    evaluations: Sequence[Line] = ()
    samples: Sequence[Line] = ()
    settings: Sequence[Line] = ()
    before: Sequence[Line] = ()
    after: Sequence[Line] = ()

    def curve(self, metric: str, *, held_out: bool = False) -> list[Point]:
        """A held-out curve has only the evaluations that were measured as the last one was."""
        lines = comparable(self.evaluations) if held_out else self.steps
        return [(line["step"], line[metric]) for line in lines if isinstance(line.get(metric), int | float)]

    def band(self, metric: str) -> list[tuple[float, float, float]]:
        """The held-out intervals."""
        lines = comparable(self.evaluations)
        found = ((line["step"], line.get("intervals", {}).get(metric, [None])) for line in lines)
        return [(step, *interval) for step, interval in found if None not in interval]

    def figures(self, names: Sequence[str]) -> list[tuple[str, float, float]]:
        """Each of these held-out figures that is known at the start and at the last evaluation, with both."""
        curves = {name: self.curve(name, held_out=True) for name in names}
        return [
            (name, curve[0][1], curve[-1][1])
            for name, curve in curves.items()
            if len(curve) > 1 and curve[0][0] == 0
        ]

    def paired_responses(self, count: int) -> list[tuple[Line, Line]]:
        """Rows from before and after training: the first ones, and the one whose quality fell most."""
        pairs = [
            (old, new)
            for old, new in zip(self.before, self.after, strict=False)
            if "responses" in old and old["rendered_prompt"] == new["rendered_prompt"]
        ]
        worst = sorted(pairs[count - 1 :], key=lambda pair: _row_quality(pair[1]) - _row_quality(pair[0]))
        return [(_readable(old), _readable(new)) for old, new in pairs[: count - 1] + worst[:1]]

    def early_and_late(self) -> list[Line]:
        """The first group of the first logged step, and of the last."""
        steps = dict.fromkeys(group["step"] for group in (*self.samples[:1], *self.samples[-1:]))
        return [_readable(next(group for group in self.samples if group["step"] == step)) for step in steps]

    def overturned(self) -> list[Line]:
        """The logged groups whose consensus was not their majority."""
        return [
            _readable(group)
            | {
                side: (group["final_answer"][group[f"in_{side}"].index(True)], sum(group[f"in_{side}"]))
                for side in ("label", "majority")
            }
            for group in self.samples
            if any(group.get("in_label", ())) and group["in_label"] != group["in_majority"]
        ]


def _row_quality(row: Line) -> float:
    return (row["metrics"].get("quality/relevance") or 0) - (row["metrics"].get("quality/loops") or 0)


def _readable(group: Line) -> Line:
    return {
        "answer": None,
        **group,
        "responses": [reply_text(each) for each in group.get("exchanges", ())] or group["responses"],
        "criteria": with_penalties_marked(group),
        "prompt": as_plain_text(group["prompt"]),
    }
