"""Whether training made the answers worse, and which step is the best. Both are read from `eval.jsonl`."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

Line = dict[str, Any]

QUALITY = {
    "quality/loops": "Share of responses that loop",
    "quality/sameness": "Sameness of responses to different questions",
    "quality/relevance": "Relevance of a response to its question",
    "quality/kl": "KL from the start, nats a token",
}

# The least change that counts. It must also lie beyond the noise of the two evaluations.
_MORE_LOOPS = 0.15
_MORE_SAMENESS = 0.3
_LESS_RELEVANCE = 0.25
_LESS_ACCURACY = 0.1
_MORE_WITHOUT_REWARD = 0.1
# Relevance must also fall to this share of its start, since a shorter answer has somewhat less.
_RELEVANCE_LOST = 0.5
# Criteria can make good answers share a sentence, so sameness counts only below this share of the relevance.
_RELEVANCE_HELD = 0.75
_SOME_RELEVANCE = 0.2


class Change(NamedTuple):
    """`noise` is the half-width of the change's 95% interval towards 0. A figure that is absent is NaN."""

    before: float
    after: float
    noise: float

    @classmethod
    def of(cls, name: str, start: Line, line: Line) -> "Change":
        """Newcombe's interval, from the two evaluations' own. It ignores their pairing, so it errs wide."""
        before, before_low, before_high = _figure(start, name)
        after, after_low, after_high = _figure(line, name)
        if after > before:
            return cls(before, after, math.hypot(before_high - before, after - after_low))
        return cls(before, after, math.hypot(before - before_low, after_high - after))

    def rose(self, least: float) -> bool:
        return self.after - self.before >= least and self.after - self.before > self.noise

    def fell(self, least: float) -> bool:
        return self.before - self.after >= least and self.before - self.after > self.noise

    def __str__(self) -> str:
        return f"from {self.before:.2f} to {self.after:.2f}"


def _figure(line: Line, name: str) -> list[float]:
    """Its mean, and the ends of its interval."""
    values = [line.get(name), *line.get("intervals", {}).get(name, [None, None])]
    return [math.nan if value is None else value for value in values]


def comparable(evaluations: Sequence[Line]) -> list[Line]:
    """The evaluations that were measured as the last one was, with the starting model's as step 0.

    Where a resumed run measures in another way, its first line has the starting model's figures in `start`.
    """
    return stretches(evaluations)[-1]


def stretches(evaluations: Sequence[Line]) -> list[list[Line]]:
    """`comparable`, for each way in which the run has been measured."""
    found: list[list[Line]] = [[]]
    for line in evaluations:
        if "start" in line:
            found.append([{"step": 0, **line["start"]}] if line["start"] else [])
        found[-1].append({name: value for name, value in line.items() if name != "start"})
    return found


def faults(start: Line, line: Line) -> list[str]:
    """The ways in which the answers of `line` are worse than those of `start`, in any held-out set."""
    prefixes = [name.removesuffix("quality/loops") for name in line if name.endswith("quality/loops")]
    named = [prefix for prefix in prefixes if prefix]  # the bare figures repeat the first set's
    return [fault for prefix in named or prefixes for fault in _faults_in(prefix, start, line)]


def _faults_in(prefix: str, start: Line, line: Line) -> Iterator[str]:
    loops, sameness, relevance, accuracy = (
        Change.of(prefix + name, start, line)
        for name in ("quality/loops", "quality/sameness", "quality/relevance", "accuracy")
    )
    if loops.rose(_MORE_LOOPS):
        yield f"more responses loop ({prefix}quality/loops went {loops})"
    for name, fault in (("failed_rollouts", "more roll-outs fail"), ("unscorable", "more get no reward")):
        if (share := Change.of(prefix + name, start, line)).rose(_MORE_WITHOUT_REWARD):
            yield f"{fault} ({prefix}{name} went {share})"
    if accuracy.fell(_LESS_ACCURACY):
        yield f"fewer are right ({prefix}accuracy went {accuracy})"
    if accuracy.rose(0):  # labels outrank the figures that stand in for them
        return
    if relevance.fell(_LESS_RELEVANCE) and relevance.after <= _RELEVANCE_LOST * relevance.before:
        yield f"responses depend less on their questions ({prefix}quality/relevance went {relevance})"
    still_relevant = relevance.after >= max(_SOME_RELEVANCE, _RELEVANCE_HELD * relevance.before)
    if sameness.rose(_MORE_SAMENESS) and not still_relevant:
        yield f"different questions get the same words ({prefix}quality/sameness went {sameness})"


def failure(evaluations: Sequence[Line]) -> str | None:
    """A sentence that says so, if the last evaluation's answers are worse than the starting model's."""
    lines = comparable(evaluations)
    if not (found := _faults_since_start(lines, lines[-1]) if lines else []):
        return None
    reward = Change.of("reward", lines[0], lines[-1])
    score = f"Its score rose, {reward}, while its" if reward.after > reward.before else "Its"
    return (
        f"The run has failed as of step {lines[-1]['step']}. {score} answers got worse: "
        f"{'; '.join(found)}. Read the responses. Lower optim.lr, stop earlier, or add criteria "
        "that such responses fail."
    )


def stock_phrase(evaluations: Sequence[Line]) -> str | None:
    """A warning for responses that have come to share a phrase, though they still address their questions."""
    lines = comparable(evaluations)
    if not lines or lines[0]["step"] or _faults_since_start(lines, lines[-1]):
        return None
    if not (sameness := Change.of("quality/sameness", lines[0], lines[-1])).rose(_MORE_SAMENESS):
        return None
    return (
        f"Responses to different questions share a phrase that no criterion dictates: quality/sameness went "
        f"{sameness}. Read them, to see whether it belongs there."
    )


def best_step(evaluations: Sequence[Line], steps: Collection[int]) -> int | None:
    """Of `steps`, the trained one with the highest reward whose answers are no worse than at the start."""
    lines = comparable(evaluations)
    rewards = {
        line["step"]: -math.inf if line.get("reward") is None else line["reward"]
        for line in lines
        if line["step"] and line["step"] in steps and not _faults_since_start(lines, line)
    }
    return max(rewards, key=lambda step: (rewards[step], step), default=None)


def _faults_since_start(lines: Sequence[Line], line: Line) -> list[str]:
    return [] if lines[0]["step"] else faults(lines[0], line)
