import re

import pytest

from cort_jax.data.sources import load_rows
from cort_jax.errors import UserError
from cort_jax.verifiers.answers import gold_answer
from cort_jax.verifiers.steps import find_steps


def totals_in(question):
    """Works the story out from its words alone."""
    totals = [int(re.search(r"has (\d+)", question)[1])]
    for event in question.split(". ")[1].split(", then "):
        amount = totals[-1] if "doubles" in event else int(re.search(r"\d+", event)[0])
        totals.append(totals[-1] + (-amount if re.search("eats|sells|gives", event) else amount))
    return totals[1:]


@pytest.mark.parametrize("difficulty", [1, 2, 5])
def test_solutions_follow_from_the_question(difficulty):
    rows = load_rows(f"builtin:arithmetic?difficulty={difficulty}&max_number=9&size=200")
    assert len({row.prompt for row in rows}) == 200
    for row in rows:
        totals = totals_in(row.prompt)
        assert len(totals) == difficulty and min(totals) > 0
        assert [step.value for step in find_steps(row.answer, gold=True)] == totals
        assert gold_answer(row.answer) == str(totals[-1])
        assert max(map(int, re.findall(r"\d+", row.prompt))) <= 9


def test_no_calculation_is_in_both_splits():
    def calculations(query):
        rows = load_rows(f"builtin:arithmetic?difficulty=1&{query}")
        return {tuple(re.findall("<<.*?>>", row.answer)) for row in rows}

    assert not calculations("split=train&seed=1") & calculations("split=eval&seed=2")


def test_the_seed_decides_the_rows():
    first, again, other = (load_rows(f"builtin:arithmetic?size=5&seed={seed}") for seed in (1, 1, 2))
    assert first == again
    assert first[0].prompt != other[0].prompt
    assert all(re.search(r"has \d+ .* buys \d+ more, then eats \d+\.", row.prompt) for row in first)


def test_more_questions_than_exist_are_refused():
    with pytest.raises(UserError, match="raise max_number"):
        load_rows("builtin:arithmetic?difficulty=1&max_number=5&split=eval&size=100000")
