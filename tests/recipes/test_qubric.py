"""The pipeline's logic, on scripted replies."""

import itertools
import json
import re
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
import yaml

import cort_jax
from cort_jax.config_files import read_config
from cort_jax.judges.calls import Reply
from cort_jax.judges.chat import ModelFailure
from cort_jax.recipes.qubric.config import QubricConfig
from cort_jax.recipes.qubric.models import list_items
from tests.fake_server import chances, completion, prompt_of
from tests.tiny_runs import ENGINE, column, read

# What happens to each query is in its name.
TOPICS = ("good", "agreed", "leaky", "easy", "hard", "flat", "lonely")


class Script:
    def __init__(self):
        self.draws = {topic: itertools.count() for topic in TOPICS}

    def __call__(self, request):
        prompt = prompt_of(request)
        topic = re.search(r"#([a-z]+)", prompt)[1]
        if request["model"] == "teacher":
            return f"#{topic} SECRET1 SECRET2"
        if request["model"] == "writer":
            if "List the key points" in prompt:
                return f"Key points:\n- point of {re.search(r'teacher [0-9]|SECRET1', prompt)[0]}"
            if "exam questions" in prompt:
                return f"I am asking about #{topic}?"
            return "1. SECRET1\n2. SECRET9" if "misses" in prompt else "- SECRET2\n- SECRET1"
        if request["model"] == "judge":
            return "Yes" if self.affirms(prompt, topic) else "No"
        draw = next(self.draws[topic])
        said = {"good": "SECRET1" * (draw % 2), "easy": "SECRET1 SECRET2", "flat": "SECRET2"}
        return f"#{topic} {said.get(topic, '')}"

    def affirms(self, prompt, topic):
        if "make this point" in prompt:
            return topic == "agreed"
        if "already written" in prompt:
            return topic == "leaky"
        if "fails this criterion" in prompt:
            return "SECRET1" in prompt
        graded = re.search(r"(?s)<response>(.*)</response>.*<criterion>(.*)</criterion>", prompt)
        return not graded or graded[2] in graded[1]


@pytest.fixture
def config(server, runs):
    server.script = Script()
    rows = [
        {"uid": t, "prompt": f"#{t}", "responses": [f"#{t} teacher 1"] if t != "lonely" else None}
        for t in TOPICS
    ]
    settings = {
        "queries": str(runs.file(rows, "queries.jsonl")),
        "dir": str(runs.folder / "out"),
        **{role: server.model(role, concurrency=1) for role in ("writer", "judge", "policy")},
        "teachers": [server.model("teacher", concurrency=1)],
        "global_rubric": [],
        "points": {"keep": 0.8},
        "filter": {"low": 0.2, "high": 0.5},
    }
    (runs.folder / "qubric.yaml").write_text(yaml.safe_dump(settings))
    return runs.folder / "qubric.yaml"


def fates(folder):
    return {row["query"][1:]: tuple(row.get("dropped", {}).values()) for row in read(folder / "filter.jsonl")}


def test_every_row_is_accounted_for_and_the_output_trains(config, cort, runs, server, traced_once):
    printed, folder = cort("qubric", config), runs.folder / "out"
    assert fates(folder) == {
        "good": (),
        "agreed": ("the teachers mostly agree", "rank"),
        "leaky": ("it gives the answer away", "validate"),
        "easy": ("too easy for the policy", "filter"),
        "hard": ("too hard for the policy", "filter"),
        "flat": ("all roll-outs score the same", "filter"),
        "lonely": ("fewer than two teachers' responses", "teachers"),
    }
    assert re.search(r"(?m)^filter +4 +1 +too easy for the policy: 1;", printed)
    [pair] = read(folder / "train.jsonl")
    assert pair["rubric"] == [
        {"text": "SECRET1", "weight": "critical", "hidden": True},
        {"text": "SECRET2", "weight": "optional", "hidden": True},
    ]
    assert (pair["uid"], pair["prompt"], pair["pass_rate"]) == ("good", "I am asking about #good?", 0.375)
    assert not any(
        "SECRET" in prompt_of(request) for request in server.requests if request["model"] == "policy"
    )

    server.script = lambda request: "Yes" if "<response>\n1" in prompt_of(request) else "No"
    small = (
        f"model.name={runs.model}",
        "rollout.prompts=2",
        "rollout.max_new_tokens=10",
        "run.steps=1",
        *ENGINE,
    )
    cort(
        "train",
        folder / "train.yaml",
        *small,
        "credit.kind=cort",
        "credit.ramp_steps=0",
        "prompt.rubric=shown",
    )
    assert "SECRET" not in read(folder / "run" / "samples.jsonl")[0]["rendered_prompt"]
    assert column(folder / "run", "cort/weight_std")[0] > 1e-5


def test_a_teachers_response_that_was_cut_off_is_used_only_if_allowed(config, server):
    script = server.script
    server.script = lambda r: (
        completion(script(r), "length")
        if prompt_of(r).startswith("I am") and r["model"] == "teacher"
        else script(r)
    )
    assert fates(cort_jax.qubric(config))["good"] == ("no teacher's response (cut_off)", "answers")
    assert fates(cort_jax.qubric(config, overrides=["rubric.allow_cut_off=true"]))["good"] == ()


def test_the_checks_of_a_scenario_can_have_their_own_threshold(config, server):
    script = server.script

    def with_probabilities(request):
        if "already written" in prompt_of(request):
            return completion("Yes", logprobs=chances({"Yes": 0.6, "No": 0.4}))
        text = script(request)
        return completion(text, logprobs=chances({text: 1}))

    server.script = with_probabilities
    assert fates(cort_jax.qubric(config))["good"] == ("it gives the answer away", "validate")
    assert fates(cort_jax.qubric(config, overrides=["rewrite.threshold=0.7"]))["good"] == ()


@pytest.mark.parametrize(("kind", "prompt"), [("none", "#good"), ("naive", "I am asking about #good?")])
def test_the_ablations_use_no_key_points(config, server, kind, prompt):
    folder = cort_jax.qubric(config, overrides=[f"rewrite.kind={kind}"])
    assert [row["prompt"] for row in read(folder / "train.jsonl")] == [prompt]
    assert not any("key point" in text or "<solution>" in text for text in server.prompts)


@pytest.mark.parametrize(("low", "high", "kept"), [(0.375, 0.375, 1), (0.38, 0.5, 0), (0.2, 0.37, 0)])
def test_both_ends_of_the_band_are_kept(config, low, high, kept):
    folder = cort_jax.qubric(config, overrides=[f"filter.low={low}", f"filter.high={high}", "limit=1"])
    assert len(read(folder / "train.jsonl")) == kept


@pytest.mark.slow
def test_killed_midway_it_repeats_no_finished_call_and_loses_no_row(config, server, runs):
    expected = fates(cort_jax.qubric(config, overrides=[f"dir={runs.folder / 'whole'}"]))
    calls, script, killed = Counter(map(str, server.requests)), Script(), threading.Event()
    server.requests.clear()

    def kill_at_the_twentieth(request):
        if len(server.requests) == 20 and not killed.is_set():
            server.requests.pop()  # in flight, so not finished
            process.kill()
            killed.set()
            return 500, ""
        return script(request)

    server.script = kill_at_the_twentieth
    process = subprocess.Popen([sys.executable, "-m", "cort_jax", "qubric", config])
    assert process.wait(120) < 0 < len(server.requests) < calls.total()
    assert fates(cort_jax.qubric(config)) == expected
    assert Counter(map(str, server.requests)) == calls


def test_an_outage_stops_the_stage_and_drops_no_row(config, server, runs):
    script = server.script
    server.script = lambda r: (503, "") if r["model"] == "writer" and "#good" in prompt_of(r) else script(r)
    with pytest.raises(ModelFailure, match="same command again"):
        cort_jax.qubric(config)
    server.script = script
    assert fates(cort_jax.qubric(config))["good"] == ()


@pytest.mark.parametrize(
    ("role", "asked", "stage"),
    [
        ("teacher", "#easy", "teachers"),
        ("writer", "#easy", "points"),
        ("judge", "#easy", "disagreement"),
        ("judge", "<message>\nI am asking about #easy", "validate"),
        ("policy", "#easy", "answers"),
        ("judge", "<question>I am asking about #easy", "rubric"),
        ("judge", '"user">I am asking about #easy', "filter"),
    ],
)
def test_a_row_that_always_gets_500_is_named_and_can_be_passed_over(config, server, role, asked, stage):
    script, settings = server.script, ["limit=4", "points.keep=1"]
    server.script = lambda r: (500, "") if r["model"] == role and asked in prompt_of(r) else script(r)
    with pytest.raises(ModelFailure, match=r"for row 4 \('#easy'\) of .*HTTP 500.*skip_unanswered=\[2,4\]"):
        cort_jax.qubric(config, overrides=[*settings, "skip_unanswered=[2]"])
    fate = fates(cort_jax.qubric(config, overrides=[*settings, "skip_unanswered=[1,4]"]))
    assert (fate["easy"], fate["good"]) == (("a server did not answer", stage), ())


def test_a_judge_that_repeats_a_scenario_does_not_validate_it(config, server):
    script = server.script

    def repeating(request):
        if "exam questions" in prompt_of(request):
            return "Is #good sound? Yes, it is sound."
        return "Yes, it is sound. So it claims." if "<message>" in prompt_of(request) else script(request)

    server.script = repeating
    folder = cort_jax.qubric(config, overrides=["limit=1"])
    assert fates(folder)["good"] == ("the judge failed (unreadable)", "validate")


def test_a_scenarios_threshold_without_probabilities_is_refused(config):
    with pytest.raises(cort_jax.UserError, match=r"rewrite\.threshold needs log-probabilities"):
        cort_jax.qubric(config, overrides=["limit=1", "rewrite.threshold=0.7"])


def test_single_stages_edits_and_changed_settings(config, cort, runs):
    assert "'teachers' has not run" in cort("qubric", config, "--stage", "points", status=2)
    assert "Did you mean 'rank'" in cort("qubric", config, "--stage", "rnk", status=2)
    cort("qubric", config, "--stage", "teachers")
    folder = runs.folder / "out"
    assert not (folder / "points.jsonl").exists()
    cort("qubric", config)
    edited = (folder / "rubric.jsonl").read_text().replace('"critical"', '"important"')
    (folder / "rubric.jsonl").write_text(edited)
    assert "rubric: already done.\nfilter: running." in cort("qubric", config)
    assert read(folder / "train.jsonl")[0]["pass_rate"] == pytest.approx(1 / 3)
    cort("qubric", config, "rubric.minimum=3")
    assert (folder / "rubric.edited-1.jsonl").read_text() == edited
    assert read(folder / "train.jsonl") == []


@pytest.mark.parametrize(
    ("stage", "edit", "field"),
    [
        ("teachers", {"responses": ["one"]}, "responses"),
        ("points", {"points": ["text"]}, "points.0"),
        ("rank", {"points": []}, "points"),
        ("validate", {"prompt": None}, "prompt"),
        ("rubric", {"rubric": [{"text": "x", "weight": "huge"}]}, "rubric"),
        ("filter", {"rubric": "Says so"}, "rubric"),
    ],
)
def test_a_bad_edit_is_named(config, stage, edit, field):
    path = cort_jax.qubric(config, overrides=["limit=1"]) / f"{stage}.jsonl"
    path.write_text(json.dumps(read(path)[0] | edit))
    with pytest.raises(cort_jax.UserError, match=rf"{stage}\.jsonl.*1: `{field}`"):
        cort_jax.qubric(config, overrides=["limit=1"])


def test_the_training_config_follows_the_settings_until_it_is_edited(config):
    def written(limit):
        return cort_jax.qubric(config, overrides=["limit=1", f"filter.max_new_tokens={limit}"]) / "train.yaml"

    written(7)
    path = written(8)
    assert "max_new_tokens: 8" in path.read_text()
    path.write_text(edited := path.read_text() + "optim: {lr: 1}\n")
    assert written(9).read_text() == edited


def test_a_spent_account_drops_no_row(config, server):
    script, server.script = server.script, lambda _: (402, "no credit")
    with pytest.raises(cort_jax.UserError, match="no credit"):
        cort_jax.qubric(config)
    server.script = script
    assert fates(cort_jax.qubric(config))["good"] == ()


def test_list_items_lose_their_markup_and_keep_their_code():
    reply = Reply(
        "Points:\n1. **Size:** 2**10 or 2**20\n- Steps:\n* Pass **kwargs and `**b**`\n- cut o",
        failure="cut_off",
    )
    assert list_items(reply, 9) == ["Size: 2**10 or 2**20", "Pass **kwargs and `**b**`"]


def test_a_prompt_file_of_ones_own(config, server, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "narrow.jinja").write_text("My exam questions: {{ query }}")
    cort_jax.qubric(config, overrides=["rewrite.kind=naive", f"prompts={tmp_path / 'mine'}"], stage="rewrite")
    assert server.prompts[0] == "My exam questions: #good"


@pytest.mark.parametrize("name", ["cpu", "server"])
def test_the_shipped_configs_load(name):
    config = read_config(QubricConfig, Path(__file__).parents[2] / "configs" / "qubric" / f"{name}.yaml")
    assert (config.filter.rollouts, config.filter.low, config.filter.high) == (8, 0.2, 0.5)
