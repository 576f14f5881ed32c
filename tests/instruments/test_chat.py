"""`cort chat`, and `--step best`."""

import io
import json
import os
import pty
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import cort_jax
from cort_jax.engine.generator import Generator
from cort_jax.errors import UserError
from cort_jax.rollouts.collector import Collector
from tests.tiny_runs import ENGINE, HELD_ROWS, read
from tests.tool_model import call, write_tool_model

pytestmark = pytest.mark.usefixtures("traced_once")


@pytest.fixture
def run(finished_run):
    return finished_run


@pytest.fixture
def chat(cort, monkeypatch):
    """Pipes bytes into the command. `chat.prompts` has the texts that the model was given."""
    respond = Collector.respond

    def recording(self, decoder, examples, *others):
        run.prompts += [each.prompt.text for each in examples]
        return respond(self, decoder, examples, *others)

    def run(piped, model, *arguments, status=0):
        run.prompts = []
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        return cort("chat", model, *ENGINE, *arguments, status=status)

    monkeypatch.setattr(Collector, "respond", recording)
    return run


def test_a_run_and_its_export_are_asked_as_in_training_and_reply_as_they_did(run, chat, cort, tiny_model):
    start, end = (read(run / "eval_samples" / f"{step}.jsonl")[0] for step in (0, 2))
    assert start["responses"] != end["responses"] and "Say 1." in end["rendered_prompt"]
    both = (
        f"--- before training ---\n{start['responses'][0]}\n--- after training ---\n{end['responses'][0]}\n"
    )
    assert chat(b"Task E.\n", run, "--before") == both
    assert chat.prompts == [end["rendered_prompt"]] * 2

    cort("export", run, "model")
    assert chat(b"Task E.\n", "model") == f"{end['responses'][0]}\n"
    assert chat.prompts == [end["rendered_prompt"]]
    text = Path("model/prompting.json").read_text()
    assert "No full stop" not in text and str(tiny_model) not in text
    assert "names no starting model" in chat(b"Hi\n", "model", "--before", status=2)


def test_an_export_finds_its_starting_model_on_the_hub(run, chat, cort, tiny_model, tmp_path, monkeypatch):
    cort("export", run, "model")
    path = tmp_path / "model" / "prompting.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"base": "some/tiny"}))
    folders = {"some/tiny": tiny_model, "model": path.parent}
    monkeypatch.setattr("cort_jax.models.hub._fetch", lambda name, *_: folders[name])
    [start] = read(run / "eval_samples" / "0.jsonl")[0]["responses"]
    assert chat(b"Task E.\n", "model", "--before").startswith(f"--- before training ---\n{start}\n---")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tools": ["code.py:run"]}))
    assert "prompting.json" in chat(b"Hi\n", "model", status=2)


def test_the_conversation_is_kept_with_the_rules_on_its_last_turn(run, chat):
    replies = chat(b'One\n"""Two\n\nlines"""\n/new\nThree', run, "--rule", "Rhyme.").split("\n")
    rules = "\n\nRequirements:\n- No comma.\n- Say 1.\n- Rhyme."

    def turns(*texts):
        roles = ("system", "user", "assistant", "user")
        closed = [f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in zip(roles, texts, strict=False)]
        return "".join(closed) + "<|im_start|>assistant\n"

    assert chat.prompts == [
        turns("Be brief.", f"Ticket: One{rules}"),
        turns("Be brief.", "One", replies[0], f"Ticket: Two\n\nlines{rules}"),
        turns("Be brief.", f"Ticket: Three{rules}"),
    ]


def test_a_long_conversation_loses_its_oldest_turns_and_says_so(run, chat, caplog):
    chat(b"First\nSecond\nThird\n", run, "prompt.max_tokens=140")
    assert "First" in chat.prompts[1] and "First" not in chat.prompts[2] and "Second" in chat.prompts[2]
    assert "no longer sees its first exchange" in caplog.text
    assert "line 2" in chat(b"Hi\n" + b"long " * 40, run, "prompt.max_tokens=140", status=2)


def test_input_as_windows_saves_it_gives_the_same_prompts(run, chat):
    chat("Café\nTwo\n".encode(), run)
    clean = chat.prompts
    chat("\ufeffCafé \r\n\r\nTwo".encode(), run)
    assert chat.prompts == clean


@pytest.mark.parametrize(
    ("piped", "message"),
    [
        ("Café".encode("cp1252"), "line 1, is not UTF-8"),
        ("Hi".encode("utf-16-le"), "line 1, is not UTF-8"),
        (b'"""Hi\nthere\n', 'line 1: """ is never closed'),
        (b"\n \n", "no message"),
    ],
)
def test_bad_input_is_refused(run, chat, piped, message):
    assert message in chat(piped, run, status=2)


def test_a_reply_streams_in_whole_characters_and_cannot_drive_the_terminal(
    tiny_model, chat, monkeypatch, capsys
):
    script = cort_jax.load(tiny_model).tokenizer.encode("a\x1b[2J\r€€€€€ and then STOP it")
    seen = []

    def scripted(self, sample, drawn, sampling):
        """The model says `script`, four bytes at a time."""
        seen.append(capsys.readouterr().out)
        piece = script[len(sample.tokens) :][:4]
        record(self, sample, type(drawn)(piece, [0.0] * len(piece), [0.0] * len(piece)), sampling)

    record = Generator._record
    monkeypatch.setattr(Generator, "_record", scripted)
    last = chat(b"Hi\n", tiny_model, "rollout.stop=STOP", "--max-new-tokens", 40)
    assert "".join(seen) + last == "a\\x1b[2J\\r€€€€€ and then \n"
    assert sum(map(bool, seen)) > 4


def test_in_a_terminal_a_mistake_does_not_end_the_chat(run, cort, monkeypatch):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"long " * 40 + b"\nTask E.\n\x04")
    with os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        printed = cort("chat", run, *ENGINE, "prompt.max_tokens=140")
    os.close(keyboard)
    assert printed == f"> > {read(run / 'eval_samples' / '2.jsonl')[0]['responses'][0]}\n> \n"


@pytest.mark.slow
def test_a_stored_adapter_run_chats_beside_its_start(chat, tmp_path, monkeypatch, caplog):
    stored = Path(__file__).parents[1] / "fixtures" / "format_1"
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "stored"))
    base = yaml.safe_load(Path("lora/config.yaml").read_text())["model"]["name"]
    start, end = (chat(b"Hi\n", model, "--max-new-tokens", 8) for model in (base, "lora"))
    both = chat(b"Hi\n", "lora", "--max-new-tokens", 8, "--before")
    assert both == f"--- before training ---\n{start}--- after training ---\n{end}"
    assert "did not record" in caplog.text


@pytest.mark.slow
def test_a_tools_results_are_shown_and_stay_in_the_conversation(chat, tmp_path):
    model = write_tool_model(tmp_path / "model", [call("add", a=40 - n, b=2 + n) for n in range(4)])
    settings = ["rollout.tools=tests.tool_model:add", "--temperature", 1, "--max-new-tokens", 200]
    printed = chat(b"Add\n" * 6, model, *settings)
    assert "42" in printed and "<|im_start|>tool\n42" in chat.prompts[-1]


def _rescored(run, folder, figures):
    """A copy of the run, with these figures in its evaluations of steps 0, 1 and 2."""
    copy = shutil.copytree(run, folder / "copy")
    lines = [
        {"step": step, "reward": reward, "quality/loops": loops, "intervals": {"quality/loops": [loops] * 2}}
        for step, (reward, loops) in enumerate(figures)
    ]
    (copy / "eval.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return copy


@pytest.mark.parametrize("last", [(0.5, 0), (0.9, 1)], ids=["lower", "higher but it loops"])
def test_best_is_the_highest_reward_whose_answers_held(run, tmp_path, cort, last):
    copy = _rescored(run, tmp_path, [(0.1, 0), (0.8, 0), last])
    best, first, newest = (cort_jax.load(copy, overrides=ENGINE, step=step) for step in ("best", 1, None))
    assert (best.step, newest.step) == (1, 2)
    assert all(np.array_equal(value, first.params[name]) for name, value in best.params.items())
    assert "Exporting step 1" in cort("export", copy, "model", "--step", "best")


@pytest.mark.parametrize(
    "command",
    [
        "generate {run} Hi",
        "eval {run} rows.jsonl",
        "explain rows.jsonl --model {run} --out page.html",
        "export {run} model",
        "chat {run}",
    ],
)
def test_no_command_calls_a_ruined_step_the_best(run, tmp_path, cort, command):
    copy = _rescored(run, tmp_path, [(0.1, 0), (0.8, 1), (0.9, 1)])
    (tmp_path / "rows.jsonl").write_text(json.dumps(HELD_ROWS[0] | {"response": "1"}))
    assert "has no best step" in cort(*command.format(run=copy).split(), "--step", "best", status=2)


def test_best_needs_evaluations_and_warns_if_the_start_was_better(run, tmp_path, cort, caplog):
    copy = _rescored(run, tmp_path, [(0.7, 0), (0.2, 0), (0.3, 0)])
    assert cort_jax.load(copy, overrides=ENGINE, step="best").step == 2
    assert "starting model did better" in caplog.text
    (copy / "eval.jsonl").unlink()
    with pytest.raises(UserError, match="no held-out reward"):
        cort_jax.load(copy, step="best")
    assert "a number, or best" in cort("export", copy, "model", "--step", "last", status=2)
