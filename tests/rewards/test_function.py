import asyncio
import functools
import math
import os
import sys
from unittest import mock

import numpy as np
import pytest

from cort_jax.data.prompts import PromptConfig
from cort_jax.data.sources import load_rows
from cort_jax.errors import UserError
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig


def groups_of(*records):
    return [Group(row, [Response("a", [1]), Response("bcd", [2, 3])]) for row in load_rows(records)]


def arguments_for(groups, prompt=None, checked=()):
    seen = {}

    def spy(**arguments):
        seen.update(arguments)
        return [0] * len(arguments["completions"])

    reward = Rewards().build(RewardConfig(), [spy], prompt)
    for group in checked:
        reward.check_row(group.row)
    reward(groups)
    return {name: value for name, value in seen.items() if isinstance(value, list)}


def test_text_rows_get_strings_and_their_columns():
    assert arguments_for(groups_of({"prompt": "p", "level": 1}, {"prompt": "q", "answer": 7})) == {
        "prompts": ["p", "p", "q", "q"],
        "completions": ["a", "bcd", "a", "bcd"],
        "completion_ids": [[1], [2, 3], [1], [2, 3]],
        "level": [1, 1, None, None],
        "answer": [None, None, 7, 7],
    }


def test_chat_rows_get_messages_as_the_policy_saw_them():
    rubric = [{"text": "Shown.", "hidden": False}, "Secret."]
    groups = groups_of({"prompt": [{"role": "user", "content": "p"}], "rubric": rubric})
    arguments = arguments_for(groups)
    assert arguments["prompts"][0] == [{"role": "user", "content": "p\n\nRequirements:\n- Shown."}]
    assert arguments["completions"][1] == [{"role": "assistant", "content": "bcd"}]
    hidden = arguments_for(groups, PromptConfig(rubric="hidden", system="s", template="Q: {prompt}"))
    assert hidden["prompts"][0] == [{"role": "system", "content": "s"}, {"role": "user", "content": "Q: p"}]


def test_a_text_row_with_a_system_column_still_gets_strings():
    arguments = arguments_for(groups_of({"prompt": "p", "system": "s"}))
    assert (arguments["prompts"], arguments["completions"]) == (["p", "p"], ["a", "bcd"])


def test_a_column_that_few_rows_have_is_in_every_batch():
    groups = groups_of({"prompt": "p"}, {"prompt": "q", "rare": 1})
    assert arguments_for(groups[:1], checked=groups)["rare"] == [None, None]


def test_parts_are_summed_and_none_skips():
    def constant(values, **_):
        return values

    parts = [[1, None, None, -2], np.array([0.5, 2, math.nan, 2])]
    reward = Rewards().build(RewardConfig(), [functools.partial(constant, values) for values in parts])
    first, second = reward(groups_of({"prompt": "p"}, {"prompt": "q"}))
    np.testing.assert_array_equal([first.rewards, second.rewards], [[1.5, 2], [np.nan, 0]])
    assert first.metrics == {"reward/constant": [1], "reward/constant_2": [0.5, 2]}
    assert first.details["reward_parts"][1] == {"constant": None, "constant_2": 2}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda n, **_: [1 / each for each in n], r"row 3: .*ZeroDivisionError.*test_function.py, line"),
        (lambda n, **_: [each or -math.inf for each in n], "row 3: .*returned -inf"),
        (lambda n, **_: [each or "1" for each in n], "row 3: .*returned '1'"),
        (lambda **_: [1], "row 1: .*returned 1 values for 8 completions"),
        (lambda **_: 1.0, "returned 1.0 for 8 completions"),
        (lambda completions: [], r"Add \*\*kwargs"),
    ],
)
def test_faulty_functions_are_named_with_the_row(function, message):
    with pytest.raises(UserError, match=message) as error:
        Rewards().build(RewardConfig(), [function])(
            groups_of(*({"prompt": "p", "n": n} for n in (1, 2, 0, 3)))
        )
    assert "'<lambda>'" in str(error.value)


def rewards_of(function, *records):
    scores = Rewards().build(RewardConfig(), [function])(groups_of(*records))
    return [each.rewards.tolist() for each in scores]


def run_code(code, **_):
    return [exec(each) or 1 for each in code]


def run_code_lazily(code, **_):
    return (exec(each) or 1 for each in code)


async def run_code_later(code, **_):
    return run_code(code)


async def run_code_in_tasks(code, **_):
    return [each for [each] in await asyncio.gather(*(run_code_later([each]) for each in code))]


async def run_code_as_verl(solution_str, extra_info, **_):
    return run_code([extra_info["code"]])[0]


@pytest.mark.parametrize(
    "function", [run_code, run_code_lazily, run_code_later, run_code_in_tasks, run_code_as_verl]
)
@pytest.mark.parametrize(
    ("code", "message"),
    [("exit()", r"SystemExit.* It called exit\(\)"), ("raise BaseException('no')", "BaseException: no")],
)
def test_a_function_cannot_end_the_process(monkeypatch, function, code, message):
    monkeypatch.setattr(sys, "stdin", mock.Mock())  # exit() closes it
    records = [{"prompt": "p", "code": each, "extra_info": {"code": each}} for each in ("pass", code)]
    with pytest.raises(UserError, match=f"row 2: reward function '{function.__name__}' raised {message}"):
        rewards_of(function, *records)
    assert rewards_of(function, records[0]) == [[1, 1]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_a_function_forks_can_exit():
    def status_of_child(completions, **_):
        if (child := os.fork()) == 0:
            sys.exit(7)
        return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])] * len(completions)

    assert rewards_of(status_of_child, {"prompt": "p"}) == [[7, 7]]


def test_an_async_function_can_use_math_verify_in_a_script_and_in_a_notebook():
    from math_verify import parse, verify

    async def correct(completions, gold, **_):
        try:
            return [verify(parse(each), parse("0.5")) for each in gold]
        except ValueError:
            return [0] * len(completions)

    def scores():
        return rewards_of(correct, {"prompt": "p", "gold": "1/2"}, {"prompt": "q", "gold": "3"})

    async def in_a_notebook():
        result = scores()
        await asyncio.sleep(0)  # its own loop still works
        return result

    assert scores() == asyncio.run(in_a_notebook()) == [[1, 1], [0, 0]]


def test_an_implied_kind_survives_saving_the_config():
    assert RewardConfig(**RewardConfig(functions="mine.py:ten").model_dump()).kind == "function"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "reward_neighbour.py").write_text(
        "def length(completions, **_):\n    return [len(text) for text in completions]\n"
    )
    (tmp_path / "mine.py").write_text(
        "from reward_neighbour import length\nprint('imported')\n"
        "def ten(prompts, **_):\n    return [10] * len(prompts)\n"
    )
    (tmp_path / "broken.py").write_text("\nimport a_module_that_is_not_installed\n")
    (tmp_path / "script.py").write_text("import sys\nsys.exit(0)\n")


def test_functions_from_a_file_and_a_module(folder, capsys):
    config = RewardConfig(functions=["mine.py:length", "mine.py:ten", "reward_neighbour:length"])
    assert Rewards().build(config)(groups_of({"prompt": "p"}))[0].rewards.tolist() == [12, 16]
    assert capsys.readouterr().out == "imported\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"functions": "mine.py"}, "file.py:name or module:name"),
        ({"functions": "absent.py:f"}, "absent.py does not exist"),
        ({"functions": "mine.py:lenght"}, "Did you mean 'length'"),
        ({"functions": "broken.py:f"}, r"ModuleNotFoundError.*broken.py, line 2"),
        ({"functions": "script.py:f"}, r"SystemExit.*script.py, line 2"),
        ({"kind": "function"}, "has no functions"),
        ({"kind": "rubric", "functions": "mine.py:ten"}, "would not call them"),
    ],
)
def test_functions_that_cannot_be_used(folder, settings, message):
    with pytest.raises(UserError, match=message):
        Rewards().build(RewardConfig(**settings))


@pytest.mark.peers
def test_functions_get_the_lists_that_trl_passes():
    from accelerate import Accelerator
    from transformers import TrainerState
    from trl import GRPOTrainer

    records = [{"prompt": "p", "level": 1, "answer": "7"}, {"prompt": "q", "level": 2, "answer": "8"}]
    theirs = {}
    trainer = mock.Mock(
        accelerator=Accelerator(cpu=True),
        args=mock.Mock(report_to=[]),
        state=TrainerState(),
        reward_funcs=[lambda **arguments: theirs.update(arguments) or [0] * 4],
        reward_processing_classes=[None],
        reward_func_names=["spy"],
        environments=None,
    )
    inputs = [record for record in records for _ in range(2)]
    GRPOTrainer._calculate_rewards(trainer, inputs, list("ppqq"), ["a", "bcd"] * 2, [[1], [2, 3]] * 2)
    lists = {name: value for name, value in theirs.items() if isinstance(value, list)}
    assert arguments_for(groups_of(*records)) == lists
