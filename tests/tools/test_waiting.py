"""Every call of a user's code ends, and what it leaves behind is bounded."""

import asyncio
import functools
import gc
import logging
import re
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import cort_jax
from cort_jax.algorithms.own_loss import checked_loss
from cort_jax.data.rows import Row
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig
from cort_jax.errors import TrainingError
from cort_jax.rewards.base import Group, Response, TrainerState
from cort_jax.rewards.function import Functions
from cort_jax.tools.toolbox import Toolbox
from tests.tiny_runs import saved_steps
from tests.tool_model import call
from tests.tools.exchanges import ROW, begin, play, results, tool

PATIENCE = 15  # seconds after which a stuck function returns, so that a failing test ends


@pytest.fixture
def stall():
    over = threading.Event()
    yield functools.partial(over.wait, PATIENCE)
    over.set()


def test_an_async_tool_behind_a_plain_decorator_is_awaited():
    def logged(function):
        return functools.wraps(function)(lambda **arguments: function(**arguments))

    meeting = asyncio.Barrier(2)

    @logged
    @tool
    async def meet():
        await meeting.wait()  # so the two run together
        return "met"

    @tool
    def count():
        yield from (1, 2)

    assert results(play(call("meet") * 2 + call("count"), [meet, count])) == ["met", "met", "[1, 2]"]


def test_a_blocked_event_loop_is_replaced(stall):
    class Blocking:
        async def reset(self, **_):
            return " Ready."

        async def block(self):
            """Blocks."""
            stall()

    toolbox = Toolbox([], Blocking, 0.2)
    started = time.monotonic()
    assert play(call("block"), toolbox).exchange.counts["timed_out"] == 1
    assert begin(toolbox).exchange.row.prompt == "Go. Ready."
    assert time.monotonic() - started < PATIENCE


@pytest.mark.parametrize("stuck", ["__init__", "reset", "get_reward"])
def test_an_environment_that_hangs_stops_the_run_and_is_named(stall, stuck):
    class Game:
        def reset(self, **_):
            pass

        def get_reward(self):
            return 1

    setattr(Game, stuck, lambda *_, **__: stall() or None)
    named = {"__init__": "factory 'Game'", "reset": "row 1: Game.reset"}.get(stuck, "Game.get_reward")
    with pytest.raises(TrainingError, match=f"{named} did not return within 1 seconds.*environment_seconds"):
        toolbox = Toolbox([], Game, 0.1)
        response = Response("a", exchange=begin(toolbox).exchange)
        Functions(toolbox.reward_functions, PromptConfig(), TrainerState(), [], True)(
            [Group(ROW, [response])]
        )


def test_calls_that_never_end_hold_few_threads(stall, monkeypatch):
    monkeypatch.setattr("cort_jax.tools.runner._SECONDS_FOR_A_THREAD_TO_END", 0, raising=False)

    @tool
    def stuck():
        stall()

    before = threading.active_count()
    with pytest.raises(TrainingError, match=r"16 calls that timed out are still running.*'stuck'"):
        play(call("stuck") * 40, Toolbox([stuck], None, 0.01))
    assert threading.active_count() <= before + 18


def test_async_calls_take_no_thread_each():
    meeting = asyncio.Barrier(512)

    @tool
    async def threads():
        await meeting.wait()
        return threading.active_count()

    before = threading.active_count()
    assert max(map(int, results(play(call("threads") * 512, [threads])))) <= before + 2


def test_a_toolbox_takes_its_thread_with_it():
    threads = []

    @tool
    def where():
        threads.append(threading.current_thread())

    play(call("where"), [where])
    gc.collect()
    threads[0].join(5)
    assert not threads[0].is_alive()


@pytest.mark.parametrize("name", ["fail", "dawdle"])
def test_environments_do_not_pile_up_after_failures(name):
    alive = weakref.WeakSet()

    class Game:
        def reset(self, **_):
            alive.add(self)

        def fail(self):
            """Raises."""
            raise OSError

        def dawdle(self):
            """Times out."""
            time.sleep(0.15)

    toolbox = Toolbox([], Game, 0.05)
    gc.disable()  # a large heap is seldom collected
    try:
        for _ in range(6):
            siblings = [begin(toolbox) for _ in range(2)]
            play(call(name), toolbox)
            del siblings
        assert len(alive) <= 5
    finally:
        gc.enable()


def test_a_long_wait_is_named_once(monkeypatch, caplog):
    monkeypatch.setattr("cort_jax.time_limit._FIRST_NOTICE_SECONDS", 0.5)
    monkeypatch.setattr("cort_jax.time_limit._SECONDS_BETWEEN_INTERRUPTS", 0.05)
    monkeypatch.setattr(logging.getLogger("cort_jax"), "handlers", [caplog.handler])

    @tool
    def slow():
        time.sleep(0.8)

    play(call("slow") * 2, [slow])
    cort_jax.score([{"response": "a"}], reward_functions=[lambda **_: [slow()]])
    named = [re.match("Still waiting for (.*) after", each) for each in caplog.messages]
    assert [each[1] for each in named if each] == ["the tool 'slow'", "reward function '<lambda>'"]


def sleeping(**_):
    time.sleep(PATIENCE)


def swallowing(**_):
    with suppress(BaseException):
        time.sleep(PATIENCE)
    return [0]


def backtracking(**_):
    re.match("(a+)+$", "a" * 28 + "b")


def lazy(**_):
    yield time.sleep(PATIENCE)


def polling(**_):
    for _ in range(100 * PATIENCE):
        time.sleep(0.01)


async def awaiting(**_):
    await asyncio.sleep(PATIENCE)


def assert_stopped(function):
    async def quick(**_):
        return [1]

    functions = Functions([quick, function], PromptConfig(), TrainerState(), [], seconds=0.2)
    started = time.monotonic()
    with pytest.raises(TrainingError, match=f"row 1: reward function '{function.__name__}' did not return"):
        functions([Group(Row("row 1", "Go."), [Response("a")])])
    assert time.monotonic() - started < PATIENCE / 2


@pytest.mark.parametrize("function", [sleeping, swallowing, backtracking, lazy, awaiting])
def test_a_reward_function_has_a_time_limit(function):
    assert_stopped(function)
    assert signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_the_config_sets_that_limit():
    with pytest.raises(TrainingError, match=r"within 0\.1 seconds.*reward\.function_seconds"):
        cort_jax.score([{"response": "a"}], reward={"function_seconds": 0.1}, reward_functions=[sleeping])


@pytest.mark.parametrize("function", [polling, awaiting])
def test_the_limit_holds_off_the_main_thread(function):
    with ThreadPoolExecutor() as pool:
        pool.submit(assert_stopped, function).result()


def stuck(*_):
    time.sleep(PATIENCE)


@pytest.mark.slow
def test_callbacks_and_credit_functions_have_time_limits(runs, traced_once):
    with pytest.raises(TrainingError, match=r"Callback 'stuck' did not return.*run\.callback_seconds"):
        runs.train("run.callback_seconds=0.2", callbacks=[stuck])
    assert saved_steps(runs.folder / "run") == [1]
    with pytest.raises(TrainingError, match=r"function 'stuck' did not return.*credit\.function_seconds"):
        runs.train("credit.function_seconds=0.2", credit=stuck, name="other")


def test_a_transform_has_a_time_limit_for_each_row(monkeypatch):
    monkeypatch.setattr("cort_jax.data.sources.FUNCTION_SECONDS", 1.0)
    rows = [{"prompt": "Go.", "seconds": seconds} for seconds in (0.4, 0.4, 0.4, PATIENCE, 0)]
    with pytest.raises(TrainingError, match="row 4: the transform did not return"):
        load_rows(rows, transform=lambda row: time.sleep(row["seconds"]) or row)


def test_an_import_and_a_loss_have_time_limits(monkeypatch, tmp_path):
    monkeypatch.setattr("cort_jax.user_code.FUNCTION_SECONDS", 0.2)
    monkeypatch.setattr("cort_jax.algorithms.own_loss.FUNCTION_SECONDS", 0.2)
    (tmp_path / "slow.py").write_text(f"import time\ntime.sleep({PATIENCE})\n")
    with pytest.raises(TrainingError, match=r"The import of .*slow\.py did not return"):
        cort_jax.score([{"response": "a"}], reward={"functions": [f"{tmp_path / 'slow.py'}:reward"]})
    with pytest.raises(TrainingError, match="Loss function 'stuck' did not return"):
        checked_loss(stuck)
