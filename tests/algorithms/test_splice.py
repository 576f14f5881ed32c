"""`credit.kind: splice` against its formula in float64. The tiny tokenizer has a token for each byte."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cort_jax
from cort_jax import UserError
from cort_jax.data.token_ends import TokenEnds
from tests.credit_groups import credit_of

pytestmark = pytest.mark.usefixtures("traced_once")

SPLICE, RAW = "credit.kind=splice", ("credit.decay=0", "loss.normalize=false")
CAT = {"check": "keywords:existence", "args": {"keywords": ["cat"]}}
RUBRIC = [
    CAT | {"weight": 2},
    {"check": "punctuation:no_comma"},
    {"check": "length_constraints:number_words", "args": {"relation": "at least", "num_words": 3}},
]
TEXTS = ["a cat sat", "one, two and a cat", "dog", "", "no pets, none at all here"]


def met(text):
    return np.array(["cat" in text, "," not in text, len(re.findall(r"\w+", text)) >= 3]) * bool(text.strip())


def by_formula(texts, reward, decay):
    rewards = np.array([reward(text) for text in texts], float)
    for i, own in enumerate(texts):
        others = texts[:i] + texts[i + 1 :]
        values = [np.mean([reward(own[:t] + other[t:]) for other in others]) for t in range(len(own) + 1)]
        changes = np.diff([*values, rewards[i]])
        discounted = [changes[t:] @ decay ** np.arange(len(changes) - t) for t in range(len(changes))]
        yield np.array(discounted) / max(rewards.std(ddof=1), 0.1)


def splice(model, texts, *overrides, functions=None, **row):
    record = {"prompt": "Pets?", "responses": texts} | (row or {"rubric": RUBRIC})
    [advantages], [rollout], *_ = credit_of(model, [record], SPLICE, *overrides, functions=functions)
    return advantages, rollout


def leave_one_out(rewards):
    return [own - np.delete(rewards, index).mean() for index, own in enumerate(rewards)]


def assert_all_close(found, expected):
    for own, wanted in zip(found, expected, strict=True):
        assert_allclose(own, wanted, atol=2e-5)


def test_the_primitive_gives_worked_numbers():
    values = [[0.5, 0.5, 1, 0], [0, 1, np.nan, np.nan]]
    found = cort_jax.splice_advantages(values, [[1, 1, 1], [1, 0, 0]])
    assert_allclose(found, [[0.3 - 0.36, 0.5 - 0.6, -1], [1, 0, 0]], atol=1e-6)
    with pytest.raises(ValueError, match=r"T \+ 1 values"):
        cort_jax.splice_advantages([0, 1], [1, 1])


@pytest.mark.parametrize(
    ("aggregate", "reward"),
    [("csr", lambda text: met(text) @ [2, 1, 1] / 4), ("aon", lambda text: met(text).all())],
)
def test_short_responses_match_the_formula(tiny_model, aggregate, reward):
    found, _ = splice(tiny_model, TEXTS, f"reward.aggregate={aggregate}")
    assert_all_close(found, by_formula(TEXTS, reward, 0.6))


def test_equal_rewards_are_divided_by_the_least_std(tiny_model):
    texts = ["cat one two", "one two cat"]  # their splices can lose the word, or have it twice
    found, rollout = splice(tiny_model, texts)
    assert rollout.rewards.tolist() == [1, 1] and np.abs(found[1]).max() > 2
    assert_all_close(found, by_formula(texts, lambda text: met(text) @ [2, 1, 1] / 4, 0.6))


def test_the_overlong_penalty_is_taken_by_all_tokens_alike(tiny_model):
    penalised = "rollout.max_new_tokens=8", "loss.overlong_buffer=4"
    found, _ = splice(tiny_model, ["cat", "a dog"], *RAW, *penalised, rubric=[CAT])  # 4 and 6 tokens
    assert_all_close(found, [[0.5, 0.5, 1.5, 0.5], [-1.5] + [-0.5] * 5])


def test_a_functions_none_is_0_beside_other_parts_and_alone_leaves_a_response_out(tiny_model):
    def pet(completions, **_):
        return [1.0 if "cat" in text else 0.0 if "dog" in text else None for text in completions]

    texts, spliced = ["xx cat", "dog", "no"], "credit.splice_functions=pet"
    found, _ = splice(tiny_model, texts, spliced, "reward.parts=[rubric]", functions=[pet])
    assert_all_close(found, by_formula(texts, lambda text: met(text) @ [2, 1, 1] / 4 + ("cat" in text), 0.6))
    found, _ = splice(tiny_model, texts, spliced, *RAW, functions=[pet], tag=1)
    assert [own.sum() for own in found] == pytest.approx([1, -1, 0]) and not found[2].any()


def test_what_a_function_reads_in_the_thinking_lands_on_no_single_token(tiny_model):
    def length(completions, **_):
        return [len(text) for text in completions]

    texts = ["<think>long</think>abc", "<think>no</think>abc"]
    found, _ = splice(tiny_model, texts, "credit.splice_functions=length", *RAW, functions=[length], tag=1)
    assert [set(own) for own in found] == [{2}, {-2}]


def test_long_uneven_responses_find_the_deciding_tokens_and_sum_to_their_advantage(tiny_model):
    filler = "so on " * 150
    texts = [
        filler[:400] + "cat " + filler[:90],
        filler[:700],
        filler[:123] + "," + filler[:500],
        filler[:200],
    ]
    found, rollout = splice(tiny_model, texts, *RAW)
    assert_allclose([own.sum() for own in found], leave_one_out(rollout.rewards), atol=1e-5)
    assert (found[0].argmax(), found[2].argmin()) == (402, 123)
    assert found[0][402] == pytest.approx(0.5) and found[2][123] == pytest.approx(-0.25)


def test_thinking_takes_the_whole_advantage_and_only_answers_are_spliced(tiny_model):
    thoughts = ["<think>cat, cat</think>\n", "<think>hm</think>", "", "", ""]
    found, rollout = splice(
        tiny_model, [thought + text for thought, text in zip(thoughts, TEXTS, strict=True)]
    )
    answers = [own[len(thought) :] for own, thought in zip(found, thoughts, strict=True)]
    assert_all_close(answers, splice(tiny_model, TEXTS)[0])
    assert_allclose(found[0][:24], leave_one_out(rollout.rewards)[0] / rollout.rewards.std(ddof=1), rtol=1e-5)
    [unfinished, _], _ = splice(tiny_model, ["<think>a cat sat", "a cat sat"], *RAW)
    assert set(unfinished) == {-1}


def test_a_character_of_several_tokens_is_never_cut(tiny_model):
    seen = []

    def has_cat(completions, **_):
        seen.extend(completions)
        return ["猫" in text for text in completions]

    found, _ = splice(
        tiny_model, ["a猫b", "é🙂c"], *RAW, "credit.splice_functions=has_cat", functions=[has_cat], tag=1
    )
    assert found[0].tolist() == [0, 0, 0, 1, 0, 0] and set("".join(seen)) == set("a猫bé🙂c")


def test_token_ends_follow_the_text_that_rewards_see():
    words = [b"a", b" one", b" \xe7\x8c", b"\xab!", b"", b"\xff"]

    def decode(tokens):  # as SentencePiece does, without the first space
        return b"".join(words[token] for token in tokens).decode(errors="replace").removeprefix(" ")

    ends = TokenEnds(decode, 0)
    assert ends([1, 2, 3, 4], "one 猫!") == [3, 4, 6, 6]
    assert ends([0, 1, 1], "<think>a one") == [8, 12, 12]  # cut at a stop string
    assert ends([0, 5, 1, 5], "a\ufffd one\ufffd") == [1, 1, 6, 7]


def test_a_function_is_spliced_only_by_choice(tiny_model, caplog):
    def length(completions, **_):
        return [len(text) / 50 for text in completions]

    def total(text):
        return met(text) @ [2, 1, 1] / 4 + 0.5 * len(text) / 50

    parts = "reward.parts=[rubric]", "reward.weights=[1, 0.5]"
    found, _ = splice(tiny_model, TEXTS, *parts, "credit.splice_functions=[length]", functions=[length])
    assert_all_close(found, by_formula(TEXTS, total, 0.6))

    found, _ = splice(tiny_model, TEXTS, *parts, *RAW, functions=[length])
    whole = leave_one_out(np.array(length(TEXTS)) / 2)
    assert_all_close(
        found, [own + each for own, each in zip(splice(tiny_model, TEXTS, *RAW)[0], whole, strict=True)]
    )
    assert "length: not in credit.splice_functions" in caplog.text
    with pytest.raises(UserError, match="nothing to splice"):
        splice(tiny_model, TEXTS, functions=[length])
    with pytest.raises(UserError, match="Did you mean 'length'"):
        splice(tiny_model, TEXTS, "credit.splice_functions=lenght", functions=[length])


def test_a_judged_criterion_is_asked_once_and_keeps_a_whole_response_advantage(tiny_model, server):
    server.script = lambda request: "Yes" if "zebra" in str(request) else "No"
    judge = "reward.judge.model=judge", f"reward.judge.url={server.url}"
    found, rollout = splice(tiny_model, ["zebra", "a cat"], *judge, *RAW, rubric=[CAT, "It is striped."])
    assert rollout.verdicts.tolist() == [[0, 1], [1, 0]] and len(server.requests) == 2
    assert_all_close(found, [[0.5, 0.5, 0, 0.5, 0.5, 0.5], [-0.5, -0.5, -0.5, -0.5, 0, -0.5]])


def test_a_process_reward_credits_the_step_that_reaches_a_gold_value(tiny_model, caplog):
    gold = "2+3=<<2+3=5>>5 and 5*2=<<5*2=10>>10\n#### 10"
    found, _ = splice(
        tiny_model, ["2+3=5\n5*2=11", "2+3=6\n6*2=12"], "reward.kind=process", *RAW, answer=gold
    )
    assert np.flatnonzero(found[0]).tolist() == [4] and found[0][4] == 0.5 == -found[1][4]
    assert "did worse than GRPO" in caplog.text
