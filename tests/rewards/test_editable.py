"""Criteria that no edit meets: which they are, the prompt that keeps them, and the answer that is kept."""

import pytest

from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig, with_only
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.editable import beyond_edits
from cort_jax.rewards.fitting import fit
from cort_jax.rewards.rubric import RubricReward
from tests.rewards.test_fitting import KEYWORD, at_most, check, starts

REWARD = RubricReward(RewardConfig())
BULLETS = check("detectable_format:number_bullet_lists", num_bullets=2) | {"text": "Use two bullets."}
ITALICS = check("detectable_format:number_highlighted_sections", num_highlights=2) | {
    "text": "Highlight two parts, as in *some words*."
}
SECTIONS = check("detectable_format:multiple_sections", section_spliter="Part", num_sections=2) | {
    "text": "Mark two sections with Part 1 and Part 2."
}
LOWER = check("change_case:english_lowercase") | {"text": "Write in lower case."}


def row_of(rubric, prompt="Describe Paris.", **fields):
    return load_rows([{"prompt": prompt, "rubric": rubric, **fields}])[0]


def test_only_what_prose_and_its_edits_cannot_meet_is_beyond_them():
    editable = [
        *(LOWER, KEYWORD, starts("Well"), at_most(3), check("punctuation:no_comma")),
        *(check("startend:quotation"), check("detectable_format:title"), "Be kind."),
        check("count:word_count_range", min_words=11, max_words=11),
    ]
    beyond = [
        *(BULLETS, ITALICS, SECTIONS, check("detectable_content:number_placeholders", num_placeholders=1)),
        check("language:response_language", language="fr"),
        check("language:response_language", language="en") | {"text": "Answer in English."},
        check("length_constraints:number_words", num_words=300, relation="at least"),
    ]
    found = beyond_edits(REWARD, row_of(editable + beyond))
    assert [each.text for each in found] == [each["text"] for each in beyond]


@pytest.mark.parametrize("split", ["questions", "questions?rules=house", "tickets"])
def test_edits_meet_all_criteria_of_the_study(split):
    assert not any(beyond_edits(REWARD, row) for row in load_rows(f"builtin:{split}"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "Describe Paris.\n\nRequirements:\n- Use two bullets."),
        (
            {"prompt": "Write in lower case. Describe Paris. Use two bullets.", "base_prompt": "On Paris."},
            "Describe Paris. Use two bullets.",
        ),
        (
            {"prompt": "Describe Paris in two small-lettered bullets.", "base_prompt": "Describe Paris."},
            "Describe Paris in two small-lettered bullets.",
        ),
    ],
)
def test_the_prompt_keeps_one_criterion_and_loses_the_other_if_its_words_are_found(fields, expected):
    row = row_of([LOWER, BULLETS], **fields)
    assert with_only(row, row.rubric[1:], PromptConfig()) == expected


@pytest.mark.parametrize(
    ("rubric", "answer", "expected"),
    [
        ([BULLETS, LOWER], "* Paris is old.\n* It is big.\n* It is busy.", "* paris is old.\n* it is big."),
        ([ITALICS], "Paris is *old*. It is *big*.", "Paris is *old*. It is *big*."),
        (
            [SECTIONS],
            "Part 1: Paris is old.\nPart 2: It is big.",
            "Part 1: Paris is old.\nPart 2: It is big.",
        ),
        # Shortening it would drop the second highlight.
        ([ITALICS, at_most(4)], "Paris is *old*. It is *big*.", None),
        ([ITALICS], "Paris is old. It is big.", None),
        ([ITALICS], "Paris has *some words*. It is *big*.", None),
    ],
)
def test_an_answer_is_rehearsed_with_what_it_was_asked_for(rubric, answer, expected):
    row = row_of(rubric)
    found = fit(REWARD, row, answer, True, ["No idea."], lambda text: True, beyond_edits(REWARD, row))
    assert (found and (found.text, found.ends)) == (expected and (expected, True))


def attempted(rubric, prompt, answer, sample="No idea."):
    row = row_of(rubric, prompt)
    return fit(REWARD, row, answer, True, [sample], lambda text: True, beyond_edits(REWARD, row))


def test_an_echo_ends_the_attempt_without_a_stop_and_the_topic_is_no_echo():
    found = attempted([ITALICS], "Describe Paris.", "*Paris* is *old*. Here are some words. It is big.")
    assert found[:2] == ("*Paris* is *old*.", False)
    answer = "* The solar system has eight planets.\n* Jupiter is the largest."
    on_topic = BULLETS | {"text": "Give two bullets about the solar system."}
    assert attempted([on_topic], "Describe the solar system.", answer)[:2] == (answer, True)


def test_only_an_answer_in_the_language_asked_for_is_rehearsed():
    french, english = ([check("language:response_language", language=code)] for code in ("fr", "en"))
    in_french = "Les molécules de l'air diffusent surtout la lumière bleue, qui nous vient donc de partout."
    in_english = "The sky is blue because the air scatters blue light."
    assert attempted(french, "Why is the sky blue in the daytime?", in_french).text == in_french
    assert attempted(french, "Why is the sky blue in the daytime?", in_english, in_french) is None
    assert attempted(english, "天空为什么是蓝色的？", "因为空气散射蓝光。", in_english) is None
