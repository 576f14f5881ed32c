"""What a rule asks of a response, and the check that decides it."""

from dataclasses import dataclass, field
from typing import Any

from cort_jax.verifiers import constraints

_BANS = {
    "comma": "punctuation:no_comma",
    "exclamation mark": "punctuation:punctuation_exclamation",
    "full stop": "punctuation:punctuation_dot",
}


class Unclear(Exception):
    """A rule has two readings, or cannot be met. The message says how to reword it."""


@dataclass(frozen=True)
class Check:
    """A built-in check with its arguments."""

    name: str
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Limit:
    """Inclusive bounds on a count of one unit: in the whole response, or in each `part`."""

    unit: str
    least: int = 0
    most: int | None = None
    part: str | None = None

    @property
    def is_possible(self) -> bool:
        return self.most is None or self.least <= self.most

    def joined(self, other: "Limit") -> "Limit":
        """The counts that both allow."""
        most = min((each for each in (self.most, other.most) if each is not None), default=None)
        return Limit(self.unit, max(self.least, other.least), most, self.part)


Demand = Check | Limit


def check_of(demand: Demand) -> Check:
    """A benchmark's check where one means just this, and otherwise a house check."""
    if isinstance(demand, Check):
        return demand
    unit, least, most = demand.unit, demand.least, demand.most
    is_range = least > 0 and most is not None
    if demand.part:
        return _house_check(demand)
    if most == 0 and unit in _BANS:
        return Check(_BANS[unit])
    if is_range and unit == "word":
        return Check("count:word_count_range", {"min_words": least, "max_words": most})
    if not is_range and unit in ("word", "sentence"):
        relation, number = ("at least", least) if most is None else ("less than", most + 1)
        return Check(f"length_constraints:number_{unit}s", {"relation": relation, f"num_{unit}s": number})
    return _house_check(demand)


def _house_check(limit: Limit) -> Check:
    if limit.part:
        return Check("house:each_at_most", {"N": limit.most, "unit": limit.unit, "part": limit.part})
    if limit.most is None:
        return Check("house:at_least", {"N": limit.least, "unit": limit.unit})
    if limit.least:
        return Check("house:between", {"least": limit.least, "most": limit.most, "unit": limit.unit})
    return Check("house:at_most", {"N": limit.most, "unit": limit.unit})


def wording_of(demand: Demand) -> str:
    """A limit is worded with inclusive bounds, whichever check decides it."""
    check = demand if isinstance(demand, Check) else _house_check(demand)
    return constraints.describe(check.name, check.args)


def required_phrases(demand: Demand) -> list[list[str]]:
    """For each text that a response must hold, its alternatives."""
    if isinstance(demand, Limit):
        return []
    if demand.name in ("house:starts_with", "house:ends_with", "house:includes_one_of"):
        return [demand.args["phrases"]]
    if demand.name == "keywords:existence":
        return [[keyword] for keyword in demand.args["keywords"]]
    if demand.name == "keywords:word_once" or demand.args.get("relation") == "at least":
        return [[demand.args["keyword"]]]
    if demand.name == "format:options":
        return [demand.args["options"].split("/")]
    return [[demand.args[key]] for key in ("postscript_marker", "last_word") if key in demand.args]
