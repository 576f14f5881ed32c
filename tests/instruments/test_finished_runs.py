"""`cort compare RUN RUN`, `cort score --config`, and an export's model card."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from scipy import stats

from cort_jax.runs.publishable import public_name, public_text
from cort_jax.section import apply_overrides
from tests.tiny_runs import ENGINE, read

pytestmark = pytest.mark.usefixtures("traced_once")

MARKUP = "<script>alert(1)</script><img src=x> [a](//b.example) `` | *c* \x1b[2J"
A = [0.1, 0.5, 0.2, 0.6, 0.4, 0.3]
B = [0.3, 0.6, 0.9, 0.7, 0.7, 0.3]


def write(path, records):
    Path(path).write_text("".join(f"{json.dumps(record)}\n" for record in records))


@pytest.fixture
def copy(finished_run, cort, tmp_path):
    """Copies the run into the test's folder, with changes to its config and, if given, to its last scores."""

    def make(name, *settings, rewards=None, loops=0.0, rows=range(6)):
        run = Path(shutil.copytree(finished_run, name))
        config = apply_overrides(yaml.safe_load((run / "config.yaml").read_text()), settings)
        (run / "config.yaml").write_text(yaml.safe_dump(config))
        if rewards is None:
            return run
        for step, own, share in ((0, [0.0] * 6, 0.0), (2, rewards, loops)):
            records = [
                {
                    "place": f"line {row}",
                    "prompt": f"Task {row} {MARKUP}",
                    "rendered_prompt": "",
                    "truncated": [False],
                }
                | {"responses": [f"{name} says {row} at {step} {MARKUP}"], "rewards": [own[row]]}
                | {"metrics": {"reward": own[row], "quality/loops": share, f"pass/global/{MARKUP}": row % 2}}
                for row in rows
            ]
            write(run / "eval_samples" / f"{step}.jsonl", records)
        lines = [
            {
                "step": step,
                "reward": step,
                "quality/loops": share,
                "intervals": {"quality/loops": [share] * 2},
            }
            for step, share in ((0, 0.0), (2, loops))
        ]
        write(run / "eval.jsonl", lines)
        return run

    return make


def figures(printed, metric):
    [line] = [line for line in printed.splitlines() if line.startswith(f"{metric}  ")]
    return [float(word) for word in line.split()[1:] if word not in ("to", "–")]


def paired(first, second, level=0.95):
    interval = stats.ttest_rel(second, first).confidence_interval(level)
    means = np.mean(first), np.mean(second)
    return pytest.approx([*means, means[1] - means[0], *interval, len(first)], abs=6e-4)


def test_runs_are_paired_by_row_whatever_their_order_and_on_the_rows_that_both_held_out(copy, cort):
    copy("a", rewards=A)
    copy("b", rewards=B, rows=[5, 3, 1, 0, 2, 4])
    copy("c", rewards=[*B[:5], None], rows=[1, 2, 3, 4, 5])
    printed = cort("compare", "a", "b")
    assert figures(printed, "reward") == paired(A, B) and "\x1b" not in printed
    assert "b against a: no detectable difference in reward (+0.233" in printed

    printed = cort("compare", "a", "c")
    assert figures(printed, "reward") == paired(A[1:5], B[1:5]) and "left out: 1 of 6" in printed
    first_table = cort("compare", "a", "b", "c").partition("\n\n")[0]
    assert figures(first_table, "reward") == paired(A[1:], B[1:], 0.975)


def test_a_few_rows_that_change_alike_prove_nothing(copy, cort):
    copy("a", rewards=[0.0] * 6, rows=range(3))
    copy("b", rewards=[1.0] * 6, rows=range(3))
    assert "no detectable difference in reward (+1.000, on too few rows" in cort("compare", "a", "b")


def test_a_higher_score_with_ruined_answers_is_called_a_failure(copy, cort):
    copy("a", rewards=A)
    copy("b", rewards=[1.0] * 6, loops=1.0)
    printed = cort("compare", "a", "b")
    assert "b against a: higher in reward" in printed and "b has failed as of step 2" in printed
    assert "a against b: lower in reward" in cort("compare", "b", "a")
    assert "has no best step" in cort("compare", "a", "b", "--step", "best", status=2)


def test_runs_with_different_rewards_are_both_scored_under_the_first(copy, cort, finished_run):
    """The second has the first's weights, so only a stale score could tell them apart."""
    strict = copy("strict", "reward.aggregate=sum")
    copy("same")
    printed = cort("compare", strict, "same")
    assert "evaluated again" in printed and "their rewards differ" in printed
    logged = read(finished_run / "eval.jsonl")[-1]
    summed = 0.7 * 3 * logged["csr"] + 0.3 * logged["global"]
    assert summed != pytest.approx(logged["reward"])
    assert figures(printed, "reward")[:3] == pytest.approx([summed, summed, 0], abs=6e-4)


def test_each_run_answers_given_rows_with_its_own_weights(copy, cort, finished_run):
    shutil.rmtree(copy("early") / "checkpoints" / "2")
    write("early/eval.jsonl", read(Path("early/eval.jsonl"))[:1])
    shutil.copy(finished_run.parent / "held.jsonl", "new.jsonl")
    printed = cort(
        "compare", "early", copy("late"), "--data", "new.jsonl", "--column", "prompt=ticket", *ENGINE
    )
    logged = [line["quality/kl"] for line in read(finished_run / "eval.jsonl")[1:]]
    assert abs(logged[0] - logged[1]) > 0.01
    assert figures(printed, "quality/kl")[:2] == pytest.approx(logged, abs=2e-3)


@pytest.mark.slow
def test_dpo_runs_with_different_betas_are_measured_with_the_first(runs, cort):
    pairs = [{"prompt": f"Task {n}.", "chosen": "1" * n, "rejected": "2,"} for n in range(1, 9)]
    data = f"data.train={runs.file(pairs[:4])}", f"data.eval={runs.file(pairs[4:], 'held.jsonl')}"
    first = runs.train("objective=dpo", *data, rows=None)
    second = Path(shutil.copytree(first, "second"))
    config = apply_overrides(yaml.safe_load((first / "config.yaml").read_text()), ["loss.beta=0.5"])
    (second / "config.yaml").write_text(yaml.safe_dump(config))
    margin = read(first / "eval.jsonl")[-1]["margin"]
    printed = cort("compare", first, second)
    assert abs(margin) > 0.005 and "evaluated again" in printed
    assert figures(printed, "margin")[:2] == pytest.approx([margin, margin], abs=6e-4)
    cort("export", first, "model")
    assert f"{margin:.3f}" in Path("model/README.md").read_text()


def test_an_edited_reward_function_shows_in_the_logs(copy, cort):
    copy("a", rewards=A)
    shutil.rmtree(shutil.copytree("a", "b") + "/checkpoints")
    write("b/eval_samples/0.jsonl", [row | {"rewards": [1]} for row in read(Path("a/eval_samples/0.jsonl"))])
    error = cort("compare", "a", "b", status=2)
    assert "the same response different rewards" in error and "no checkpoint" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a", "from 2 to 8 runs"),
        ("a ./a", "given twice"),
        ("a apart", "no held-out row in common"),
        ("a a/base", "not a run"),
        ("a b/config.yaml", "only runs, or only configs"),
        ("a b --seeds 5", "--seeds is for comparing configs"),
        ("a/config.yaml b/config.yaml --step best", "--step is for comparing runs"),
        ("a b --metric rewrad", "Did you mean 'reward'"),
        ("a b --step 7", "Choose from [1, 2]"),
        ("a b --out folder", "ends in .html"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(copy, cort, arguments, message):
    copy("a", rewards=A, rows=range(3))
    copy("b", rewards=B)
    copy("apart", rewards=B, rows=range(3, 6))
    assert message in cort("compare", *arguments.split(), status=2)


def test_the_page_has_responses_side_by_side_as_text(copy, cort, open_page, tmp_path):
    copy("a", rewards=A)
    copy("b<i>", "optim.lr=0.5", rewards=B)
    cort("compare", "a", "b<i>")
    page = open_page(tmp_path / "comparison.html")
    shown = MARKUP.replace("\x1b", "␛")
    most_different = page.locator(".compared-row").first.locator(".reply")
    assert most_different.all_inner_texts() == [f"{name} says 2 at 2 {shown}" for name in ("a", "b<i>")]
    left, right = (each.bounding_box() for each in most_different.all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    assert page.locator("img, i, a").count() == 0
    assert page.locator(".settings td").all_inner_texts() == ["optim.lr", "0.03", "0.5"]
    assert page.locator(".differences td").all_inner_texts()[:4] == ["reward", "0.350", "0.583", "+0.233"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("source", ["", "config.yaml"], ids=["run", "config"])
def test_a_file_earns_what_the_run_gave_it(finished_run, cort, source):
    logged = read(finished_run / "eval_samples" / "2.jsonl")
    rows = read(finished_run.parent / "held.jsonl")
    texts = [logged[0]["responses"][0], "Yes, 1!"]
    write("replies.jsonl", [row | {"response": text} for row, text in zip(rows, texts, strict=True)])
    cort("score", "replies.jsonl", "--config", finished_run / source, "--out", "scored.jsonl")
    rewards = [row["reward"] for row in read(Path("scored.jsonl"))]
    assert rewards == pytest.approx([logged[0]["rewards"][0], 0.7 * 2 / 3])


def test_scoring_says_what_a_file_lacks_and_takes_a_spreadsheet(finished_run, cort, caplog):
    Path("replies.csv").write_bytes("\ufeffExport;\r\n\r\nTicket;Reply\r\nHi;Hello!\r\nHo;Hello\r\n".encode())
    printed = cort("score", "replies.csv", "--config", finished_run, "--column", "response=Reply")
    assert re.search(r"reward +0.5000", printed) and "only reward.global_rubric counts" in caplog.text
    assert caplog.text.count("the header is on line 3") == 1
    assert "Give one" in cort(
        "score", "replies.csv", "--config", finished_run, "--reward", "outcome", status=2
    )
    assert "nowhere.yaml" in cort("score", "replies.csv", "--config", "nowhere.yaml", status=2)


def test_scoring_reads_a_benchmarks_checks_as_training_does(cort):
    row = {
        "prompt": "Say gas.",
        "instruction_id_list": ["keywords:existence"],
        "kwargs": [{"keywords": ["gas"]}],
    }
    write("rows.jsonl", [row | {"response": "Vegas"}])
    Path("config.yaml").write_text("reward: {kind: rubric}")
    assert re.search(r"reward +1.0000", cort("score", "rows.jsonl"))
    assert re.search(r"reward +0.0000", cort("score", "rows.jsonl", "--config", "config.yaml"))


def test_a_runs_judge_sees_its_prompt_and_gets_a_key_only_when_asked(copy, cort, server, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "a-private-key")
    run = copy(
        "run",
        "reward.global_rubric=[Be kind.]",
        f"reward.judge={server.model(key_env='OWN_KEY', cache='auto')}",
    )
    write("rows.jsonl", [{"ticket": "Help", "response": "Yes"}])
    cort("score", "rows.jsonl", "--config", run)
    assert "Ticket: Help" in server.prompts[0] and "private" not in str(server.headers[0])
    cort("score", "rows.jsonl", "--config", run, "reward.judge.key_env=OWN_KEY", "reward.judge.cache=null")
    assert server.headers[-1]["Authorization"] == "Bearer a-private-key"


def test_scoring_needs_the_functions_that_a_run_had_from_python(copy, cort):
    run = copy("run", "reward={kind: function}")
    [manifest] = read(run / "run.json")
    write(run / "run.json", [manifest | {"from_python": {"reward_functions": ["size"]}}])
    write("rows.jsonl", [{"ticket": "Help", "response": "Yes"}])
    Path("mine.py").write_text("def size(completions, **_):\n    return [7.0] * len(completions)\n")
    assert "from Python (size)" in cort("score", "rows.jsonl", "--config", run, status=2)
    assert re.search(
        r"reward +7.0000", cort("score", "rows.jsonl", "--config", run, "--function", "mine.py:size")
    )


def test_the_card_has_the_base_data_rules_settings_and_the_exported_steps_figures(
    finished_run, cort, tiny_model
):
    cort("export", finished_run, "model", "--step", 1)
    card = ModelCard.load("model/README.md")
    assert card.data.library_name == "transformers" and card.data.base_model is None
    for fact in (
        f"`{tiny_model.name}`",
        "Training: `tickets.jsonl` (4 rows)",
        "2. `Say 1.` (checked by `keywords:existence`, shown in the prompt)",
        "4. `Never shout.` (checked by `punctuation:punctuation_exclamation`)",
        "optim.lr: 0.03",
        "\nBe brief.\n",
        "| Rule 4 is kept |",
    ):
        assert fact in card.text
    start, first, last = read(finished_run / "eval.jsonl")
    for label, name in (("Reward", "reward"), ("KL from the start, nats a token", "quality/kl")):
        assert f"| {label} | {start[name]:.3f} | {first[name]:.3f} |" in card.text
    assert f"{first['quality/kl']:.3f}" != f"{last['quality/kl']:.3f}"
    assert str(finished_run.parents[1]) not in card.text and "Task" not in card.text


def test_the_card_holds_no_path_key_or_markup(copy, cort, monkeypatch, caplog):
    monkeypatch.setenv("OWN_KEY", "private-0123")
    judge = {"model": "/private/judge", "url": "http://private.example/v1", "key_env": "OWN_KEY"}
    judge |= {"request": {"user": "private"}, "cache": "private.db", "template": "/private/t.jinja"}
    rules = [MARKUP, {"text": "Be short.", "check": "mine"}, "See ~/private"]
    run = copy(
        "run",
        "model.name=private/base",  # a relative folder looks like a Hub name
        "data.train='builtin:constraints?instructions=/private/tasks.csv'",
        "data.eval='gs://private/held.jsonl?sig=private'",
        f"reward.judge={json.dumps(judge)}",
        "reward.checkers={mine: '/private/checks.py:short'}",
        f"reward.global_rubric={json.dumps(rules)}",
        "prompt.template="
        + json.dumps("```\n# Use private-0123 or sk-private0123, at /private/a/b {prompt}"),
        "run.wandb=private/project",
        rewards=B,
        loops=1.0,
    )
    cort("export", run, "model")
    card = ModelCard.load("model/README.md")
    assert "private" not in card.content and "OWN_KEY" not in card.content and "\x1b" not in card.content
    assert "prompting.json has the whole prompt" in caplog.text
    assert "Training made the answers worse" in card.text and "`Be short.` (checked by `mine`)" in card.text
    html = MarkdownIt("commonmark").enable("table").render(card.text)
    assert not re.search("<(script|img|a|em)", html) and html.count("<h1>") == 1
    assert "&lt;script&gt;alert(1)" in html and "<td>Rule 4 is kept</td>" in html


def test_the_card_names_a_hub_base_and_does_not_hide_a_missing_evaluation(copy, cort):
    run = copy("run", "model.name=some/base")
    write(run / "run.json", [read(run / "run.json")[0] | {"model_is_folder": False}])
    (run / "eval.jsonl").unlink()
    cort("export", run, "model")
    card = ModelCard.load("model/README.md")
    assert card.data.base_model == "some/base" and "was not evaluated" in card.text


def test_only_what_is_private_is_removed():
    plain = "Say yes/no and/or 1/2/3, link https://shop.example/help/returns, and never ask for a password."
    assert public_text(plain) == plain
    for text in (
        r"C:\Users\ann\a.txt",
        "file:///home/ann/a",
        "../ann/a",
        "https://ann:pw@host",
        "api_key=ann",
    ):
        assert "ann" not in public_text(f"Use {text} now")
    assert public_name("hf:openai/gsm8k?subset=main") == "hf:openai/gsm8k?subset=main"
    assert public_name(r"C:\Users\ann\rows.csv") == "rows.csv"
