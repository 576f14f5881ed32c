import time

import pytest

import cort_jax
from cort_jax.errors import UserError
from cort_jax.verifiers.constraints import describe, passes, validate
from cort_jax.verifiers.constraints.unfinished import is_void_in_a_loop, is_void_when_cut_off
from cort_jax.verifiers.constraints.units import UNITS

# A unit, a text, and how many a reader finds in it.
COUNTS = [
    ("character", " Hi, you. ", 8),
    ("word", "Don't over-think it.", 3),
    ("sentence", "Ask Dr. Lee. She knows!", 2),
    ("paragraph", "One.\nStill one.\n\n\nTwo.", 2),
    ("line", "One\n\nTwo\n", 2),
    ("bullet point", "- a\n  * **b**\n• c\n**bold**\n* * *\n-5 degrees", 3),
    ("numbered item", "1. a\n2) b\n3.5 is a number", 2),
    ("list item", "1. a\n- b\nc", 2),
    ("heading", "# A\n### B\n#tag\nOrder # 5", 2),
    ("bold phrase", "**a b** and __c__, 2 ** 3", 2),
    ("italic phrase", "*a* and _b_, **c**, snake_case_name, 2 * 3 * 4", 2),
    ("code block", "```py\na\n```\n```\nunclosed", 2),
    ("table", "| a | b |\n|---|---|\n| 1 | 2 |\n\na | b\n---", 1),
    ("Markdown mark", "# A\n- `b` [c](d)", 4),
    ("Markdown mark", "Order #5 costs 2 * 3.\n1. Pay (today).", 0),
    ("HTML tag", '<a href="x">b</a><br/> if a < b > c', 3),
    ("link", "https://a.example/b, www.a.example or help.acme.com/x; not sam@acme.com or a.b", 3),
    ("email address", "sam.lee@acme.example, not @sam", 1),
    ("hashtag", "#win, order #5, C# and a.example/#top", 1),
    ("emoji", "👍🏽 👨‍👩‍👧 🇫🇷 ❤️ and 5 # © ™", 4),
    ("digit", "12 or ٣", 3),
    ("capital letter", "Éa B", 2),
    ("lowercase letter", "Éa b", 2),
    ("all-caps word", "I said STOP, A4 is OK", 2),
    ("contraction", "It's Sam's; we’ll see, don't go", 3),
    ("question", "Why?? See a.example/?q=1. Really？", 2),
    ("question mark", "Why?? No", 2),
    ("exclamation mark", "Hi! 好！", 2),
    ("comma", "a, b，c", 2),
    ("full stop", "A. B。", 2),
    ("semicolon", "a; b: c", 1),
    ("colon", "a; b: c", 1),
    ("em dash", "a—b – c - d", 1),
    ("en dash", "a—b – c - d", 1),
    ("hyphen", "a—b – c-d", 1),
    ("ellipsis", "So... well… no.", 2),
    ("parenthesis", "a (b) c", 1),
    ("quotation mark", "He said “no”, isn't it", 2),
    ("asterisk", "*a*", 2),
    ("ampersand", "R&D", 1),
]


def test_every_unit_has_an_example():
    assert {unit for unit, _, _ in COUNTS} == set(UNITS)


@pytest.mark.parametrize(("unit", "text", "count"), COUNTS)
def test_bounds_are_inclusive(unit, text, count):
    assert passes("house:between", {"least": count, "most": count, "unit": unit}, text)
    assert passes("house:at_most", {"N": count, "unit": unit}, text)
    assert passes("house:at_least", {"N": count, "unit": unit}, text)
    assert not passes("house:at_least", {"N": count + 1, "unit": unit}, text)
    assert not count or not passes("house:at_most", {"N": count - 1, "unit": unit}, text)


@pytest.mark.parametrize(
    ("edge", "phrases", "text", "verdict"),
    [
        ("starts", ["Hi", "Hello"], "**hello**, Sam", True),
        ("starts", ["Hi"], "High time", False),
        ("starts", ["Hi"], "Oh, hi", False),
        ("ends", ["Best, Acme"], "Done.\n\n*Best,\nAcme*. 🙂", True),
        ("ends", ["thanks"], "Thanks, Sam", False),
        ("ends", ["bye"], "Goodbye", False),
        ("ends", ["Bye!"], "Bye.", False),
        ("ends", ["?"], "Does that help? 🙂", True),
        ("ends", ["?"], "Does that help? Say so.", False),
    ],
)
def test_starts_and_ends(edge, phrases, text, verdict):
    assert passes(f"house:{edge}_with", {"phrases": phrases}, text) == verdict
    assert passes(f"house:not_{edge}_with", {"phrases": phrases}, text) != verdict


def test_a_limit_on_each_part_and_a_choice_of_phrases():
    text = "One two three. Four.\n- five six"
    limit = {"N": 2, "unit": "words"}
    assert not passes("house:each_at_most", {**limit, "part": "sentence"}, text)
    assert passes("house:each_at_most", {**limit, "part": "Bullet points"}, text)
    assert passes("house:includes_one_of", {"phrases": ["seven", "four"]}, text)
    assert not passes("house:includes_one_of", {"phrases": ["seven", "our"]}, text)


def test_wording_and_wrong_arguments():
    assert describe("house:at_most", {"N": 0, "unit": "ellipsis"}) == "Do not use any ellipses."
    assert describe("house:between", {"least": 1, "most": 1, "unit": "lines"}) == "Use exactly 1 line."
    assert (
        describe("house:between", {"least": 1, "most": 2, "unit": "em dash"}) == "Use from 1 to 2 em dashes."
    )
    with pytest.raises(UserError, match="one of: character, word"):
        validate("house:at_most", {"N": 1, "unit": "smiley"})
    with pytest.raises(UserError, match="no response can pass"):
        validate("house:between", {"least": 3, "most": 2, "unit": "line"})


def test_lengths_and_endings_need_a_whole_response_and_bans_do_not():
    assert is_void_when_cut_off("house:at_most", {"N": 90, "unit": "character"}, True)
    assert is_void_when_cut_off("house:not_ends_with", {"phrases": ["?"]}, True)
    assert not is_void_when_cut_off("house:at_least", {"N": 2, "unit": "paragraph"}, True)
    assert not is_void_in_a_loop("house:at_most", {"N": 0, "unit": "bullet point"})
    rubric = [{"check": "house:at_least", "args": {"N": 20, "unit": "word"}}]
    assert cort_jax.score([{"rubric": rubric, "response": "so it goes on " * 20}])[0]["reward"] == 0


@pytest.mark.parametrize("piece", ["*", "a.", "[", "<a ", "_a", " ", "\n", "-", "`", "a@", "**a"])
def test_counting_is_quick_on_degenerate_text(piece):
    start = time.process_time()
    for count in UNITS.values():
        count("x" + piece * 20_000 + "x")
    assert time.process_time() - start < 3
