"""A whole file of rules: how each was read, and the criteria that they come to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cort_jax.errors import UserError
from cort_jax.rules.conflicts import find_conflicts
from cort_jax.rules.demands import Demand, Unclear, check_of, wording_of
from cort_jax.rules.files import Line, read_rule_lines
from cort_jax.rules.reader import read_rule
from cort_jax.rules.readings import Reading
from cort_jax.rules.subjects import singular

_PROBLEMS_SHOWN = 20
_ADDED = re.compile(r"(?i)\b(?:add|include|contain|with) an? (\w+(?: \w+)?)")


class Entry(NamedTuple):
    """`reading` is None for a heading."""

    line: Line
    reading: Reading | None


@dataclass(frozen=True)
class Rulebook:
    entries: list[Entry]

    @property
    def demands(self) -> list[Demand]:
        """A demand that several rules make is listed once."""
        every = (demand for _, reading in self.entries if reading for demand in reading.demands)
        return list({repr(demand): demand for demand in every}.values())

    @property
    def judged(self) -> list[str]:
        return list(dict.fromkeys(text for _, reading in self.entries if reading for text in reading.judged))

    def criteria(self) -> list[dict[str, Any]]:
        """As a `rubric` has them. A check keeps its rule's own words, if it is all that the rule asks."""
        criteria: dict[str, dict[str, Any]] = {}
        for line, reading in self.entries:
            if reading is None:
                continue
            is_whole = len(reading.demands) == 1 and not reading.judged
            for demand in reading.demands:
                check = check_of(demand)
                criterion = {"text": line.text if is_whole else wording_of(demand), "check": check.name}
                criteria.setdefault(repr(demand), criterion | ({"args": check.args} if check.args else {}))
            for text in reading.judged:
                criteria.setdefault(text, {"text": f"The response follows this rule: {text}"})
        return list(criteria.values())

    def describe(self) -> Iterator[str]:
        """Each line of the file, and under it how it was read."""
        first_lines: dict[str, int] = {}
        for line, reading in self.entries:
            yield f"{line.number:>3}  {line.text}"
            if reading is None:
                yield "       a heading, not a rule"
                continue
            parts = [f"checked: {wording_of(each)}  [{check_of(each).name}]" for each in reading.demands]
            parts += [f"judged: {text}" for text in reading.judged]
            for part in parts:
                first = first_lines.setdefault(part, line.number)
                yield f"       {part}" + (f"  (as on line {first}; it counts once)" * (first != line.number))
            for named in reading.named:
                yield (
                    f'       note: "{named.name}" is taken to mean every response, and all of it. If it does '
                    'not, start the rule with "If" or say where the part is, and a judge will decide it.'
                )
            if reading.verb:
                yield f'       note: "{reading.verb}" is taken to mean "use".'
            yield from (f"       not scored: {text}" for text in reading.left_out)


def _with_parts_judged(entries: list[Entry]) -> list[Entry]:
    """A file that names two kinds of text, or asks to add the one that it names, is speaking of parts."""
    kinds = {named.kind for _, reading in entries if reading for named in reading.named}
    added = {
        singular(word) for line, _ in entries for part in _ADDED.findall(line.text) for word in part.split()
    }
    parts = kinds if len(kinds) > 1 else kinds & added
    return [
        Entry(line, Reading(judged=[line.text]))
        if reading and any(named.kind in parts for named in reading.named)
        else Entry(line, reading)
        for line, reading in entries
    ]


def read_rulebook(path: Path) -> Rulebook:
    """Raises one `UserError` for all the rules that are unclear or in conflict."""
    entries = []
    problems = []
    for line in read_rule_lines(path):
        try:
            entries.append(Entry(line, None if line.is_heading else read_rule(line.text)))
        except Unclear as unclear:
            problems.append(f"{path}, line {line.number}: {line.text}\n  This is unclear: {unclear}")
    entries = _with_parts_judged(entries)
    stated = [(line, demand) for line, reading in entries if reading for demand in reading.demands]
    for indices in find_conflicts([demand for _, demand in stated]):
        clashing = [stated[index] for index in indices]
        numbers = [str(number) for number in dict.fromkeys(line.number for line, _ in clashing)]
        listed = "".join(f"\n  line {line.number}: {wording_of(demand)}" for line, demand in clashing)
        problems.append(
            f"{path}, line{'s' * (len(numbers) > 1)} {' and '.join(numbers)}: these conflict, so no response "
            f"could meet them. Change or remove one.{listed}"
        )
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        raise UserError("\n".join(problems[:_PROBLEMS_SHOWN]) + f"\nand {more:,} more" * (more > 0))
    return Rulebook(entries)
