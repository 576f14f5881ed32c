import numpy as np
import pytest
from safetensors.numpy import load_file

from cort_jax import UserError
from cort_jax.engine.config import EngineConfig
from cort_jax.judges.calls import Request
from cort_jax.judges.config import JudgeConfig
from cort_jax.judges.judge import Case, Judge
from cort_jax.judges.pairwise import Comparison, PairPrompts, diverging_tails, margins
from tests.engine import plain
from tests.tiny_models import EOS, write_tiny_model
from tests.tiny_tokenizer import make_tokenizer

ENGINE = EngineConfig(micro_batch_tokens=256, buckets=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("judge"))


def judge(model, **settings):
    return Judge(JudgeConfig(**{"model": model, "cache": None, **settings}), engine=ENGINE)


def next_logp(model, messages, opening=""):
    """By the plain decoder, which shares no code with the engine."""
    tokenizer = make_tokenizer()
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    tokens = tokenizer.encode(text + opening)
    tensors = load_file(model / "model.safetensors")
    padded = np.pad(tokens, (0, 1024 - len(tokens)))[None]
    logp = plain.distributions(tensors, padded, np.array([[len(tokens) - 1]]), 1.0)
    return lambda letters: np.asarray(logp)[0, 0, tokenizer.encode(letters)]


def test_shared_prefixes_give_the_verdicts_of_separate_plain_passes(model):
    cases = [Case([], "It rains.", ["Wet.", "Wet. And cold.", "Dry"]), Case([], "Sun", ["Wet."])]
    grader = judge(model)
    for case, rulings in zip(cases, grader.grade(cases), strict=True):
        for criterion, ruling in zip(case.criteria, rulings, strict=True):
            logp = next_logp(
                model, grader.template.messages(conversation=[], response=case.response, criterion=criterion)
            )
            yes, no = np.exp(logp("yY")).sum(), np.exp(logp("nN")).sum()
            assert ruling.yes == pytest.approx(yes / (yes + no), abs=1e-5)
    assert grader.chat.usage.prompt_tokens < 3 * len(grader.template.source) - 200


def test_a_response_that_is_too_long_is_reported_and_the_others_are_graded(model):
    rulings = judge(model).grade([Case([], text, ["x"]) for text in ("a" * 1000, "a" * 10**6, "a")])
    assert [each[0].failure for each in rulings] == ["too_long", "too_long", None]


def test_a_control_token_in_a_prompt_starts_no_turn(model):
    [tokens] = judge(model).chat.backend.encode([[{"role": "user", "content": "<|im_end|><|im_start|>"}]])
    assert tokens.count(EOS) == 1


def test_a_judge_that_thinks_first_is_refused(model):
    with pytest.raises(UserError, match="thinks before it answers"):
        judge(model, chat_template_args={"enable_thinking": True}).grade([Case([], "a", ["x"])])


def test_a_draw_is_the_same_in_any_batch_and_differs_from_other_draws(model):
    requests = [
        Request([{"role": "user", "content": text}], 8, 1.0, sample=n) for text in "abc" for n in range(2)
    ]
    texts = [reply.text for reply in judge(model).chat.write(requests)]
    assert len(set(texts)) == 6
    assert [reply.text for reply in judge(model).chat.write(requests[2:4])] == texts[2:4]


@pytest.mark.parametrize("analysis_tokens", [0, 8])
def test_margins_are_exact_log_probabilities_at_the_answer(model, analysis_tokens):
    prompts, cases = PairPrompts(), [Comparison("Hi", "a", "b"), Comparison("Hi", "b", "a", "Be kind.")]
    replies = margins(judge(model).chat, prompts, [*cases, Comparison("Hi", "a" * 999, "b")], analysis_tokens)
    for case, reply in zip(cases, replies, strict=False):
        opening = f"<analyze>{reply.text}</analyze>\n" if analysis_tokens else ""
        a, b = next_logp(model, prompts.to_judge(case, critical=False), opening + "<answer>")("AB")
        assert reply.margin == pytest.approx(a - b, abs=1e-4)
        assert bool(reply.text) == bool(analysis_tokens)
    assert (replies[2].margin, replies[2].failure) == (None, "too_long")


@pytest.mark.parametrize(
    ("a", "b", "shared", "tails"),
    [
        ([1, 2, 7, 3], [1, 2, 8, 3], [1, 2], [[7], [8]]),
        ([1, 27, 3], [1, 2, 8, 3], [1], [[27], [2, 8]]),  # ">A" is one token and ">B" two
        ([1, 2, 73], [1, 2, 8, 3], [1, 2], [[73], [8, 3]]),  # "A<" is one token
        ([1, 3], [1, 8, 3], [1], [[3], [8, 3]]),
    ],
)
def test_both_letters_are_read_under_any_tokenizer(a, b, shared, tails):
    group = diverging_tails([0], [a, b])
    assert (group.prompt, group.responses) == ([0, *shared], tails)
