"""Other tools' layouts give the rows that ours does."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from cort_jax import UserError
from cort_jax.data.pairs import read_pair
from cort_jax.data.sources import load_rows

SYSTEM, HI, HELLO, ASK, REPLY = (
    {"role": role, "content": text}
    for role, text in [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "Hello"),
        ("user", "Bond's number, 数字 😀?"),
        ("assistant", "007"),
    ]
)
CHAT = [SYSTEM, HI, HELLO, ASK]
SHAREGPT = [
    {"from": {"user": "human", "assistant": "gpt"}[turn["role"]], "value": turn["content"]}
    for turn in (HI, HELLO, ASK, REPLY)
]
PARTS = [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in CHAT]
POINTS = [
    {"criterion": "Says 007.", "points": 7, "tags": ["axis:accuracy"]},
    {"criterion": "Invents a name.", "points": -4, "tags": []},
]
RUBRIC = [
    {"text": "Says 007.", "weight": 7, "tags": ["axis:accuracy"]},
    {"text": "Invents a name.", "weight": -4},
]
VERL = {
    "data_source": "bond",
    "prompt": CHAT,
    "ability": "math",
    "reward_model": {"style": "rule", "ground_truth": "007"},
    "extra_info": {"index": 0},
}
# Theirs, a mapping, and the same in our own layout.
LAYOUTS = {
    "trl_standard": (
        {"prompt": "Why?", "solution": "1/2"},
        {"answer": "solution"},
        {"prompt": "Why?", "answer": "1/2"},
    ),
    "trl_conversational": ({"prompt": CHAT, "task": "x"}, {}, {"prompt": CHAT}),
    "joined_tables": (
        VERL | {"answer": "B", "rubric": None, "rubrics": POINTS},
        {},
        {"prompt": CHAT, "answer": "007", "data_source": "bond", "rubric": RUBRIC},
    ),
    "alpaca": (
        {"instruction": "Add.", "input": "3, 4", "system": "Be brief."},
        {"prompt": "instruction", "input": "input", "system": "system"},
        {"prompt": [SYSTEM, {"role": "user", "content": "Add.\n\n3, 4"}]},
    ),
    "text_parts": ({"prompt": PARTS}, {}, {"prompt": CHAT}),
    "verl": (VERL, {}, {"prompt": CHAT, "answer": "007", "data_source": "bond"}),
    "healthbench": (
        {"prompt": CHAT, "rubrics": POINTS, "prompt_id": "a"},
        {},
        {"prompt": CHAT, "rubric": RUBRIC},
    ),
    "messages": ({"messages": CHAT}, {}, {"prompt": CHAT}),
    "answered": ({"Messages": [*CHAT, REPLY]}, {}, {"prompt": CHAT, "response": "007"}),
    "sharegpt": ({"conversations": SHAREGPT, "system": "Be brief."}, {}, {"prompt": CHAT, "response": "007"}),
    "dotted": (
        {
            "Task": {"Turns": [{"text": "Why?"}, {"text": "1/2"}]},
            "a.b": "x",
            "tries": [{"t": "p"}, {"t": "q"}],
        },
        {
            "prompt": "task.turns.0.text",
            "answer": "task.turns.-1.text",
            "responses": "tries.*.t",
            "data_source": "a.b",
        },
        {"prompt": "Why?", "answer": "1/2", "responses": ["p", "q"], "data_source": "x"},
    ),
    "ignored": ({"prompt": "Why?", "rubrics": {"their": "own"}}, {"rubric": None}, {"prompt": "Why?"}),
}


def essence(rows):
    return [(row.prompt, row.rubric, row.answer, row.responses, row.source) for row in rows]


def save(record, path):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), path)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            cells = [
                value if isinstance(value, str | None) else json.dumps(value) for value in record.values()
            ]
            csv.writer(file, delimiter=";").writerows([record, cells])
    else:
        path.write_text(json.dumps(record))
    return path


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_gives_the_clean_rows(name, suffix, tmp_path):
    theirs, columns, ours = LAYOUTS[name]
    rows = load_rows(save(theirs, tmp_path / f"rows.{suffix}"), columns=columns)
    assert essence(rows) == essence(load_rows([ours]))
    assert rows[0].prompt == ours["prompt"] and rows[0].answer == ours.get("answer")


def test_a_tie_is_a_tie_however_its_scores_are_typed():
    [row] = load_rows(
        [{"prompt": "p", "chosen": "a", "rejected": "b", "Score Chosen": "7", "SCORE_REJECTED": 7.0}]
    )
    assert read_pair(row).label == "tie"


def test_healthbench_criteria_are_hidden_and_keep_their_sign():
    [row] = load_rows([{"prompt": CHAT, "rubrics": POINTS}])
    assert [(each.weight, each.hidden) for each in row.rubric] == [(7, True), (-4, True)]


@pytest.mark.parametrize(
    ("record", "columns", "message"),
    [
        ({"rubrics": [{"criterion": "a", "point": 3}]}, {}, "Did you mean 'points'"),
        ({"rubrics": [{"criterion": "a", "points": 3, "weight": 1}]}, {}, "both `points` and `weight`"),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}]}]}, {}, "not text"),
        ({"rubrics": [{"criterion": "a", "points": None}]}, {}, "`points` value is empty"),
        ({"task": {"text": "a"}}, {"prompt": "task.txt"}, "no row's 'task' holds 'txt'"),
        ({"task": {"text": "a"}}, {"prompt": "tsk.text"}, "Did you mean 'task'"),
        ({"task": "{'text': 'a'}"}, {"prompt": "task.text"}, "not valid JSON"),
    ],
)
def test_mistakes_are_named(record, columns, message):
    with pytest.raises(UserError, match=message):
        load_rows([record], columns=columns)


def test_a_transform_updates_and_drops_records(tmp_path):
    (tmp_path / "shape.py").write_text(
        "def f(row):\n    return {'q': row['q'].upper()} if row['keep'] else None\n"
    )
    records, dropped = [{"q": "a", "keep": 0}, {"q": "b", "keep": 1}], []
    [row] = load_rows(
        records, columns={"prompt": "q"}, transform=f"{tmp_path}/shape.py:f", dropped=dropped.append
    )
    assert (row.prompt, row.columns, row.place[-5:]) == ("B", {"q": "B", "keep": 1}, "row 2")
    assert dropped == ["the given data, row 1"] and records[1]["q"] == "b"


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda row: row["x"], r"row 1: the transform raised KeyError: 'x' \(.*test_layouts.py, line"),
        (lambda row: "text", "returned 'text'"),
        (lambda row: None, "None for this row and all others"),
    ],
)
def test_a_faulty_transform_is_named_with_the_row(transform, message):
    with pytest.raises(UserError, match=message):
        load_rows([{"prompt": "a"}], transform=transform)


def boinf(row):
    return {"answer": row["gold_answer"], "responses": [answer or "" for answer, _ in row["all_answers"]]}


def summhay(row):
    points = [each["insight"] for each in row["reference_insights"]]
    return {"prompt": row["subtopic"], "response": "\n".join(row["summary"]), "rubric": points}


# By pattern: rows in all, a mapping or a transform, and what every row must then have.
PUBLIC = {
    "arena_hard/question.jsonl": (500, {}, "prompt"),
    "arena_hard/gpt-*": (
        1500,
        {"prompt": "messages.0.content", "response": "messages.1.content.answer"},
        "prompt responses",
    ),
    "boinf_rollouts/*": (90, boinf, "responses answer"),
    "gsm8k/t*.jsonl": (8792, {}, "prompt answer"),
    "gsm8k/example*": (
        1319,
        {"answer": "ground_truth", "response": "6b_finetuning.solution"},
        "prompt answer responses",
    ),
    "ifeval/input_data.jsonl": (541, {}, "prompt rubric"),
    "ifeval/input_response*": (541, {}, "prompt responses"),
    "ifeval/reference*": (None, {}, "columns"),
    "llmbar/*.json": (419, {"prompt": "input"}, "prompt targets"),
    "math_eval/*.json": (613, {}, "prompt answer"),
    "scholarqa_cs/answers*": (None, {"response": "answer_text"}, "responses"),
    "scholarqa_cs/test*": (
        110,
        {"prompt": "initial_prompt", "rubric": "metric_config.config.other_properties"},
        "prompt",
    ),
    "self_instruct/*.jsonl": (
        427,
        {"prompt": "instruction", "response": "instances.0.output"},
        "prompt responses",
    ),
    "summhay/*.json": (None, summhay, "prompt responses rubric"),
}


@pytest.mark.parametrize("pattern", PUBLIC)
def test_public_data_loads(test_data, pattern):
    count, how, fields = PUBLIC[pattern]
    layout = {"transform": how} if callable(how) else {"columns": how}
    rows = [row for path in test_data.glob(pattern) for row in load_rows(path, **layout)]
    assert rows and count in (None, len(rows))
    assert all(getattr(row, field) for row in rows for field in fields.split())
    if pattern == "scholarqa_cs/test*":
        assert sum(len(row.rubric) for row in rows) == 484


def test_no_public_file_is_left_out(test_data):
    covered = {path for pattern in PUBLIC for path in test_data.glob(pattern)}
    unsupported = set(test_data.glob("ifbench/*"))  # no checkers exist for IFBench's constraints
    assert set(test_data.rglob("*.json*")) - unsupported == covered
