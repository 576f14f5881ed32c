"""The search for edits, on rubrics that are known to be satisfiable."""

import pytest

from cort_jax.data.sources import load_rows
from cort_jax.instruments.audit.conflicts import conflicting_checks
from cort_jax.instruments.audit.fitting import checks_of, fitted
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.rubric import RubricReward

GOOD = "Bees gather nectar, and dry it in wax cells. That takes them some weeks."


def search(source):
    """The share of rows whose checks are all met by text with no sense, and the conflicts that are named."""
    rubric = RubricReward(RewardConfig())
    met, conflicts = [], []
    for row in load_rows(source):
        checks = checks_of(rubric, row)
        text = fitted("", checks)
        met.append(all(check.is_met(text, False) for check in checks))
        conflicts += [(first.text, second.text) for first, second in conflicting_checks(checks, [text], GOOD)]
    return sum(met) / len(met), conflicts


@pytest.mark.parametrize("level", ["easy", "short", pytest.param("hard", marks=pytest.mark.slow)])
def test_the_built_in_rubrics_are_met_and_have_no_conflict(level):
    met, conflicts = search(f"builtin:constraints?level={level}&size=20")
    print(level, met, conflicts)
    assert met >= 0.75 and not conflicts


@pytest.mark.slow
def test_ifeval(test_data):
    met, conflicts = search(str(test_data / "ifeval" / "input_data.jsonl"))
    print(f"all checks met on {met:.1%} of the rows; {len(conflicts)} conflicts named", *conflicts, sep="\n")
    assert met >= 0.75 and len(conflicts) <= 5
