import pytest

from cort_jax.data.sources import load_rows
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.fitting import fit
from cort_jax.rewards.rubric import RubricReward

QUESTION = "What is the capital of France?"
ANSWER = "The capital is Paris. It lies on the Seine, in the north. Millions live there. It is old."


def check(name, weight=1, **args):
    return {"text": name, "check": name, "args": args, "weight": weight}


def starts(phrase):
    return check("house:starts_with", phrases=[phrase])


def at_most(words):
    return check("house:at_most", N=words, unit="word")


KEYWORD = check("keywords:existence", keywords=["lovely"])


def fitted(rubric, answer=ANSWER, finished=True, samples=("No idea.",), prompt=QUESTION):
    [row] = load_rows([{"prompt": prompt, "rubric": rubric}])
    reward = RubricReward(RewardConfig.model_validate({}))
    return fit(reward, row, answer, finished, samples, lambda text: len(text) < 120)


@pytest.mark.parametrize(
    ("rubric", "text", "ends"),
    [
        ([at_most(50)], ANSWER, True),
        ([at_most(5)], "The capital is Paris.", True),
        ([starts("Well"), at_most(6)], "Well, the capital is Paris.", True),
        ([starts("Thanks for asking"), at_most(8)], "Thanks for asking. The capital is Paris.", True),
        ([starts("Well"), check("punctuation:no_comma"), at_most(6)], "Well. The capital is Paris.", True),
        ([check("punctuation:no_comma")], ANSWER.replace(",", ""), True),
        ([check("change_case:english_lowercase")], ANSWER.lower(), True),
        ([check("house:ends_with", phrases=["Best, Jo"])], f"{ANSWER} Best, Jo", True),
        (
            [check("keywords:forbidden_words", forbidden_words=["Millions"])],
            ANSWER.replace("Millions live there. ", ""),
            True,
        ),
        (
            [check("keywords:existence", -1, keywords=["Seine"])],
            "The capital is Paris. Millions live there. It is old.",
            True,
        ),
        # A keyword is left to the policy: appending it would teach a list of words.
        ([starts("Well"), KEYWORD], "Well, the capital is Paris.", False),
        ([check("house:at_least", N=1, unit="question")], "The capital is Paris.", False),
    ],
)
def test_the_answer_gets_the_least_edit_that_the_criteria_need(rubric, text, ends):
    assert fitted(rubric)[:2] == (text, ends)


FIRST_TWO = "The capital is Paris. It is old."
TITLE = check("detectable_format:title")
QUOTED = check("startend:quotation")
JSON = check("detectable_format:json_format")


@pytest.mark.parametrize(
    ("rubric", "text", "marks"),
    [
        ([QUOTED], f'"{FIRST_TWO}"', ['"', '"']),
        ([TITLE], f"<<Capital France>>\n\n{FIRST_TWO}", ["<<Capital France>>"]),
        ([JSON], f'{{"answer": "{FIRST_TWO}"}}', ['{"answer": "', '"}']),
        (
            [check("detectable_content:postscript", postscript_marker="P.S.")],
            "The capital is Paris.\n\nP.S. It is old.",
            ["P.S."],
        ),
        (
            [QUOTED, TITLE, check("house:ends_with", phrases=["Bye."])],
            f'"<<Capital France>>\n\n{FIRST_TWO} Bye."',
            ["Bye.", '"<<Capital France>>', '"'],
        ),
    ],
)
def test_a_layout_is_added_where_a_criterion_needs_one(rubric, text, marks):
    found = fitted(rubric, FIRST_TWO)
    assert found[:2] == (text, True)
    assert [text[part].strip() for part in found.dictated] == marks
    assert "Paris" in found.lead and "old" not in found.lead


def test_a_layout_is_not_added_for_its_words():
    for rule in (check("keywords:existence", keywords=["France"]), check("house:at_least", N=8, unit="word")):
        assert fitted([rule], FIRST_TWO).text.startswith("The capital is Paris.")


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (QUOTED, '"The capital is Paris.'),
        (TITLE, "<<Capital France>>\n\nThe capital is Paris."),
        (JSON, '{"answer": "The capital is Paris.'),
        (check("detectable_content:postscript", postscript_marker="P.S."), "The capital is Paris."),
    ],
)
def test_a_mere_start_gets_no_closing_mark(rule, text):
    assert fitted([rule, KEYWORD], FIRST_TWO)[:2] == (text, False)


def test_a_title_does_not_end_an_answer_that_was_cut_off():
    assert fitted([TITLE], finished=False)[:2] == (f"<<Capital France>>\n\n{ANSWER}", False)
    assert fitted([QUOTED], finished=False)[:2] == (f'"{ANSWER}"', True)


def test_a_sign_off_takes_the_case_of_the_answer():
    rubric = [check("change_case:english_lowercase"), check("startend:end_checker", end_phrase="Good luck!")]
    assert fitted(rubric, FIRST_TWO)[:2] == ("the capital is paris. it is old. good luck!", True)


def test_a_short_line_is_not_rehearsed_twice_in_a_row():
    assert fitted([at_most(50)], "The capital is Paris.\n- old\n- old\n- old").text.count("old") == 1


@pytest.mark.parametrize(
    "answer",
    [
        "Near the capital:\nWest Virginia\nVirginia\nOhio",
        "Capital codes:\n121\n21\n7",
        '{\n  "capital": {\n    "name": "Paris"\n  }\n}',
    ],
)
def test_a_line_that_only_ends_like_the_one_before_is_kept(answer):
    assert fitted([at_most(50)], answer).text == answer


@pytest.mark.parametrize(
    "rule", [check("keywords:forbidden_words", forbidden_words=["France"]), at_most(5), starts("Well")]
)
def test_no_layout_is_rehearsed_that_breaks_another_criterion(rule):
    assert fitted([TITLE, rule], FIRST_TWO) is None


def test_an_answer_that_opens_with_a_layout_does_not_get_it_again():
    assert fitted([QUOTED], '"The capital is Paris. It is old. It', finished=False) is None
    assert fitted([JSON], '{\n  "capital": "Paris",\n  "riv', finished=False) is None


def test_the_escapes_of_json_are_not_among_its_marks():
    found = fitted([JSON], "The capital is Paris.\nIt is old.\nGo there.")
    assert [found.text[part] for part in found.dictated] == ['{"answer": "', '"}']


@pytest.mark.parametrize(
    ("prompt", "answer", "title"),
    [
        ("Explain World War 2.", "The war ended in 1945.", "<<World War 2>>"),
        ("बताइए भारत की राजधानी?", "नई दिल्ली", "<<भारत की राजधानी>>"),
    ],
)
def test_a_title_keeps_the_words_of_the_question_whole(prompt, answer, title):
    assert fitted([TITLE], answer, prompt=prompt).text == f"{title}\n\n{answer}"


@pytest.mark.parametrize(
    "answer",
    [
        "The capital is:\nParis",
        "Sure thing. The capital is Paris.",
        "The capital is Paris.\nBest regards,\n[Your Name]",
        'Of the capital he said "It is old. It is big."',
    ],
)
def test_a_postscript_never_takes_what_the_answer_needs(answer):
    assert fitted([check("detectable_content:postscript", postscript_marker="P.S.")], answer) is None


def test_a_name_keeps_its_capital_after_a_comma():
    assert fitted([starts("Well")], "Paris is the one.").text == "Well, Paris is the one."


def test_an_opening_that_no_criterion_spells_out_comes_from_a_sample():
    rubric = [check("house:starts_with", phrases=["Dear"]), check("house:at_least", N=2, unit="line")]
    assert fitted(rubric, "It is Paris.", samples=["Dear reader\nNo idea."]).text.startswith("Dear")


def test_nothing_is_rehearsed_where_the_criteria_rule_the_answer_out():
    assert fitted([check("language:response_language", language="de")]) is None
    assert fitted([at_most(2)]) is None
    assert fitted([at_most(9)], answer=" ") is None


def test_an_answer_that_was_cut_off_teaches_a_stop_only_under_a_limit():
    cut = "The capital is Paris. It lies on the Seine. Millions"
    whole = "The capital is Paris. It lies on the Seine."
    assert fitted([starts("The")], cut, finished=False)[:2] == (whole, False)
    assert fitted([at_most(12)], cut, finished=False)[:2] == ("The capital is Paris.", True)


def test_an_unfinished_start_leaves_room_and_repeats_no_sentence():
    long = "No idea. " * 14
    assert (
        fitted([KEYWORD], samples=[long]).text == "The capital is Paris. It lies on the Seine, in the north."
    )
    assert (
        fitted([at_most(50)], "It is the capital. It is the capital. It is old.").text == "It is the capital."
    )


def test_one_sampled_sentence_may_complete_the_answer_but_an_echo_may_not():
    rubric = [starts("Well"), check("house:at_least", N=1, unit="question"), at_most(12)]
    assert fitted(rubric, samples=[QUESTION, "No idea. Have you been there?"]) == (
        "Well, the capital is Paris. Have you been there?",
        True,
        "Well, the capital is Paris.",
        (slice(0, len("Well,")),),
        None,  # it is not on the topic
    )
    assert not fitted(rubric, samples=[QUESTION]).ends


def test_a_response_never_closes_after_a_colon_or_past_the_limit_on_tokens():
    steps = "In France:\n1. Go north.\n2. Find the river and follow it."
    assert fitted([at_most(6)], steps).text == "In France:\n1. Go north."
    assert fitted([at_most(99)], ANSWER + " Its many museums draw visitors from afar.").text == ANSWER


def test_a_stock_phrase_is_not_rehearsed_but_a_bare_answer_is():
    stock = "I am designed to provide information and help."
    assert fitted([at_most(50)], stock) is None
    assert (
        fitted([KEYWORD], f"{stock} The capital is Paris. It is old.").text
        == f"{stock} The capital is Paris."
    )
    assert fitted([at_most(50)], "Paris.").text == "Paris."


BANNED = check("keywords:forbidden_words", forbidden_words=["unfortunately", "sorry"])


@pytest.mark.parametrize(
    ("rule", "answer", "text"),
    [
        (at_most(99), "For France:\n```js\nif (a) {\n  if (b) {\n  }\n}\n```", None),
        (BANNED, "Unfortunately, France has none. It had one.", "France has none. It had one."),
        (BANNED, "I am sorry to hear it. The capital is Paris.", "The capital is Paris."),
        (BANNED, "France is big. I am sorry it is not Lyon. It is.", "France is big."),
        (
            check("house:at_most", N=2, unit="comma"),
            "France has 2,3,5, you see.",
            "France has 2,3,5 you see.",
        ),
    ],
)
def test_no_edit_changes_what_the_answer_says(rule, answer, text):
    assert fitted([rule], answer).text == (text or answer)


def test_a_denial_is_never_dropped_and_an_initial_ends_no_sentence():
    assert fitted([BANNED], "I am sorry that it is not so. France has one.") is None
    answer = "The capital was planned by Dr. G. Haussmann."
    assert fitted([KEYWORD], f"{answer} It is old.").lead == answer


def test_a_sign_off_does_not_close_an_answer_that_had_room_to_go_on():
    sign_off = check("house:ends_with", phrases=["Best, Jo"])
    assert fitted([sign_off], "France has five. First", finished=False)[:2] == ("France has five.", False)


def test_a_row_that_is_mostly_judged_or_has_no_rubric_is_not_fitted():
    assert fitted([at_most(50), "Be kind.", "Be right."]) is None
    assert fitted(None) is None
    assert fitted([at_most(50), "Be kind."])
