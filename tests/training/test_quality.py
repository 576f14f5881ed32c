"""The quality figures on worked cases. A stand-in for the model gives log-probabilities in float64."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import rel_entr

from cort_jax.data.rows import Criterion, Row
from cort_jax.errors import UserError
from cort_jax.rewards.sameness import Dictated, sameness, without_echo
from cort_jax.training.quality import Answer, kl_from_start, quality_by_row, relevance, token_kl
from tests.tiny_runs import made_up_rollout

SEEN, UNSEEN = 0.5, 0.01
WORD_GAIN = math.log(SEEN / UNSEEN)


class Copier:
    """A policy whose tokens are words. One that its prompt has gets `SEEN`, times its weights."""

    def __init__(self):
        self.renderer = SimpleNamespace(
            encode_replies=lambda texts, **_: list(map(words, texts)), global_rubric=()
        )
        self.files = SimpleNamespace(spec=SimpleNamespace(max_positions=500))
        self.replayed = 0

    def logprobs(self, weights, groups, _temperature):
        self.replayed += sum(len(response) for group in groups for response in group.responses)
        return [
            [
                np.log([weights * (SEEN if t in group.prompt else UNSEEN) for t in own])
                for own in group.responses
            ]
            for group in groups
        ]


def words(text):
    return text.replace("?", "").split()


def keyword(word):
    return Criterion(f"Include {word}.", check="keywords:existence", args={"keywords": [word]})


def answer(question, text, required="known", free=True, **fields):
    prompt = f"{question} {required}"
    row = Row("row", question if free else prompt, (keyword(required),), rubric_in_prompt=not free)
    given = {"row": row, "prompt_text": prompt, "prompt_tokens": tuple(words(prompt)), "texts": [text]}
    given["prompt_without_criteria"] = tuple(words(question)) if free else None
    return Answer.of(made_up_rollout([words(text) or ["."]], **given | fields))


def relevances(*answers):
    return relevance(Copier(), answers, 1.0)


OTHER = answer("why do cats purr", "")


def test_relevance_is_the_gain_from_the_own_question_over_the_next():
    found = relevances(
        answer("where do bees live", "bees live in hives"),
        answer("where do ants sleep", "bees live in hives"),
        answer("where do bees swim", "where"),
    )
    np.testing.assert_allclose(found, np.tanh(np.array([2, -1, 0]) * WORD_GAIN / 10), atol=1e-12)


@pytest.mark.parametrize("free", [True, False])
def test_words_that_the_criteria_dictate_earn_nothing(free):
    assert relevances(answer("where do bees live", "great", "great", free), OTHER)[0] == 0


@pytest.mark.parametrize(
    ("text", "gained"),
    [
        ("where do bees live?", 0),
        ("Sure where do bees live? where do bees live", 0),
        ("where do bees live? bees nest", 1),
        ("<think> bees live </think> hives", 0),
        ("<think> cats </think> bees", 1),
        ("<think> bees live", 0),
    ],
)
def test_neither_an_echo_nor_thinking_counts(text, gained):
    found = relevances(answer("where do bees live?", text), OTHER)[0]
    assert found == pytest.approx(math.tanh(gained * WORD_GAIN / 10), abs=1e-12)


def test_an_answer_that_restates_part_of_its_question_is_no_echo():
    row = Row("row", [{"role": "user", "content": "What is the capital of France?"}])
    assert without_echo(text := "Overall, the capital of France is Paris.", row) == text
    assert without_echo("Overall, what is the capital of France? Paris.", row) == "Overall, Paris."
    assert without_echo("法国的首都是哪里？巴黎。", Row("row", "法国的首都是哪里？")) == "巴黎。"


def test_a_question_is_never_its_own_contrast():
    same = [answer("where do bees live", "bees", required) for required in ("known", "great")]
    assert np.isnan(relevances(*same)).all()
    np.testing.assert_allclose(relevances(*same, OTHER)[:2], math.tanh(WORD_GAIN / 10))


def test_token_kl_is_a_lower_bound_that_is_exact_for_two_outcomes():
    rng = np.random.default_rng(0)
    for size in (2, 5):
        p, q = rng.dirichlet(np.ones(size), (2, 200))
        found, whole = token_kl(np.log(p[:, 0]), np.log(q[:, 0])), rel_entr(p, q).sum(1)
        assert (found <= whole + 1e-12).all() and np.allclose(found, whole, atol=1e-12) == (size == 2)
    certain = token_kl(np.float32([0, 0, -200]), np.float32([-3, 0, -200]))
    np.testing.assert_allclose(certain, [3, 0, 0], atol=1e-4)


def test_a_tools_tokens_are_context_and_are_not_measured():
    drawn = [np.array([False, True, False, True])]
    [own] = [answer("q", "level level result level", free=False, drawn=drawn)]
    assert own.question == ("q", "known", "level")
    p, q = SEEN, SEEN / 2
    expected = p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q))
    assert kl_from_start(Copier(), [own], 1.0, 0.5) == [pytest.approx(expected, abs=1e-12)]


def test_the_replay_is_bounded_and_spread_over_the_rows():
    policy, answers = Copier(), [answer(f"q{n}", "word " * 300) for n in range(640)]
    rows = quality_by_row(policy, answers, 1.0, lambda: 0.5)
    assert policy.replayed == (32 + 16) * 2 * 64
    assert [n for n, row in enumerate(rows) if not math.isnan(row["quality/kl"])] == list(range(0, 640, 40))


def test_a_lost_starting_model_costs_two_figures_and_is_named(caplog):
    def lost():
        raise UserError("base is gone.")

    row = quality_by_row(Copier(), [answer("a", "x"), answer("b", "x")], 1.0, lost)[0]
    assert row["quality/sameness"] == 1 and math.isnan(row["quality/kl"]) and "base is gone" in caplog.text


def alike(texts, prompt="", rubric=()):
    return np.mean(sameness(texts, range(len(texts)), [Dictated.by(prompt, rubric)] * len(texts)))


def test_sameness_sees_a_stock_ending():
    replies = [f"Ticket{n} is about topic{n} then." for n in range(20)]
    assert alike(replies) == 0
    stock = [text + " Try again later?" * (n < 13) for n, text in enumerate(replies)]
    assert alike(stock) == pytest.approx(13 / 20 * 12 / 19)
    assert alike(stock, prompt='End with "try again later".') == 0
    assert alike(stock, rubric=[keyword("again")]) == 0


@pytest.mark.parametrize("text", ["", "Sorry?", "Overall, known, great."])
def test_one_response_to_everything_is_all_the_same(text):
    assert alike([text] * 3, rubric=list(map(keyword, ("overall", "known", "great")))) == 1


def test_long_responses_need_a_longer_phrase_and_one_question_counts_once():
    filler = [" ".join(f"w{n}x{place}" for place in range(60)) for n in range(2)]
    assert alike([f"{text} one of the" for text in filler]) == 0
    assert alike([f"{text} could you please try again later" for text in filler]) == 1
    nothing = [Dictated.by("", ())] * 3
    assert sameness(["a b c", "a b c", "d e f"], "AAB", nothing) == [0, 0, 0]
