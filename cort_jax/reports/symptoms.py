"""The signs that a run is going wrong, in plain words."""

import math
from collections.abc import Sequence
from statistics import fmean

from cort_jax.reports.charts import Point
from cort_jax.reports.history import History, Line
from cort_jax.reports.verdict import failure, stock_phrase

_MOSTLY = 0.5
_COLLAPSED = {"length": 0.4, "entropy": 0.25}
_EARLY_STEPS = 5
_RECENT_STEPS = 10
_NEAR_AN_END = 0.25
_FLAT_WEIGHTS = 1e-4  # a std; real rubrics give about 0.05


class SymptomWatch:
    """Gives each warning once, while a run trains."""

    def __init__(self, steps: Sequence[Line], evaluations: Sequence[Line], last_step: int) -> None:
        self._steps, self._evaluations, self._last_step = list(steps), evaluations, last_step
        self._given: set[str] = set()
        self._next_look = _EARLY_STEPS
        self._first_step = steps[-1]["step"] + 1 if steps else 1

    def after_step(self, line: Line) -> list[str]:
        self._steps.append(line)
        if line["step"] < min(self._next_look, self._last_step):
            return []
        self._next_look = line["step"] + 1 + line["step"] // 100  # a look reads every step so far
        return self._new_warnings()

    def after_evaluation(self, evaluations: Sequence[Line]) -> list[str]:
        self._evaluations = evaluations
        found = self._new_warnings() if len(self._steps) >= min(_EARLY_STEPS, self._last_step) else []
        failed = failure(evaluations)
        # At the last step, the closing summary says it.
        if failed and "failed" not in self._given and evaluations[-1]["step"] < self._last_step:
            self._given.add("failed")
            return [failed, *found]
        return found

    def _new_warnings(self) -> list[str]:
        # One unlucky step must not raise an alarm. At the end, the rule is that of the report.
        fewest = 1 if len(self._steps) >= self._last_step else _EARLY_STEPS
        found = _symptoms(History("", self._steps, self._evaluations), fewest, self._first_step)
        new = [text for name, text in found.items() if name not in self._given]
        self._given |= found.keys()
        return new


def warnings_for(run: History) -> list[str]:
    changed = max((line["first_step"] for line in run.settings), default=1)
    found = list(_symptoms(run, fewest=1, first_step=changed).values())
    return [failed, *found] if (failed := failure(run.evaluations)) else found


def _symptoms(run: History, fewest: int, first_step: int) -> dict[str, str]:
    """Steps before `first_step` may have had other settings, so they say nothing of how it is now."""
    found = {}

    def recent(name: str) -> tuple[float, str]:
        """The mean over the last few steps, and which those are. It is 0 while they are too few."""
        points = [point for point in run.curve(name) if point[0] >= first_step]
        points = points[-max(fewest, min(_RECENT_STEPS, round(len(run.steps) / 5))) :]
        if len(points) < fewest:
            return 0, ""
        first, last = points[0][0], points[-1][0]
        steps = f"steps {first} to {last}" if first < last else f"step {last}"
        return fmean(value for _, value in points), steps

    unscorable, steps = recent("unscorable")
    if unscorable > _MOSTLY:
        found["unscorable"] = (
            f"Mostly unscorable responses: in {steps}, {unscorable:.0%} got no reward, and taught nothing. "
            "Look for a reward function that returns None or NaN, or a judge or checker that fails."
        )
    constant, steps = recent("constant_groups")
    # A teacher also teaches a group whose rewards are all equal.
    if constant > _MOSTLY and not (found or run.curve("distill/kl")):
        found["constant_groups"] = (
            f"Mostly constant groups: in {steps}, all responses got the same reward in {constant:.0%} of the "
            f"groups, so those taught nothing. {_why_constant(run)}"
        )
    truncated, steps = recent("truncated")
    if truncated > _MOSTLY:
        found["truncated"] = (
            f"Mostly truncated responses: in {steps}, {truncated:.0%} hit the length limit, so the reward "
            "judges unfinished text. Raise rollout.max_new_tokens, or reward stopping with "
            "loss.overlong_buffer."
        )
    if phrase := stock_phrase(run.evaluations):
        found["stock_phrase"] = phrase
    early, late = _early_and_late(run.curve("length"), fewest)
    if late < _COLLAPSED["length"] * early:
        found["length"] = (
            f"Length is collapsing, from {early:.0f} tokens to {late:.0f}. Unless you reward brevity, "
            "read the late samples: a near-empty response may satisfy the reward."
        )
    early, late = _early_and_late(run.curve("entropy"), fewest)
    if late < _COLLAPSED["entropy"] * early:
        found["entropy"] = (
            f"Entropy is collapsing, from {early:.2f} to {late:.2f} nats a token, so the model has "
            "nearly stopped exploring. Lower optim.lr, or raise loss.kl_coef."
        )
    return found | _flat_credit(run, fewest) | _held_out_falls(run, fewest)


def _why_constant(run: History) -> str:
    """Places the constant groups' reward between 0 and 1, or else in the range of the run's rewards."""
    rewards = [value for _, value in run.curve("reward")]
    levels = [value for _, value in run.curve("constant_reward")] or rewards or [math.nan]
    level = fmean(levels[-_EARLY_STEPS:])
    low, high = min(rewards + levels), max(rewards + levels)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    place = (level - low) / (high - low) if high > low else math.nan
    if place >= 1 - _NEAR_AN_END:
        return (
            f"That reward is high, {level:.2f}, so the prompts are too easy for the model as it is now. "
            "Stop here, or add harder prompts or criteria."
        )
    if place <= _NEAR_AN_END:
        return (
            f"That reward is low, {level:.2f}, so the prompts are too hard. Add easier ones, give partial "
            "credit, raise rollout.group_size, or resample with loss.sampling_rounds."
        )
    return (
        f"That reward averages {level:.2f}: either each prompt is always or never solved, or the reward "
        "cannot tell responses apart. Read samples.jsonl, and raise rollout.temperature or group_size."
    )


def _flat_credit(run: History, fewest: int) -> dict[str, str]:
    """The spread is divided by the ramp, which keeps it small on purpose in the first steps."""
    spreads = [
        (line["step"], line["cort/weight_std"] / line["cort/ramp"])
        for line in run.steps
        if line.get("cort/ramp") and line.get("constant_groups") != 1
    ]
    if not spreads or (spread := _early_and_late(spreads, fewest)[1]) > _FLAT_WEIGHTS:
        return {}
    text = (
        f"CoRT's weights have no spread (their std is {spread:.1g}), so this run trains as plain GRPO does. "
        "The criteria change no token's probability: see in `cort check` whether the two prompts differ."
    )
    return {"flat_credit": text}


def _held_out_falls(run: History, fewest: int) -> dict[str, str]:
    """The fall from the best evaluation must exceed half the width of the last one's interval."""
    scores = run.curve("reward", held_out=True)
    if not scores:
        return {}
    (peak_step, peak), (last_step, last) = max(scores, key=lambda point: point[1]), scores[-1]
    noise = next(((high - low) / 2 for step, low, high in run.band("reward") if step == last_step), 0)
    trained = run.curve("reward") or [(step, -loss) for step, loss in run.curve("loss")]
    early, late = _early_and_late([point for point in trained if peak_step < point[0] <= last_step], fewest)
    if peak - last <= noise or late <= early:
        return {}
    text = (
        f"The reward rises while the held-out score falls: after step {peak_step}, training went from "
        f"{early:.3f} to {late:.3f} and held-out from {peak:.3f} to {last:.3f}. The model may be overfitting "
        "the prompts or exploiting the reward. Read the late samples, and prefer an earlier checkpoint."
    )
    return {"held_out": text}


def _early_and_late(curve: Sequence[Point], fewest: int) -> tuple[float, float]:
    """Late is the last fifth of the steps, and early the first fifth up to five; each at least `fewest`."""
    values = [value for _, value in curve] or [0.0]
    count = max(fewest, round(len(values) / 5))
    return fmean(values[: min(count, _EARLY_STEPS)]), fmean(values[-count:])
