"""What rewards and environments are given, and when a run with tools stops."""

import signal
import threading
import time

import pytest

import cort_jax
from cort_jax.data.rows import Row
from cort_jax.data.wording import PromptConfig
from cort_jax.rewards.base import Group, Response, TrainerState
from cort_jax.rewards.function import Functions
from cort_jax.tools.toolbox import Toolbox
from tests.tiny_runs import Runs, loaded, saved_steps
from tests.tool_model import add, call, turns, write_tool_model
from tests.tools.exchanges import ROW, begin, play, results, tool

SIZES = ["rollout.group_size=4", "rollout.max_new_tokens=192", "rollout.max_turns=3"]
ROWS = [{"prompt": "Go.", "answer": "36"}] * 2


@pytest.fixture(scope="module")
def tool_model(tmp_path_factory):
    pieces = [call("page", number=36) + " " * count for count in range(5)]
    return write_tool_model(tmp_path_factory.mktemp("tool_model"), pieces)


@pytest.fixture
def runs(tool_model, tmp_path, traced_once):
    return Runs(tool_model, tmp_path)


@pytest.mark.slow
def test_a_call_that_never_ran_earns_nothing(runs):
    @tool
    def page(number: int):
        return "Blank."

    setup, model, _ = loaded(runs.config(*SIZES, "reward.kind=outcome"), ROWS, tools=[page])
    rollouts = model.sample(setup.objective.examples, n=4)
    unanswered = ["tool_calls" in messages[-1] for each in rollouts for messages in each.messages]
    groups = [each.group for each in rollouts]
    assert any(unanswered)
    assert [reward for each in setup.objective._reward(groups) for reward in each.rewards] == [0] * 8
    # So the text beside such a call has no unmarked answer either.
    cut_off = [response.truncated for group in groups for response in group.responses]
    assert all(cut for cut, lacking in zip(cut_off, unanswered, strict=True) if lacking)


def test_ctrl_c_cancels_the_queued_calls(runs):
    ran = []

    @tool
    def page(number: int):
        ran.append(number)
        if len(ran) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            stopped.wait(30)

    stopped = threading.Event()
    _, model, _ = loaded(runs.config(*SIZES), ROWS, tools=[page], reward_functions=[turns])
    with pytest.raises(KeyboardInterrupt):
        model.sample(ROWS, n=4)
    stopped.set()
    time.sleep(0.3)
    assert ran == [36]


def test_a_run_stops_before_its_update_if_every_call_fails(runs):
    @tool
    def page(number: int):
        raise ConnectionError("The wiki is down")

    with pytest.raises(cort_jax.TrainingError, match="'page' did with ConnectionError: The wiki is down"):
        runs.train(*SIZES, rows=ROWS, tools=[page], functions=[turns])
    assert not any(saved_steps(runs.folder / "run"))


@pytest.mark.slow
def test_an_evaluation_stops_too_unless_it_is_told_to_go_on(runs, tool_model):
    (runs.folder / "down.py").write_text(
        "from tests.tools.exchanges import tool\n@tool\ndef page(number: int):\n    raise OSError\n"
    )
    settings = [*SIZES, "reward.kind=outcome", "eval.samples=4", f"rollout.tools={runs.folder}/down.py:page"]
    with pytest.raises(cort_jax.TrainingError, match="'page' did with OSError"):
        cort_jax.evaluate(tool_model, ROWS, overrides=settings)
    result = cort_jax.evaluate(tool_model, ROWS, overrides=[*settings, "rollout.failing_tools=continue"])
    assert result.means["tools/raised"] == result.means["tools/calls"] > 0


def batch_of(text):
    @tool
    def down(page: int):
        raise OSError

    return [Group(ROW, [Response("", exchange=play(text, [add, down]).exchange)])]


def test_only_a_tools_own_failures_in_a_row_are_an_outage():
    from cort_jax.tools.outage import ToolOutage

    down, works = call("down", page=1), call("add", a=1, b=2)
    outage = ToolOutage()
    outage.check(batch_of((call("down") + call("down", page="x") + call("absent")) * 70))
    for text in (down * 7, works, down * 7, down * 49 + works):
        outage.check(batch_of(text))
    with pytest.raises(cort_jax.TrainingError, match="64 calls of one tool"):
        outage.check(batch_of(down + works))
    outage = ToolOutage()
    outage.check(batch_of(down * 7))
    with pytest.raises(cort_jax.TrainingError, match="8 calls of tools"):
        outage.check(batch_of(down))


def test_a_verl_function_gets_the_whole_response_and_its_turns():
    seen = []

    def compute_score(solution_str, extra_info):
        seen.append((solution_str, extra_info))
        return 0

    calls = call("add", a=1, b=2) + call("add", a=3, b=4)
    episode = play([calls, "Ten."], [add])
    row = Row("row 1", "Go.", columns={"extra_info": {"index": 5}})
    response = Response(episode.last_text, exchange=episode.exchange)
    Functions([compute_score], PromptConfig(), TrainerState(), [])([Group(row, [response])])
    # verl decodes without special tokens, and counts 1 + the model's turns + the turns of results.
    assert seen == [(f"{calls}\ntool\n3\ntool\n7\nassistant\nTen.", {"index": 5, "num_turns": 4})]
    assert row["extra_info"] == {"index": 5}


def test_each_environment_has_its_own_copy_of_the_row():
    class Cards:
        def reset(self, table, lock, **_):
            return f" {table['deck'].pop()}"

    row = Row("row 1", "Go.", columns={"table": {"deck": ["two", "ace"]}, "lock": threading.Lock()})
    toolbox = Toolbox([], Cards, 30)
    assert [begin(toolbox, row=row).exchange.row.prompt for _ in range(2)] == ["Go. ace"] * 2
    assert row["table"] == {"deck": ["two", "ace"]}


def test_a_tool_cannot_change_the_record_of_its_call():
    @tool
    def last(cards: list[int]):
        return cards.pop()

    episode = play(call("last", cards=[1, 2]), [last])
    assert results(episode) == ["2"]
    assert episode.exchange.messages[0]["tool_calls"][0]["function"]["arguments"] == {"cards": [1, 2]}


def test_each_reward_function_has_its_own_copy_of_the_row_for_each_response():
    def draw(extra_info, prompts, **_):
        return [
            each["deck"].pop() + len(prompt.pop()["content"])
            for each, prompt in zip(extra_info, prompts, strict=True)
        ]

    def draw_as_verl(solution_str, extra_info):
        return extra_info["deck"].pop()

    row = {
        "prompt": [{"role": "user", "content": "Go."}],
        "responses": ["a", "b"],
        "extra_info": {"deck": [1, 10]},
    }
    [scored] = cort_jax.score([row], reward_functions=[draw, draw_as_verl])
    assert scored["reward"] == [23, 23]
    assert row["extra_info"] == {"deck": [1, 10]}
