"""What a run prints at its end: held-out responses and figures from before and after training."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from cort_jax.data.criteria import with_penalties_marked
from cort_jax.intervals import change_interval, is_share
from cort_jax.reports.verdict import QUALITY

_SHOWN_RESPONSES = 4
_SHOWN_CHARACTERS = 600


def headlines(names: Collection[str]) -> list[str]:
    wanted = ("loss", "margin") if "loss" in names else ("reward", "csr", "aon", "accuracy")
    return [name for name in wanted if name in names]


def before_and_after(before: Sequence[dict[str, Any]], after: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Lines on two evaluations' records: the first responses, and the paired change in each figure."""
    old_prompts, new_prompts = ([row["rendered_prompt"] for row in rows] for rows in (before, after))
    if not before or old_prompts != new_prompts:
        return
    shown = _SHOWN_RESPONSES if "responses" in before[0] else 0
    for old, new in zip(before[:shown], after[:shown], strict=True):
        yield ""
        yield _shortened(old["prompt"] if isinstance(old["prompt"], str) else old["prompt"][-1]["content"])
        yield from (f"  - {text}" for text in with_penalties_marked(new))
        for label, row in (("before", old), ("after ", new)):
            reward = "none" if row["rewards"][0] is None else f"{row['rewards'][0]:.2f}"
            yield f"  {label} ({reward}): {_shortened(row['responses'][0])!r}"
    yield ""
    names = {name for row in before for name in row["metrics"]}
    trained = sum(row["metrics"].get("trained_on", 0) for row in after)
    if trained:
        yield f"These are not held-out figures: {trained:,.0f} of the {len(after):,} rows were trained on."
    for name in [*headlines(names), *QUALITY]:
        values = np.array([[row["metrics"].get(name) for row in rows] for rows in (before, after)], float)
        pairs = values.T[~np.isnan(values).any(0)]
        if len(pairs):
            start, end = pairs.mean(0)
            share = is_share(name, pairs.ravel().tolist(), names)
            yield (
                f"{'Mean' if trained else 'Held-out'} {name} on {len(pairs)} rows: {start:.3f} -> {end:.3f} "
                f"(change {end - start:+.3f}, {_interval(np.diff(pairs)[:, 0].tolist(), share)})"
            )


def _shortened(text: str) -> str:
    """Its two ends, since a loop or a stock phrase shows at the last."""
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]} […] {text[-half:]}"


def _interval(changes: list[float], share: bool) -> str:
    low, high = change_interval(changes, share=share)
    if math.isnan(low):
        return "and an interval needs two rows"
    caveat = "; every row changed alike, so do not trust its width" if math.isclose(low, high) else ""
    return f"paired 95% interval {low:+.3f} to {high:+.3f}{caveat}"
