import asyncio
import functools
import json

import numpy as np
import pytest

import cort_jax
from cort_jax import UserError, score
from cort_jax.verifiers.constraints import own
from tests.tiny_runs import RUBRIC, read

ROW = {"prompt": "p", "rubric": RUBRIC, "answer": "1", "responses": ["#### 1", "Well, 1. #### 2", "no"]}


def length(completions, **_):
    return [len(text) for text in completions]


@pytest.mark.parametrize("weights", [[2, 1, 0.1], {"rubric": 2, "length": "0.1"}])
def test_built_in_parts_and_functions_add_up(weights):
    [row] = score(
        [ROW], reward={"parts": ["rubric", "outcome"], "weights": weights}, reward_functions=[length]
    )
    assert row["reward"] == pytest.approx([2 + 1 + 0.6, 1 + 0 + 1.5, 1 + 0 + 0.2])
    assert row["reward_parts"][1] == {"rubric": 0.5, "outcome": 0, "length": 15}
    assert row["verdicts"][1] == [False, True] and row["correct"] == [True, False, False]


def test_a_part_skips_the_rows_that_lack_its_fields():
    rows = [{"rubric": RUBRIC, "response": "no"}, {"answer": "1", "response": "#### 1"}]
    settings = {"parts": ["rubric", "outcome"]}
    assert [row["reward_parts"] for row in score(rows, reward=settings)] == [{"rubric": 0.5}, {"outcome": 1}]
    with pytest.raises(UserError, match="row 3"):
        score([*rows, {"response": "neither"}], reward=settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"parts": "rubric", "weights": [1]}, r"1 numbers for 2 parts \(rubric, length\)"),
        ({"weights": {"lenght": 1}}, "Did you mean 'length'"),
        ({"weights": ["much"]}, r"'reward.weights.0' cannot be"),
        ({"kind": "outcome", "parts": "rubric"}, "for reward.kind=sum"),
        ({"parts": ["majority", "consensus"]}, "only one of"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        score([ROW], reward=settings, reward_functions=[length])


def test_async_functions_are_awaited_together_on_one_loop():
    meeting, loops = asyncio.Barrier(2), set()

    async def meet(value, completions, **_):
        loops.add(asyncio.get_running_loop())
        await asyncio.wait_for(meeting.wait(), 30)
        return [value] * len(completions)

    class Callable:
        async def __call__(self, **arguments):
            return await meet(10, **arguments)

    async def in_a_notebook():
        return score([ROW], reward_functions=[functools.partial(meet, 1), Callable(), length])

    for _ in range(2):
        assert asyncio.run(in_a_notebook())[0]["reward"] == [17, 26, 13]
    assert len(loops) == 1


def test_an_async_failure_names_its_row():
    async def divide(n, **_):
        return [1 / each for each in n]

    with pytest.raises(UserError, match=r"row 2: .*'divide' raised ZeroDivisionError.*test_combined.py"):
        score([{"response": "a", "n": n} for n in (1, 0, 2)], reward_functions=[divide])


def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    right = solution_str == ground_truth
    return {"score": right * extra_info["bonus"] if data_source == "bond" else -1, "acc": right}


async def compute_later(**arguments):
    return compute_score(**arguments)


def compute_batch(data_sources, solution_strs, ground_truths, extra_infos):
    return list(map(compute_score, data_sources, solution_strs, ground_truths, extra_infos))


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        compute_score,
        compute_batch,
        lambda solution_str, **rest: compute_later(solution_str=solution_str, **rest),
    ],
)
def test_verl_functions(function, as_text):
    cell = json.dumps if as_text else dict
    row = {"prompt": [{"role": "user", "content": "p"}], "responses": ["007", "7"]}
    row |= {"reward_model": cell({"ground_truth": "007"}), "extra_info": cell({"bonus": 3})}
    bond, other = score(
        [row | {"data_source": name} for name in ("bond", "other")], reward_functions=[function]
    )
    assert (bond["reward"], other["reward"]) == ([3, 0], [-1, -1])
    assert bond["reward_extras"] == [{"acc": True}, {"acc": False}]


@pytest.fixture
def registry():
    yield
    own.REGISTERED.clear()


def numbers(text, N: int):
    if "boom" in text:
        raise RuntimeError
    return sum(map(str.isdigit, text)) == N


@pytest.mark.parametrize("count", [2, 2.0, "2"])
def test_a_registered_checker_serves_ifbench_rows(registry, count):
    cort_jax.register_checker("count:numbers", numbers)
    row = {"instruction_id_list": ["count:numbers"], "kwargs": [{"N": count, "other": None}]}
    assert score([row | {"responses": ["1 2", "1", "boom"]}])[0]["reward"] == [1, 0, 0]


def test_a_failed_part_is_not_counted_as_zero(registry):
    cort_jax.register_checker("numbers", numbers)
    row = {"rubric": [{"text": "One.", "check": "numbers", "args": {"n": 1}}], "responses": ["", "boom"]}
    assert score([row], reward={"parts": "rubric"}, reward_functions=[length])[0]["reward"] == [0, None]


@pytest.mark.parametrize("named", ["{shouts: mine.py:shouts}", "mine.py:TABLE"])
def test_checkers_from_the_config_last_for_that_command(cort, tmp_path, named):
    (tmp_path / "mine.py").write_text(
        "def shouts(text):\n    return text.isupper()\nTABLE = {'shouts': shouts}\n"
    )
    row = {"rubric": [{"text": "Shout.", "check": "shouts"}], "responses": ["HI", "hi"]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    cort("score", "rows.jsonl", f"reward.checkers={named}", "--out", "out.jsonl")
    assert read(tmp_path / "out.jsonl")[0]["reward"] == [1, 0]
    assert "unknown check 'shouts'" in cort("score", "rows.jsonl", status=2)


@pytest.mark.parametrize("check", ["trap.py:f", "trap:f"])
def test_a_row_cannot_name_code(tmp_path, monkeypatch, check):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trap.py").write_text("open('ran', 'w')\ndef f(text): return True")
    with pytest.raises(UserError, match="unknown check"):
        score([{"rubric": [{"text": "a", "check": check}], "response": "a"}])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ({"args": {"N": 1}}, "needs a `text`"),
        ({"text": "a"}, "needs the argument 'N'"),
        ({"text": "a", "args": {"N": "few"}}, "'N' of 'numbers' cannot be 'few'"),
        ({"text": "a", "args": {"N": 1, "m": 2}}, "no argument 'm'"),
    ],
)
def test_own_checkers_arguments_are_checked_on_reading(registry, criterion, message):
    cort_jax.register_checker("numbers", numbers)
    with pytest.raises(UserError, match=f"row 1: criterion 1: .*{message}"):
        score([{"rubric": [{"check": "numbers", **criterion}], "response": "a"}])


def test_standardised_parts_count_alike_whatever_their_scale(runs, traced_once):
    def loud(completion_ids, **_):
        return [1000.0 * sum(ids) for ids in completion_ids]

    run = runs.train(
        "run.steps=1", "reward.standardize=true", "reward.weights=[1, 2]", functions=[loud, length]
    )
    groups = read(run / "samples.jsonl")
    parts = np.array([[list(each.values()) for each in group["reward_parts"]] for group in groups], float)
    summed = (parts - parts.mean(1, keepdims=True)) / parts.std(1, ddof=1, keepdims=True) @ [1, 2]
    np.testing.assert_allclose([g["advantages"] for g in groups], summed / summed.std(ddof=1), atol=1e-4)
    [line] = read(run / "metrics.jsonl")
    assert line["reward"] == pytest.approx(line["reward/loud"] + 2 * line["reward/length"])


def test_functions_see_the_runs_state_and_log_to_it(runs, traced_once):
    seen = []

    def noting(completions, trainer_state, log_metric, log_extra, **_):
        state = trainer_state
        seen.append(
            (state.global_step, state.max_steps, state.epoch, [line["step"] for line in state.log_history])
        )
        log_metric("mine", 1)
        log_metric("mine", 2)
        log_extra("echo", completions)
        return length(completions)

    runs.train("run.steps=2", functions=[noting])
    run = runs.train("run.steps=3", functions=[noting])
    assert seen == [(0, 2, 0, []), (1, 2, 0.5, [1]), (2, 3, 1, [1, 2])]
    assert read(run / "metrics.jsonl")[0]["logged/mine"] == 1.5
    group = read(run / "samples.jsonl")[-1]
    assert [each["echo"] for each in group["reward_extras"]] == group["responses"]


def test_a_verl_function_gets_the_mapped_answer_and_never_the_response():
    def exact(solution_str, ground_truth):
        return float(solution_str == ground_truth)

    rows = [{"answer": "wrong", "gold": "7"}, {"answer": "7", "gold": "7"}]
    scored = score(rows, columns={"response": "answer", "answer": "gold"}, reward_functions=[exact])
    assert [row["reward"] for row in scored] == [0, 1]
    assert score(rows, columns={"response": "answer"}, reward_functions=[exact])[0]["reward"] == 0


def test_what_could_never_score_is_refused_before_any_call():
    row = {"response": "7", "Solution": "7"}
    with pytest.raises(UserError, match="'outcome' would score no row"):
        score([row], reward={"parts": "outcome"}, reward_functions=[length])
    with pytest.raises(UserError, match=r"needs `solution`.*Did you mean 'Solution'"):
        score([row], reward_functions=[lambda solution, **_: [1]])
