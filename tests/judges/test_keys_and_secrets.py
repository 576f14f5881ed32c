import json

import pytest
import yaml

import cort_jax
from cort_jax import UserError
from cort_jax.config import load_config
from tests.fake_server import FakeServer
from tests.tiny_runs import ENGINE

pytestmark = pytest.mark.usefixtures("traced_once")

ROWS = [{"prompt": f"Task {name}.", "rubric": ["It counts."]} for name in "AB"]
SCORED = [ROWS[0] | {"response": "One."}]
SECRETS = {
    "api_key": "hush-1",
    "extra_headers": {"X-Gateway": "hush-2"},
    "providers": [{"accessToken": "hush-3", "base": "https://me:hush-4@gateway.invalid"}],
    "user": "Bearer hush-5",
}
PLAIN = {"reasoning_effort": "low", "max_tokens": 9, "stop_token": "END", "prompt_cache_key": "mine"}


def keys_sent(server):
    return {headers["Authorization"].removeprefix("Bearer ") for headers in server.headers} - {"none"}


def test_the_default_key_goes_to_neither_of_two_servers(server, runs, cort, monkeypatch):
    monkeypatch.setenv("CORT_API_KEY", "mine")
    with FakeServer() as other:
        pipeline = {
            "queries": str(runs.file(SCORED)),
            "rewrite": {"kind": "none"},
            **{role: server.model() for role in ("writer", "judge")},
            "policy": other.model(),
        }
        with pytest.raises(UserError, match="which server it is for"):
            cort_jax.qubric(pipeline)

        held_out = {"other": {"path": str(runs.file(ROWS)), "reward": {"judge": other.model()}}}
        config = runs.config("data.train=builtin:constraints") | {"reward": {"judge": server.model()}}
        config["data"]["eval"] = held_out
        assert "which server it is for" in cort("check", runs.file([config], "config.yaml"), status=2)
        assert not server.requests and not other.requests

        cort_jax.qubric(pipeline | {"policy": other.model(key_env=None)}, stage="answers")
        assert (keys_sent(server), keys_sent(other)) == ({"mine"}, set()) and other.requests


def test_a_run_stores_no_secret_and_cannot_ask_for_a_key(server, runs, monkeypatch):
    judge = server.model(request=SECRETS | PLAIN, key_env="OTHER_KEY")
    monkeypatch.setenv("OTHER_KEY", "other")
    monkeypatch.setenv("CORT_API_KEY", "mine")
    config = runs.config("run.steps=1") | {"reward": {"judge": judge}}
    run = cort_jax.train(config, rows=ROWS)
    assert {name: server.requests[0][name] for name in SECRETS} == SECRETS
    assert not [path for path in run.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    stored = yaml.safe_load((run / "config.yaml").read_text())["reward"]["judge"]["request"]
    assert stored.items() >= PLAIN.items()

    def evaluate(*overrides):
        server.headers.clear()
        cort_jax.evaluate(run, ROWS, overrides=[*ENGINE, "eval.samples=8", *overrides])
        assert server.headers
        return keys_sent(server)

    with pytest.raises(UserError, match=r"request\.api_key .* was not stored"):
        evaluate()
    plain = "reward.judge.request={}"
    assert evaluate(plain) == set()
    assert evaluate(plain, f"reward.judge.url={server.url}") == {"mine"}
    assert evaluate(plain, "reward.judge.key_env=OTHER_KEY") == {"other"}

    server.headers.clear()
    cort_jax.train(runs.config("run.steps=2", plain, "reward.judge.model=judge"), rows=ROWS)
    assert server.headers and keys_sent(server) == set()  # the URL came from the folder


def test_a_held_out_sets_own_judge_stores_no_secret(server):
    held_out = {"path": "rows.jsonl", "reward": {"judge": server.model(request=SECRETS | PLAIN)}}
    config = load_config({"data": {"eval": {"own": held_out}}})
    stored = json.dumps(config.model_dump(mode="json"))
    assert "hush" not in stored and "reasoning_effort" in stored
    assert config.for_eval_set("own").reward.judge.request == SECRETS | PLAIN


def test_an_error_does_not_repeat_a_secret(server):
    server.script = lambda request: (401, f"bad key {request['api_key']}")
    with pytest.raises(UserError, match=r"bad key \[key\]"):
        cort_jax.score(SCORED, reward={"judge": server.model(request=SECRETS)})


@pytest.mark.slow
def test_a_tracker_is_sent_no_secret(server, runs, monkeypatch):
    pytest.importorskip("wandb")
    typed = "reward.judge.request.api_key=hush"
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr("sys.argv", ["cort", "train", typed])
    run = runs.train(f"reward.judge={server.model()}", typed, "run.wandb=tests", "run.steps=1", rows=ROWS)
    [sent] = run.glob("wandb/offline-run-*/*.wandb")
    assert b"api_key" in sent.read_bytes()
    assert not [path for path in run.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
