"""Variety: the blame for stock phrases, and what it changes in rehearsal."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.data.sources import load_rows
from cort_jax.rewards.sameness import Dictated, stock_phrases
from cort_jax.training.recipe import with_recipe
from tests.tiny_runs import loaded

NOTHING = Dictated.by("", [])


def check(name, **args):
    return {"text": "Obey.", "check": name, "args": args}


ASK = check("house:at_least", N=1, unit="question")


def by_word(stock, text):
    return [(text[start:].split()[0], share) for start, share in sorted(stock.by_word(text).items())]


def test_a_word_takes_the_share_of_other_questions_responses_that_hold_its_phrase():
    groups = [["my own few words"] * 2, ["Can you tell me?", "can you tell"], ["Can you tell us", "No."]]
    stock = stock_phrases(groups, "abc", [NOTHING] * 3)[0]
    expected = [("can", 3 / 4), ("you", 3 / 4), ("tell", 3 / 4), ("me", 1 / 4)]
    assert by_word(stock, "So can you tell me my own few words") == expected


def test_a_repeated_question_and_dictated_words_are_no_stock():
    texts = ["Thanks for writing and see you soon"]
    twice = stock_phrases([texts, texts], "aa", [NOTHING] * 2)[0]
    assert twice.by_word(texts[0]) == {}
    told = stock_phrases([texts, texts], "ab", [Dictated.by('Say "thanks for writing".', [])] * 2)[0]
    assert by_word(told, texts[0]) == [(word, 1) for word in ("and", "see", "you", "soon")]


def test_a_long_response_may_share_three_words_but_no_sentence():
    long = " ".join(f"w{n}" for n in range(200))
    stock = stock_phrases([[""], ["It is one of the two. Can you tell me?"]], "ab", [NOTHING] * 2)[0]
    assert stock.staleness("one of the best") == 1
    assert stock.staleness(f"one of the {long}") == 0
    assert stock.staleness(f"{long} Can you tell me?") == 1


def test_a_common_thai_word_is_no_phrase():
    stock = stock_phrases([[""], ["วันนี้ฝนไม่ตก"]], "ab", [NOTHING] * 2)[0]
    assert (stock.staleness("ฉันไม่ชอบกินปลา"), stock.staleness("วันนี้ฝนไม่ตก")) == (0, 1)


def with_texts(model, rows, groups):
    encode = model.policy.renderer.encode_replies
    return [
        replace(
            rollout,
            texts=texts,
            tokens=(tokens := encode(texts, begun=False)),
            loss_mask=[np.ones(len(ids), bool) for ids in tokens],
            rewards=np.zeros(len(texts)),
            advantages=np.zeros(len(texts)),
            max_new_tokens=128,
        )
        for rollout, texts in zip(model.sample(rows, n=2), groups, strict=True)
    ]


def stretches(model, weights, tokens):
    runs = itertools.groupby(zip(weights, tokens, strict=True), lambda pair: pair[0])
    return [(weight, model.tokenizer.decode([token for _, token in pairs])) for weight, pairs in runs]


def test_the_first_token_of_each_stock_word_is_blamed_and_thinking_is_not(runs):
    rows = [{"prompt": f"Task {name}.", "rubric": [ASK]} for name in "AB"]
    setup, model, _ = loaded(runs.config("credit.variety=3"), rows)
    groups = [["So x y z", "<think>x y z</think>x y w"], ["x y z", "p q r"]]
    rollouts = with_texts(model, rows, groups)
    [first, thinking], [second, fresh] = setup.objective.credit.by_token(rollouts, model)

    def blamed(credit, tokens):
        return [(model.tokenizer.decode([tokens[n]]).strip(), credit[n]) for n in np.flatnonzero(credit)]

    expected = [(word, -3 / 2) for word in "xyz"]
    assert blamed(first, rollouts[0].tokens[0]) == blamed(second, rollouts[1].tokens[0]) == expected
    assert not thinking.any() and not fresh.any()


@pytest.mark.parametrize(
    ("variety", "ending", "weight"), [(0, "Is it so?", 1), (1, "Which task is yours?", 5)]
)
def test_rehearsal_borrows_the_freshest_sentence_on_the_topic(runs, monkeypatch, variety, ending, weight):
    rows = [{"prompt": f"Is task {name} done?", "rubric": [ASK]} for name in "AB"]
    setup, model, _ = loaded(runs.config("credit.rehearsal=5", f"credit.variety={variety}"), rows)
    groups = [
        ["Is it so? So is task A done? Can you name the task?", "Which task is yours?"],
        ["Can you name one?", "No."],
    ]
    rollouts = with_texts(model, rows, groups)
    monkeypatch.setattr(model.policy, "greedy", lambda *_: [("The task is set.", True)] * 2)
    zeros = [[np.zeros(len(ids), np.float32) for ids in each.tokens] for each in rollouts]
    [longer, _], [advantages, _] = setup.objective.credit.with_rehearsal(rollouts, zeros, model)

    assert model.tokenizer.decode(longer.tokens[-1], skip_special_tokens=True) == f"The task is set. {ending}"
    assert advantages[-1][-3] == weight


def test_a_stock_phrase_of_the_starting_model_is_rehearsed_less(runs, monkeypatch):
    rows = [{"prompt": f"Task {name}.", "rubric": [ASK]} for name in "AB"]
    setup, model, _ = loaded(runs.config("credit.rehearsal=4", "credit.variety=1"), rows)
    rollouts = with_texts(model, rows, [["No.", "No."], ["x y z", "No."]])
    monkeypatch.setattr(model.policy, "greedy", lambda *_: [("The task has x y z in it.", True)] * 2)
    zeros = [[np.zeros(len(ids), np.float32) for ids in each.tokens] for each in rollouts]
    [longer, _], [advantages, _] = setup.objective.credit.with_rehearsal(rollouts, zeros, model)

    found = stretches(model, advantages[-1], longer.tokens[-1])
    assert "".join(text for weight, text in found if weight == 2).replace(" ", "") == "xyz"
    assert {weight for weight, _ in found} == {8, 4, 2}


@pytest.mark.parametrize(
    ("criterion", "rows_with_it", "overrides", "variety"),
    [
        (ASK, 3, [], 1),
        (check("keywords:existence", keywords=["team"]), 4, [], None),
        (check("house:at_least", N=2, unit="question"), 4, [], 1),
        (ASK, 2, [], None),
        (ASK, 4, ["rollout.prompts=1"], None),
        (ASK, 4, ["credit.variety=0"], 0),
        (
            ASK,
            0,
            ["reward.global_rubric=[{text: Ask., check: 'house:at_least', args: {N: 1, unit: question}}]"],
            1,
        ),
        (check("house:starts_with", phrases=["Hello"]), 4, [], None),
        (check("house:ends_with", phrases=["Bye."]), 4, [], None),
        (check("house:at_least", N=43, unit="word"), 4, [], None),
        (check("detectable_format:json_format"), 4, [], None),
    ],
)
def test_auto_takes_it_where_one_sentence_would_serve_most_rows(criterion, rows_with_it, overrides, variety):
    rows = [
        {"prompt": f"Task {n}.", "rubric": [check("punctuation:no_comma"), *[criterion] * (n < rows_with_it)]}
        for n in range(4)
    ]
    config, _ = with_recipe(load_config({}, overrides), load_rows(rows), tools=False)
    assert config.credit.variety == variety


def test_a_batch_of_one_prompt_is_refused(runs):
    with pytest.raises(cort_jax.UserError, match=r"rollout\.prompts of 2 or more"):
        runs.train("credit.variety=1", "rollout.prompts=1")


@pytest.mark.parametrize(
    ("other", "variety"),
    [
        (check("detectable_format:json_format"), None),
        (check("keywords:existence", keywords=["```python"]), None),
        (check("detectable_format:title"), 1),
    ],
)
def test_auto_leaves_it_out_where_the_question_stands_in_code(other, variety):
    rows = load_rows([{"prompt": f"Task {n}.", "rubric": [ASK, other]} for n in range(4)])
    assert with_recipe(load_config({}), rows, tools=False)[0].credit.variety == variety


def test_the_studys_tickets_get_it():
    assert with_recipe(load_config({}), load_rows("builtin:tickets"), tools=False)[0].credit.variety == 1
