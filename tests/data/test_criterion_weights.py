"""A criterion's weight is read under any name that other tools give it, or the row is refused."""

import pytest

from cort_jax import UserError
from cort_jax.data.sources import load_rows

HOURS, PHONE = "Gives the hours.", "Invents a number."


def rubric_of(record, columns=None):
    [row] = load_rows([{"prompt": "When?", **record}], columns=columns)
    return [(each.text, each.weight) for each in row.rubric]


def criteria(text, weight, **notes):
    return [{text: HOURS, weight: 4, **notes}, {text: PHONE, weight: "-4", **notes}]


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        ({"rubric": criteria("criterion", "score", rubric_item_id=7)}, None),
        ({"rubric": criteria("criterion", "weight", score=1, description="A note.")}, None),
        ({"rubric": criteria("description", "weight", title="Facts")}, None),
        ({"rubric": criteria("requirement", "weight")}, None),
        ({"rubric": criteria("point", "weight")}, None),
        ({"rubric": criteria("description", "weight")}, {"rubric": "rubric.*.description"}),
        ({"marking": criteria("says", "Points", id=3)}, {"rubric": "marking.*.says"}),
        (
            {"marking": [{"says": {"en": HOURS}, "score": 4}, {"says": {"en": PHONE, "weight": -4}}]},
            {"rubric": "marking.*.says.en"},
        ),
        ({"rubric": [HOURS, PHONE], "weights": "[4, -4]"}, None),
        ({"rubric": [HOURS, {"text": PHONE}], "w": [4, -4]}, {"rubric_weights": "w"}),
    ],
)
def test_a_penalty_stays_a_penalty(record, columns):
    assert rubric_of(record, columns) == [(HOURS, 4), (PHONE, -4)]


@pytest.mark.parametrize("columns", [None, {"rubric": "rubric.*.criterion"}])
@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ({"value": -4}, "`value` of -4 may be one"),
        ({"importance": "high"}, "`importance` of 'high' may be one"),
        ({"meta": {"weight": -4}}, "`weight` of -4 may be one"),
        ({"score": None}, "`score` value is empty"),
        ({"weight": 4, "is_penalty": True}, "makes it a penalty"),
        ({"type": "Negative"}, "makes it a penalty"),
    ],
)
def test_a_note_that_may_bear_on_the_weight_is_refused(notes, message, columns):
    with pytest.raises(UserError, match=f"row 1: criterion 1: .*{message}"):
        rubric_of({"rubric": [{"criterion": PHONE, **notes}]}, columns)


def test_a_list_of_weights_has_one_for_each_criterion_and_a_lone_number_is_no_list():
    with pytest.raises(UserError, match=r"2 criteria, and the weights \[4\]"):
        rubric_of({"rubric": [HOURS, PHONE], "points": [4]})
    assert rubric_of({"rubric": [HOURS], "points": 10}) == [(HOURS, 1)]
