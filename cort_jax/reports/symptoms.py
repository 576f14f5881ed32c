"""The signs that a run is going wrong, in plain words."""

from collections.abc import Sequence
from statistics import fmean

from cort_jax.reports.charts import Point
from cort_jax.reports.history import History

_MOSTLY = 0.5
_COLLAPSED = {"length": 0.4, "entropy": 0.25}


def warnings_for(run: History) -> list[str]:
    """Late is the last fifth of the steps, and early the first fifth, up to five steps."""
    found = []
    if (share := _early_and_late(run.curve("constant_groups"))[1]) > _MOSTLY:
        found.append(
            f"Mostly constant groups: in {share:.0%} of late groups all responses got the same reward, so "
            "they taught nothing. The prompts are too easy or too hard. Change them, raise "
            "rollout.group_size, or resample with loss.sampling_rounds."
        )
    if (share := _early_and_late(run.curve("truncated"))[1]) > _MOSTLY:
        found.append(
            f"Mostly truncated responses: {share:.0%} of late ones hit the length limit, so the reward "
            "judges unfinished text. Raise rollout.max_new_tokens, or reward stopping with "
            "loss.overlong_buffer."
        )
    early, late = _early_and_late(run.curve("length"))
    if late < _COLLAPSED["length"] * early:
        found.append(
            f"Length is collapsing, from {early:.0f} tokens to {late:.0f}. Unless you reward brevity, "
            "read the late samples: a near-empty response may satisfy the reward."
        )
    early, late = _early_and_late(run.curve("entropy"))
    if late < _COLLAPSED["entropy"] * early:
        found.append(
            f"Entropy is collapsing, from {early:.2f} to {late:.2f} nats a token, so the model has "
            "nearly stopped exploring. Lower optim.lr, or raise loss.kl_coef."
        )
    return found + _held_out_falls(run)


def _held_out_falls(run: History) -> list[str]:
    """The fall from the best evaluation must exceed half the width of the last one's interval."""
    scores = run.curve("reward", held_out=True)
    if not scores:
        return []
    (peak_step, peak), (last_step, last) = max(scores, key=lambda point: point[1]), scores[-1]
    noise = next(((high - low) / 2 for step, low, high in run.band("reward") if step == last_step), 0)
    trained = run.curve("reward") or [(step, -loss) for step, loss in run.curve("loss")]
    early, late = _early_and_late([point for point in trained if peak_step < point[0] <= last_step])
    if peak - last <= noise or late <= early:
        return []
    return [
        f"The reward rises while the held-out score falls: after step {peak_step}, training went from "
        f"{early:.3f} to {late:.3f} and held-out from {peak:.3f} to {last:.3f}. The model may be overfitting "
        "the prompts or exploiting the reward. Read the late samples, and prefer an earlier checkpoint."
    ]


def _early_and_late(curve: Sequence[Point]) -> tuple[float, float]:
    values = [value for _, value in curve] or [0.0]
    count = max(1, round(len(values) / 5))
    return fmean(values[: min(count, 5)]), fmean(values[-count:])
