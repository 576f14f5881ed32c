import itertools
import re

import numpy as np
import pytest

import cort_jax
from cort_jax.instruments.agreement import agreement
from cort_jax.judges.chat import ModelFailure
from cort_jax.runs.checkpoints import Checkpoints
from tests.fake_server import prompt_of
from tests.tiny_runs import ENGINE, MATH_ROWS, column, read, same_tensors, saved

pytestmark = pytest.mark.usefixtures("traced_once")

ROWS = [{"prompt": f"Task {name}.", "rubric": ["Says 1", "Says 2"]} for name in "ABCD"]


def by_containment(request):
    """Affirms `Says X` if the response holds X."""
    response, word = re.search(
        r"(?s)<response>\n(.*)\n</response>.*Says (.*)</criterion>", prompt_of(request)
    ).groups()
    return "Maybe" if "?" in response else "Yes" if word in response else "No"


@pytest.fixture
def judged(server):
    server.script = by_containment
    return "reward.judge.model=judge", f"reward.judge.url={server.url}", "reward.judge.retries=0"


def test_checked_judged_and_global_criteria_in_one_reward(server, judged):
    rubric = [{"text": "Says cat", "weight": "critical"}, {"check": "punctuation:no_comma"}]
    rows = [{"rubric": rubric, "responses": ["cat please", "cat,", "dog", "cat?", ""]}]
    settings = {"judge": server.model(), "global_rubric": ["Says please", "Says cat"]}
    [row] = cort_jax.score(rows, reward=settings)
    assert row["reward"] == pytest.approx([1, 0.3 * 0.5 + 0.7 * 0.75, 0.7 * 0.25, None, 0])
    assert row["verdicts"][1] == [True, False, False, True]
    assert row["judge_failure"] == [None, None, None, "unreadable", None]
    [row] = cort_jax.score(rows, reward=settings | {"aggregate": "sum", "alpha": 1, "beta": 10})
    assert row["reward"][:3] == [42, 31, 10]


def test_the_judge_sees_the_history_and_only_the_visible_reply(server, judged):
    turns = [{"role": role, "content": f"<{role} text>"} for role in ("system", "user", "assistant", "user")]
    rows = [{"prompt": turns, "rubric": ["Says cat"], "response": "<think>cat</think>dog"}]
    assert cort_jax.score(rows, reward={"judge": server.model()})[0]["reward"] == 0
    assert all(f'"{turn["role"]}">{turn["content"]}' in server.prompts[0] for turn in turns)


def test_score_on_the_command_line(server, judged, cort, runs):
    file = runs.file([{"rubric": ["Says cat"], "response": "cat"}])
    assert "--judge MODEL" in cort("score", file, status=2)
    command = "score", file, "--judge", "judge", "--judge-url", server.url, "--out", runs.folder / "out.jsonl"
    assert "1 calls and 0 cached" in cort(*command)
    assert "0 calls and 1 cached" in cort(*command)


def test_training_counts_calls_hides_criteria_and_stores_no_key(server, judged, runs, monkeypatch, capsys):
    monkeypatch.setenv("CORT_API_KEY", "sk-mine")
    run = runs.train(*judged, "credit.kind=cort", "credit.ramp_steps=0", rows=ROWS)
    assert sum(column(run, "judge/calls")) == len(server.requests) > 0
    assert min(column(run, "cort/weight_std")) > 1e-5
    for group in read(run / "samples.jsonl"):
        assert "Says" not in group["rendered_prompt"]
        assert group["rewards"] == [(("1" in text) + ("2" in text)) / 2 for text in group["responses"]]
    assert not any(b"sk-mine" in path.read_bytes() for path in runs.folder.rglob("*") if path.is_file())
    assert "sk-mine" not in str(capsys.readouterr())


@pytest.mark.parametrize("failing", ["Task", "Held"])
def test_a_failing_judge_stops_the_run_after_a_checkpoint_and_it_resumes(server, judged, runs, failing):
    held_out = runs.file([{"prompt": f"Held {name}.", "rubric": ["Says 1"]} for name in "AB"])
    settings = (
        *judged,
        "reward.judge.cache=null",
        "reward.judge.patience=2",
        f"data.eval={held_out}",
        "eval.samples=8",
    )
    whole, metrics = runs.train(*settings, rows=ROWS, name="whole"), runs.folder / "run" / "metrics.jsonl"
    server.script = lambda r: (500, "") if metrics.exists() and failing in prompt_of(r) else by_containment(r)
    with pytest.raises(ModelFailure, match="HTTP 500"):
        runs.train(*settings, rows=ROWS)
    assert Checkpoints(runs.folder / "run" / "checkpoints").steps() == [1 if failing == "Task" else 2]
    server.script = by_containment
    run = runs.train(*settings, rows=ROWS)
    assert same_tensors(saved(run), saved(whole))
    assert read(run / "eval.jsonl") == read(whole / "eval.jsonl")


@pytest.mark.parametrize(
    ("answer", "spared"),
    [
        ((503, ""), True),
        *(
            pytest.param(answer, False, marks=pytest.mark.slow)
            for answer in [(503, ""), (200, '{"choices": [{"mess'), "Perhaps"]
        ),
    ],
)
def test_a_step_without_verdicts_is_not_spent(server, judged, runs, answer, spared):
    settings = *judged, "reward.judge.cache=null", "reward.judge.patience=999", "run.steps=3"
    whole, run = runs.train(*settings, rows=ROWS, name="whole"), runs.folder / "run"
    calls = itertools.count(-column(whole, "judge/calls")[0])
    second = [text for row in read(whole / "samples.jsonl") if row["step"] == 2 for text in row["responses"]]
    longest = f"<response>\n{max(second, key=len)}\n</response>"

    def outage(request):
        """It begins at step 2, and may spare one response."""
        answered = next(calls) < 0 or (spared and longest in prompt_of(request))
        return by_containment(request) if answered else answer

    server.script = outage
    with pytest.raises(ModelFailure, match=r"too few verdicts on 2 of 2 rows.*unanswered=skip"):
        runs.train(*settings, rows=ROWS)
    assert column(run, "step") == Checkpoints(run / "checkpoints").steps() == [1]
    server.script = by_containment
    runs.train(*settings, rows=ROWS)
    assert read(run / "samples.jsonl") == read(whole / "samples.jsonl")
    assert same_tensors(saved(run), saved(whole))


@pytest.mark.slow
@pytest.mark.parametrize(("failing", "setting"), [("Task A", "stop"), ("Task", "skip")])
def test_training_can_pass_rows_on_which_the_server_always_fails(server, judged, runs, failing, setting):
    server.script = lambda request: (500, "") if failing in prompt_of(request) else by_containment(request)
    run = runs.train(*judged, "reward.judge.patience=999", f"reward.judge.unanswered={setting}", rows=ROWS)
    assert column(run, "step") == [1, 2] and max(column(run, "judge_failures")) > 0


@pytest.mark.slow
def test_an_evaluation_without_verdicts_is_not_logged(server, judged, runs):
    held = runs.file([row | {"prompt": f"Held {row['prompt']}"} for row in ROWS])
    settings = *judged, f"data.eval={held}", "eval.samples=8", "reward.judge.patience=999"
    server.script = lambda _: (503, "")
    with pytest.raises(ModelFailure, match="4 of 4 rows"):
        runs.train(*settings, rows=ROWS)
    server.script = by_containment
    assert [line["judge_failures"] for line in read(runs.train(*settings, rows=ROWS) / "eval.jsonl")] == [
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("answer", "threshold", "warning"),
    [((503, ""), 0.9, "is unknown"), ("Yes", 0.5, "")],
)
def test_check_asks_whether_a_threshold_can_work(
    server, judged, runs, cort, caplog, answer, threshold, warning
):
    server.script = lambda _: answer
    config = runs.config(*judged, f"data.train={runs.file(ROWS)}", f"reward.judge.threshold={threshold}")
    cort("check", runs.file([config], "config.yaml"))
    assert (
        [warning in text for text in caplog.messages]
        == [True] * len(server.requests)
        == [True] * bool(warning)
    )


def test_a_judge_for_which_everything_is_too_long_stops_the_run(server, judged, runs):
    server.script = lambda _: (400, "over the context length")
    with pytest.raises(ModelFailure, match="5 batches in a row"):
        runs.train(*judged, "run.steps=9", rows=ROWS)


def test_eval_sorts_wrong_solutions(server, judged, tiny_model):
    server.script = lambda request: "Yes" if re.search("contradicts|leaves out", prompt_of(request)) else "No"
    overrides = [*ENGINE, *judged, "eval.samples=8", "eval.max_new_tokens=10", "eval.error_kinds=true"]
    result = cort_jax.evaluate(tiny_model, MATH_ROWS[:2], overrides=overrides)
    assert (result.means["error/contradiction"], result.means["error/other"]) == (0.5, 0)
    for record in result.records:
        assert record["error_kind"] == [
            None if right else "missing_step, contradiction" for right in record["correct"]
        ]


def test_agreement_on_worked_numbers():
    labels, yes = np.array([1, 1, 1, 0, 0], bool), np.array([0.9, 0.8, 0.6, 0.7, 0.1])
    figures = agreement(labels, yes, 0.5)
    expected = {"accuracy": 0.8, "kappa": (0.8 - 0.56) / 0.44, "auc": 5 / 6, "best_threshold": 0.75}
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert "auc" not in agreement(labels[:3], yes[:3], 0.5)


def test_the_agreement_command(server, judged, cort, runs):
    row = {"response": "cat", "rubric": ["Says cat", "Says dog", "Says c", "Says x"]}
    command = (
        "agreement",
        runs.file([{**row, "labels": ["yes", 0, False, None]}]),
        "--judge",
        "judge",
        "--judge-url",
        server.url,
    )
    assert re.search(r"(?s)Verdicts: 3\..*accuracy +0\.6667", cort(*command))
    runs.file([{**row, "labels": [True]}])
    assert "4 criteria and 1 `labels`" in cort(*command, status=2)


def test_check_refuses_a_threshold_that_cannot_work(server, judged, runs, cort):
    server.script = lambda _: "Yes"
    config = runs.config(*judged, f"data.train={runs.file(ROWS)}", "reward.judge.threshold=0.9")
    assert "needs log-probabilities" in cort("check", runs.file([config], "config.yaml"), status=2)
