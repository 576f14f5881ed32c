import stat

import pytest

import cort_jax
from tests.tiny_runs import column

ROWS = [{"prompt": "Count.", "rubric": ["It counts."], "response": "One."}]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_another_judge_behind_the_same_name_gives_its_own_verdicts(server, tmp_path):
    def reward(name=None):
        out = name and tmp_path / name
        return cort_jax.score(ROWS, reward={"judge": server.model()}, out=out)[0]["reward"]

    assert reward() == reward("first.jsonl") == 1
    server.script = lambda _: "No"
    assert reward() == reward("second.jsonl") == 0
    assert reward("first.jsonl") == 1 and len(server.requests) == 4
    caches = {path.name: mode(path) for path in tmp_path.rglob("*.sqlite")}  # the home folder is there too
    assert caches == {"first.jsonl.replies.sqlite": 0o600, "second.jsonl.replies.sqlite": 0o600}


@pytest.mark.usefixtures("traced_once")
def test_each_run_has_its_own_verdicts(server, runs):
    settings = f"reward.judge={server.model()}", "run.steps=1"
    first = runs.train(*settings, rows=ROWS, name="first")
    server.script = lambda _: "No"
    second = runs.train(*settings, rows=ROWS, name="second")
    assert column(first, "reward")[0] > 0 == column(second, "reward")[0]
    assert mode(first / "replies.sqlite") == 0o600
