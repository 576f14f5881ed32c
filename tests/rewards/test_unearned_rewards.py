"""Responses that must not be paid: padded, cut off, looping, in a wrong unit, or failing what grades them."""

import time
from pathlib import Path

import numpy as np
import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig
from cort_jax.errors import TrainingError, UserError
from cort_jax.judges.reward_model import Judgement
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.preference import PreferenceReward
from cort_jax.verifiers.constraints import own
from cort_jax.verifiers.symbolic import SymbolicChecker, Verdict
from tests.fake_server import prompt_of

GOLD = "16 - 7 = <<16-7=9>>9\n9 * 2 = <<9*2=18>>18\n#### 18"
CAT = {"check": "keywords:existence", "args": {"keywords": ["cat"]}}
MINE = {"text": "Pass my check.", "check": "mine"}


def words(relation, count, **others):
    args = {"relation": relation, "num_words": count}
    return {"check": "length_constraints:number_words", "args": args, **others}


def rewards(row, texts, **reward):
    return cort_jax.score([row | {"responses": texts}], reward=reward)[0]["reward"]


def group(row, texts, truncated=False):
    [loaded] = load_rows([{"prompt": "Go.", **row}])
    return Group(loaded, [Response(text, truncated=truncated) for text in texts])


def cut_off_rewards(row, texts, **reward):
    return Rewards().build(RewardConfig(**reward))([group(row, texts, truncated=True)])[0].rewards.tolist()


@pytest.fixture
def register(monkeypatch):
    return lambda function: monkeypatch.setitem(own.REGISTERED, "mine", own.OwnChecker("mine", function))


def test_a_list_of_numbers_earns_less_than_a_right_step():
    texts = ["\n".join(f"={number}" for number in range(1, 41)), "16 - 7 = 9"]
    assert rewards({"answer": GOLD}, texts, kind="process") == pytest.approx([2 / 40, 0.5])
    assert rewards({"answer": GOLD}, texts, kind="process", process_mode="faithful")[0] == pytest.approx(0.95)


def test_the_papers_configs_name_the_papers_rules():
    folder = Path(cort_jax.__file__).with_name("configs")
    for path in [*folder.glob("cort/*.yaml"), *folder.glob("process/*.yaml")]:
        reward = load_config(path, []).reward
        assert reward.kind != "rubric" or reward.reading == "published", path
        assert reward.kind not in ("process", "hybrid") or reward.process_mode == "faithful", path


def test_a_response_that_was_cut_off_has_only_a_marked_answer():
    texts = ["Mia now has 14 apples", "So \\boxed{14}. To check this, we", "The answer is 14. Next"]
    assert cut_off_rewards({"answer": "14"}, texts, kind="outcome") == [0, 1, 1]
    assert cut_off_rewards({}, ["She has 14", "She has 14"], kind="majority") == [0, 0]


def test_a_text_can_show_that_it_stops_midway_or_loops():
    unfinished = [
        "Mia now has 14 apples, and then she gives away",
        "She has 14. Then she gives",
        "It is 14 +",
    ]
    looping = ["14 14 14 14 14 14", "She has 14 apples. She has 14 apples."]
    whole = ["Mia now has 14 apples", "14", "She has 14, and that is all.", "#### 14\n" * 30]
    assert rewards({"answer": "14"}, unfinished + looping + whole, kind="outcome") == [0] * 5 + [1] * 4


@pytest.mark.parametrize("column", [{"truncated": [True, False]}, {"finish_reason": ["length", "stop"]}])
def test_a_file_can_say_which_responses_were_cut_off(column):
    assert rewards({"answer": "14", **column}, ["She has 14"] * 2, kind="outcome") == [0, 1]
    with pytest.raises(UserError, match="row 1: it has 3 responses and 2"):
        rewards({"answer": "14", **column}, ["She has 14"] * 3, kind="outcome")


def test_trls_longest_completions_were_cut_off_if_they_lack_the_stop_token():
    ids = [[5, 2], [6, 6, 2], [5, 6, 7, 8], [5, 6, 7, 2]]
    outcome = cort_jax.reward_function("outcome")
    assert outcome(["Q"] * 4, ["She has 14"] * 4, ids, answer=["14"] * 4) == [1, 1, 0, 1]


@pytest.mark.parametrize(
    ("criterion", "paid"),
    [
        (CAT, 1),
        (words("at least", 3), 1),
        (words("less than", 9), 0),
        (words("at least", 9, weight=-1), 0),
        (words("less than", 3, weight=-1), 1),
        ({"check": "count:word_count_range", "args": {"min_words": 2, "max_words": 9}}, 0),
        ({"check": "last_word:last_word_answer", "args": {"last_word": "the"}}, 0),
    ],
)
def test_a_cut_off_response_keeps_only_what_its_rest_could_not_undo(criterion, paid):
    row, text = {"rubric": [criterion]}, "My cat sat on the"
    assert cut_off_rewards(row, [text]) == [paid]
    assert rewards(row, [text]) == cut_off_rewards(row, [text], reading="published") == [1]
    reward, loaded = Rewards().build(RewardConfig()), group(row, []).row
    counted = reward.verdict_of(loaded, loaded.rubric[0])(text, True)
    assert reward.rewards_of(loaded, np.array([[counted]])).tolist() == [paid]


def test_a_loop_earns_no_length():
    row = {"rubric": [CAT, words("at least", 6)], "responses": ["cat " * 6, "My cat sat on the mat."]}
    [scored] = cort_jax.score([row])
    assert (scored["reward"], scored["discounted"]) == ([0.5, 1], ["loops", None])


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        (
            "5 km/h",
            ["5", "5 kph", "5 kilometres per hour", r"5\text{ km h}^{-1}"],
            ["5 km/s", "5 km", "5 mph"],
        ),
        ("5 m/s^2", ["5 meters per second squared", r"5 \text{ m/s}^2"], ["5 m/s", "5 m"]),
        ("5 km", ["5 km a day", "5 km in an hour"], ["5 km/h", "5 m", "5 square km"]),
        ("$5 per hour", ["$5", "5 dollars an hour"], ["$5 per day", "5 cents", "€5"]),
        ("5 liters", ["5 L"], ["5 gallons"]),
        (r"5^\circ C", ["5 degrees", "5 degrees Celsius"], ["5 degrees Fahrenheit", "5 radians"]),
        ("5 kWh", ["5"], ["5 kW", "5 watts"]),
    ],
)
@pytest.mark.parametrize("form", ["\\boxed{{{}}}", "The answer is {}.", "She gets {} overall."])
def test_a_unit_may_be_left_out_but_not_changed(gold, right, wrong, form):
    texts = [form.format(each) for each in right + wrong]
    found = dict(zip(texts, rewards({"answer": gold}, texts, kind="outcome"), strict=True))
    assert found == {text: number < len(right) for number, text in enumerate(texts)}


@pytest.mark.parametrize("kind", ["outcome", "hybrid"])
def test_an_answer_that_times_the_checker_out_earns_the_least(monkeypatch, kind):
    monkeypatch.setattr(SymbolicChecker, "compare", lambda *_: Verdict.TIMEOUT)
    assert rewards({"answer": GOLD}, ["x = 9\n\\boxed{9^{9^{9^9}}}", "#### 17"], kind=kind) == [0, 0]


def test_no_answer_is_blamed_for_a_gold_that_fails_the_checker(monkeypatch):
    monkeypatch.setattr(SymbolicChecker, "_inspect", lambda *_: Verdict.TIMEOUT)
    assert rewards({"answer": "9^{9^{9^9}}"}, ["\\boxed{x}"], kind="outcome") == [None]


def test_a_response_that_is_too_long_for_the_judge_earns_the_least(server):
    server.script = lambda request: (400, "over the context length") if "LONG" in prompt_of(request) else "No"
    row = {"rubric": [CAT, "Is kind", {"text": "Is rude", "weight": -1}]}
    assert rewards(row, ["LONG cat", "cat", "dog"], judge=server.model(), clip=False) == [-0.5, 0.5, 0]
    assert rewards(row, ["LONG cat"], judge=server.model()) == [0]


def test_a_response_that_is_too_long_to_compare_loses():
    def judge(cases):
        return [Judgement(too_long=True) if "LONG" in case.a + case.b else Judgement("A") for case in cases]

    reward = PreferenceReward(judge, 2, PromptConfig())
    assert reward([group({}, ["a LONG one", "b", "c"])])[0].rewards.tolist() == [0, 0.75, 0.75]
    assert np.isnan(reward([group({"prompt": "Go on. " * 9}, ["LONG", "b"])])[0].rewards).all()


def test_a_sum_whose_judged_part_failed_is_unscorable(server):
    server.script = lambda _: "Perhaps"
    row = {"rubric": ["Is kind"], "answer": "14"}
    assert rewards(row, ["#### 14"], parts=["rubric", "outcome"], judge=server.model()) == [None]
    assert rewards(row, ["#### 14"], parts=["process", "outcome"]) == [1]


def test_a_response_that_alone_breaks_a_checker_earns_the_least(register):
    register(lambda text: int(text) > 1)
    assert rewards({"rubric": [MINE, words("less than", 5)]}, ["2", "1", "two"]) == [1, 0.5, 0]
    rubric = cort_jax.reward_function("rubric")
    assert rubric(["Q"] * 2, ["2", "two"], rubric=[[MINE]] * 2) == [1, 0]


def test_a_checker_has_a_time_limit(register):
    register(lambda text: time.sleep(float(text)) is None)
    assert rewards({"rubric": [MINE]}, ["0", "5"], checker_seconds=0.1) == [1, 0]
    with pytest.raises(TrainingError, match=r"checker 'mine' did not return.*reward.checker_seconds"):
        rewards({"rubric": [MINE]}, ["5"] * 9, checker_seconds=0.1)


def test_a_checker_gets_its_own_copy_of_the_arguments(register):
    register(lambda text, deck: deck.pop() == text)
    assert rewards({"rubric": [MINE | {"args": {"deck": ["a", "b"]}}]}, ["b", "b"]) == [1, 1]


def test_a_checker_that_always_raises_stops_the_run(register):
    register(lambda text: int(text) > 1)
    reward = Rewards().build(RewardConfig())
    others = [group({"rubric": [CAT]}, ["cat"])] * 2
    broken, working = group({"rubric": [MINE]}, ["two", ""]), group({"rubric": [MINE]}, ["2"])

    def step(*groups):
        reward.require_verdicts(groups, reward(groups))

    with pytest.raises(TrainingError, match=r"'mine' raised on every response to 1 of 3 rows.*ValueError"):
        step(broken, *others)
    step(working)
    step(broken, *others)
    with pytest.raises(TrainingError, match="2 of 2 rows"):
        step(broken, broken)


def test_a_majority_needs_two_votes():
    assert rewards({}, ["#### 1", "#### 2", "#### 3"], kind="majority") == [0, 0, 0]
    assert cort_jax.majority_rewards(np.array([1, 2, 3])).label == -1


def test_a_global_rubric_alone_is_the_whole_reward_and_its_metrics_have_its_text():
    reward = Rewards().build(RewardConfig(global_rubric=[CAT | {"text": "Mention a cat."}]))
    [scores] = reward([group({}, ["cat", "dog"])])
    assert scores.rewards.tolist() == scores.metrics["pass/global/Mention a cat."] == [1, 0]
    assert reward.weights(group({}, []).row).tolist() == [1]


@pytest.mark.parametrize(
    "call",
    [
        lambda: cort_jax.group_advantages(np.array([3_000_000_000, 1, 2, 3])),
        lambda: cort_jax.majority_rewards(np.array([2**32 + 1, 1, 2])),
        lambda: cort_jax.majority_rewards(np.array([3e9, 4e9, 2.0])),
        lambda: cort_jax.majority_rewards(np.array([2**31, 2**31, 2], np.uint32)),
        lambda: cort_jax.consensus_rewards(np.array([0.25, 0.5]), np.ones((2, 2)), np.zeros(2)),
        lambda: cort_jax.process_reward(np.array([123456790]), [1], np.array([123456789]), [1]),
        lambda: cort_jax.margin_weights(np.zeros(2), np.ones(2), eta=5),
    ],
)
def test_a_primitive_refuses_what_it_would_get_wrong(call):
    with pytest.raises(UserError, match=r"32|eta must be"):
        call()
