"""Signals that arrive while rewards and judges refuse to stop."""

import asyncio
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from cort_jax import stopping
from tests.tiny_runs import HELD_ROWS, RUBRIC_ROWS, column, lengths, on_call, read, saved_steps

pytestmark = [pytest.mark.usefixtures("traced_once"), pytest.mark.filterwarnings("ignore:.*fork")]


@pytest.fixture
def stall(monkeypatch):
    """Sends SIGTERM to the main thread, and blocks until the test is over. It must not be waited for."""
    monkeypatch.setattr(stopping, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(stopping, "_MOST_INTERRUPTS", 10**6)  # or the watcher could end pytest
    over, first, waited_for = threading.Event(), threading.Lock(), []

    def block():
        if first.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        if not over.wait(60):
            waited_for.append(True)

    yield block
    over.set()
    assert not waited_for


def in_a_pool(stall):
    with ThreadPoolExecutor() as pool:
        pool.submit(time.sleep, 0).result()
        pool.submit(lambda: (time.sleep(0.05), stall())).result()


def catching_everything(stall):
    for _ in range(3):
        with suppress(BaseException):
            stall()


def under_another_error(stall):
    try:
        stall()
    except BaseException as error:
        raise RuntimeError from error


@pytest.mark.parametrize("wait", [in_a_pool, catching_everything, under_another_error])
def test_sigterm_does_not_wait_for_a_reward(runs, stall, wait):
    with pytest.raises(SystemExit) as stop:
        runs.train(functions=[on_call(2, lambda: wait(stall), lengths)])
    assert stop.value.code == 143
    assert saved_steps(runs.folder / "run") == column(runs.folder / "run", "step") == [1]


def test_sigterm_cancels_an_async_reward(runs, stall):
    cleaned = []

    async def reward(completions, trainer_state, **_):
        if trainer_state.global_step:
            threading.Timer(0.05, stall).start()
            try:
                await asyncio.sleep(60)
            finally:
                cleaned.append(True)
        return lengths(completions)

    with pytest.raises(SystemExit):
        runs.train(functions=[reward])
    assert cleaned and saved_steps(runs.folder / "run") == [1]


def test_sigterm_does_not_wait_for_a_judge(runs, stall, server):
    run = runs.folder / "run"
    server.script = lambda _: stall() or "No" if (run / "metrics.jsonl").exists() else "Yes"
    rows = [{"prompt": f"Task {name}.", "rubric": ["Is kind."]} for name in "ABCD"]
    with pytest.raises(SystemExit) as stop:
        runs.train(f"reward.judge={json.dumps(server.model())}", rows=rows)
    assert stop.value.code == 143 and saved_steps(run) == [1]


def test_an_interrupted_evaluation_is_not_logged_and_is_repeated(runs, stall):
    held_out, run = f"data.eval={runs.file(HELD_ROWS)}", runs.folder / "run"
    with pytest.raises(SystemExit):
        runs.train(held_out, functions=[on_call(4, lambda: catching_everything(stall), lengths)])
    assert saved_steps(run) == [2] and [line["step"] for line in read(run / "eval.jsonl")] == [0]
    runs.train(held_out, functions=[lengths])
    assert [line["step"] for line in read(run / "eval.jsonl")] == [0, 2]


@pytest.mark.parametrize("delay", [0, 0.2])
def test_a_forked_child_can_be_terminated_and_the_run_goes_on(runs, delay):
    statuses = []

    def run_and_terminate():
        child = multiprocessing.get_context("fork").Process(target=lambda: sum(range(10**13)))
        child.start()
        time.sleep(delay)
        child.terminate()
        child.join(30)
        statuses.append(child.exitcode)
        child.kill()

    assert saved_steps(runs.train(functions=[on_call(1, run_and_terminate, lengths)])) == [2]
    assert statuses == [-signal.SIGTERM]


REWARD = """
import ctypes, multiprocessing, os, re, threading, time
from concurrent.futures import ThreadPoolExecutor

def for_ever():
    threading.Event().wait()

def threads():
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: for_ever(), range(4)))

def child():
    process = multiprocessing.get_context("fork").Process(target=for_ever)
    process.start()
    process.join()

def deaf():
    while True:
        try:
            for_ever()
        except BaseException:
            pass

def native():
    mutex, lock = ctypes.create_string_buffer(64), ctypes.CDLL(None).pthread_mutex_lock
    lock(mutex)
    lock(mutex)

def regex():
    re.match("(a+)+$", "a" * 99 + "b")

def length(completions, trainer_state, **_):
    if trainer_state.global_step and os.environ.get("PROCESS") != "0":
        print("stalling", flush=True)
        {code}
    return [len(text) for text in completions]
"""


@pytest.fixture
def start(runs, tmp_path_factory):
    """Starts `cort train` with a reward that runs `code` in step 2."""
    processes = []

    def start_process(code, *settings, stderr=None, **variables):
        (runs.folder / "reward.py").write_text(REWARD.format(code=code))
        reward, rows = f"reward.functions=['{runs.folder}/reward.py:length']", runs.file(RUBRIC_ROWS)
        (runs.folder / "config.yaml").write_text(json.dumps(runs.config(reward, f"data.train={rows}")))
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | variables
        environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.getbasetemp() / "command_xla")
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        command = [sys.executable, "-m", "cort_jax", "train", runs.folder / "config.yaml", *settings]
        processes.append(
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True)
        )
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()


def signal_once_stalled(process, number):
    assert "stalling\n" in process.stdout
    time.sleep(0.5)
    process.send_signal(number)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "number"),
    [
        *((f"{name}()", signal.SIGTERM) for name in ("threads", "child", "deaf", "native", "regex")),
        ("threads()", signal.SIGINT),
    ],
)
def test_the_command_saves_and_exits_whatever_its_reward_does(runs, start, code, number):
    process = start(code)
    signal_once_stalled(process, number)
    output = process.communicate(timeout=30)[0]  # it also waits for children, which share the pipe
    assert process.returncode == 128 + number and "Saved step 1" in output
    assert saved_steps(runs.folder / "run") == [1]


@pytest.mark.slow
@pytest.mark.parametrize("stderr", [None, subprocess.STDOUT])
def test_the_command_saves_though_ctrl_c_has_also_ended_the_reader_of_its_output(runs, start, stderr):
    process = start("for_ever()", stderr=stderr)
    assert "stalling\n" in process.stdout
    process.stdout.close()
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130 and saved_steps(runs.folder / "run") == [1]


@pytest.mark.slow
def test_a_thread_that_never_ends_does_not_keep_a_finished_command_alive(runs, start):
    assert start("ThreadPoolExecutor().submit(for_ever)").wait(200) == 0
    assert saved_steps(runs.folder / "run") == [2]


@pytest.mark.slow
def test_two_hosts_save_though_one_is_stalled(runs, start):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = "parallel.devices=null", "parallel.processes=2", f"parallel.coordinator={address}"
    both = [start("threads()", *hosts, f"parallel.process={n}", PROCESS=n) for n in "01"]
    signal_once_stalled(both[1], signal.SIGTERM)
    assert [process.wait(60) for process in both] == [143, 143]
    assert saved_steps(runs.folder / "run") == [1]
