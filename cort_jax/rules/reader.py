"""Reads one rule: tries ever freer forms of it, until checks mean all of one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from cort_jax.rules.asides import without_asides
from cort_jax.rules.clauses import Entangled, divide, read_clause
from cort_jax.rules.counts import ALWAYS_PRESENT
from cort_jax.rules.demands import Limit, Unclear
from cort_jax.rules.quotations import Quotations
from cort_jax.rules.readings import Reading, combined
from cort_jax.rules.subjects import with_reply_named
from cort_jax.rules.verbs import with_plain_verb

_MOST_VERBS = 3


def read_rule(rule: str) -> Reading:
    """Raises `Unclear` for a rule that has two readings."""
    quotations = Quotations(rule)
    reading = _best_reading(quotations)
    if not reading.demands:
        return Reading(judged=[rule])
    for demand in reading.demands:
        if isinstance(demand, Limit) and not _can_be_met(demand):
            raise Unclear("no response can meet it. Check its numbers.")
    return reading


def _best_reading(quotations: Quotations) -> Reading:
    """The first form of the rule that can be checked whole, or else the first that can be in part."""
    partial = Reading()
    for text, changes in _plainer_forms(quotations.masked, quotations.phrases):
        quotations.masked = text
        try:
            clauses, doubt = divide(quotations)
            reading = combined(clauses, quotations)
        except Entangled:
            continue  # a doubt does not matter in a rule that goes to the judge whole
        if doubt:
            raise doubt
        left_out = [*reading.left_out, *map(quotations.unmasked, changes.left_out)]
        reading = replace(changes, demands=reading.demands, judged=reading.judged, left_out=left_out)
        if reading.demands and not reading.judged:
            return reading
        if reading.demands and not (partial.demands or reading.named or reading.verb):
            partial = reading
    return partial


def _plainer_forms(rule: str, phrases: Sequence[str]) -> Iterator[tuple[str, Reading]]:
    """From the rule as written to ever freer forms of it, each with a record of what was changed."""
    rest, asides = without_asides(rule, lambda text: _is_checkable(text, phrases))
    forms = {rule: Reading()}
    forms.setdefault(rest, Reading(left_out=asides))
    for text, changes in list(forms.items()):
        renamed, named = with_reply_named(text)
        forms.setdefault(renamed, replace(changes, named=named))
    yield from forms.items()
    for text, changes in forms.items():
        for plain, verb in islice(with_plain_verb(text), _MOST_VERBS):
            yield plain, replace(changes, verb=verb)


def _is_checkable(text: str, phrases: Sequence[str]) -> bool:
    try:
        return any(read_clause(form, phrases, None) for form in (text, with_reply_named(text)[0]))
    except Unclear:
        return True


def _can_be_met(limit: Limit) -> bool:
    return limit.is_possible and not (limit.most == 0 and limit.unit in ALWAYS_PRESENT)
