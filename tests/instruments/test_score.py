import json

import pytest
import typer
from typer.testing import CliRunner

from cort_jax.cli.score import score as score_command
from cort_jax.errors import UserError
from cort_jax.instruments.score import score

RUBRIC = [
    {"check": "punctuation:no_comma", "weight": 3},
    {"check": "keywords:existence", "args": {"keywords": ["tea"]}},
]


def run(*arguments):
    app = typer.Typer()
    app.command()(score_command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_one_response_gives_values_and_responses_give_lists():
    records = [
        {"id": "007", "rubric": RUBRIC, "response": "tea, please"},
        {"rubric": RUBRIC, "responses": ["coffee"]},
    ]
    assert score(records) == [
        {**records[0], "reward": 0.25, "verdicts": [False, True]},
        {**records[1], "reward": [0.75], "verdicts": [[True, False]]},
    ]
    assert [row["reward"] for row in score(records, reward={"aggregate": "aon"})] == [0, [0]]


def test_rows_keep_their_order_across_batches_and_unscorable_is_none():
    def even(completions, **_):
        return [None if int(text) % 2 else int(text) for text in completions]

    rows = score([{"response": str(n)} for n in range(600)], reward_functions=[even])
    assert [row["reward"] for row in rows] == [None if n % 2 else n for n in range(600)]


def test_a_bad_row_stops_before_any_output(tmp_path):
    records = [{"rubric": RUBRIC, "response": "a"}, {"rubric": RUBRIC, "output": "b"}]
    with pytest.raises(UserError, match="row 2 has no `response`; its columns are rubric, output"):
        score(records, out=tmp_path / "out.jsonl")
    assert not list(tmp_path.iterdir())


def test_command_with_a_column_and_an_override(tmp_path):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text(
        "\n".join(json.dumps({"rubric": RUBRIC, "text": text}) for text in ("tea", "a", "b", "c"))
    )
    printed = run(
        source, "--reward", "rubric", "--out", out, "--column", "response=text", "reward.aggregate=aon"
    )
    assert [json.loads(line)["reward"] for line in out.read_text().splitlines()] == [1, 0, 0, 0]
    lines = [line.split() for line in printed.splitlines()]
    assert ["reward", "0.2500", "n=4"] in lines and ["csr", "0.8125", "n=4"] in lines


def test_command_with_a_function_leaves_unscorable_out_of_the_mean(tmp_path):
    (tmp_path / "in.csv").write_text("response,id\nabcd,1\n,2\n")
    (tmp_path / "r.py").write_text(
        "def size(completions, **_):\n    return [len(c) or None for c in completions]"
    )
    printed = run(tmp_path / "in.csv", "--function", f"{tmp_path / 'r.py'}:size")
    assert "Unscorable: 1." in printed
    assert ["reward", "4.0000", "n=1"] in [line.split() for line in printed.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "in.jsonl"], "is the input file"),
        (["--out", "out.csv"], "the output is JSONL"),
        (["--reward", "rubrik"], "'reward.kind' cannot be 'rubrik'"),
        (["reward.lose=true"], "'reward.lose'. Did you mean 'loose'"),
        (["optim.lr=1"], "not a reward setting"),
        (["--column", "response"], "write field=name"),
    ],
)
def test_command_mistakes(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text(json.dumps({"rubric": RUBRIC, "response": "a"}))
    with pytest.raises(UserError, match=message):
        run("in.jsonl", *arguments)
