"""Which responses take a form that their row does not ask for."""

import pytest

from cort_jax.algorithms.credit.strays import forms_of, needless, unasked
from cort_jax.data.sources import load_rows
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.rubric import RubricReward
from tests.rewards.test_fitting import at_most, check

FORMS = forms_of('"it is old."') | forms_of("IT IS OLD.")
SECTIONS = check("detectable_format:multiple_sections", section_spliter="SECTION", num_sections=2)
BEGUN = [{"role": "user", "content": "Name it."}, {"role": "assistant", "content": "The longest river is"}]


@pytest.mark.parametrize(
    ("prompt", "criterion", "response", "count"),
    [
        ("Name it.", at_most(50), "it is the nile.", 1),
        ("Name it.", at_most(50), '"IT IS THE NILE."', 2),
        ("Name it.", at_most(50), "It is the Nile.", 0),
        ("Name it.", at_most(50), "yes", 0),
        ("Name it.", at_most(50), "A", 0),
        ("Name it.", at_most(50), "```python\nprint(1)\n```", 0),
        ("Name it.", at_most(50), '{"river": "nile", "km": 6650}', 0),
        ("Name it.", at_most(50), "人工智能 AI 是计算机科学的分支。", 0),
        ("Name it.", SECTIONS, "SECTION 1: THE NILE\nIt is long.\nSECTION 2: THE SEINE\nIt is not.", 0),
        (BEGUN, at_most(50), " hard to name. Many say the Nile.", 0),
    ],
)
def test_only_prose_that_could_do_without_its_form_strays(prompt, criterion, response, count):
    [row] = load_rows([{"prompt": prompt, "rubric": [criterion]}])
    reward = RubricReward(RewardConfig())
    assert len(needless(unasked(FORMS, reward, row), response, reward, row)) == count
