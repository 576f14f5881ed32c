"""A run's logs, as reports read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from cort_jax.data.criteria import with_penalties_marked
from cort_jax.data.turns import reply_text
from cort_jax.data.wording import as_plain_text
from cort_jax.reports.charts import Point

Line: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class History:
    """The lines of `metrics.jsonl`, `eval.jsonl`, `samples.jsonl` and `settings.jsonl`."""

    name: str
    steps: Sequence[Line]
    evaluations: Sequence[Line] = ()
    samples: Sequence[Line] = ()
    settings: Sequence[Line] = ()

    def curve(self, metric: str, *, held_out: bool = False) -> list[Point]:
        lines = self.evaluations if held_out else self.steps
        return [(line["step"], line[metric]) for line in lines if isinstance(line.get(metric), int | float)]

    def band(self, metric: str) -> list[tuple[float, float, float]]:
        """The held-out intervals."""
        found = ((line["step"], line.get("intervals", {}).get(metric, [None])) for line in self.evaluations)
        return [(step, *interval) for step, interval in found if None not in interval]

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


def _readable(group: Line) -> Line:
    return {
        "answer": None,
        **group,
        "responses": [reply_text(each) for each in group.get("exchanges", ())] or group["responses"],
        "criteria": with_penalties_marked(group),
        "prompt": as_plain_text(group["prompt"]),
    }
