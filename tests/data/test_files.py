import csv
import dataclasses
import datetime
import io
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from cort_jax.data import limits, readers
from cort_jax.data.readers import read_records
from cort_jax.data.rows import Criterion, Row
from cort_jax.data.sources import load_rows
from cort_jax.data.writers import check_jsonl_output, write_jsonl
from cort_jax.errors import UserError

TEXT = 'Un café; "deux", 三\u2028😀\nمرحبا'
WORDS = {"num_words": 3, "relation": "at least"}
RECORDS = [
    {
        "prompt": [{"role": "user", "content": TEXT}],
        "rubric": [{"text": "Be long.", "check": "length_constraints:number_words", "args": WORDS}],
        "answer": "007",
        "response": TEXT,
    },
    {
        "prompt": [{"role": "user", "content": "Half?"}],
        "rubric": [{"text": "Says hi.", "check": "keywords:existence", "args": {"keywords": ["hi"]}}],
        "answer": "1/2",
        "response": "",
    },
]
EXPECTED = [
    Row(
        "",
        prompt=record["prompt"],
        rubric=(Criterion(**record["rubric"][0]),),
        answer=record["answer"],
        responses=(record["response"],),
    )
    for record in RECORDS
]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def as_csv(delimiter=",", header=None):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(header or RECORDS[0])
    for record in RECORDS:
        writer.writerow(value if isinstance(value, str) else json.dumps(value) for value in record.values())
    return text.getvalue()


def load(path):
    return [dataclasses.replace(row, place="", columns={}, targets={}) for row in load_rows(path)]


FORMS = {
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n"),
    "blank_lines.jsonl": "\n" + JSONL.replace("\n", "\n \n"),
    "joined.jsonl": "\ufeff" + JSONL.replace("\n", "\n\ufeff", 1),
    "array.jsonl": "\n" + json.dumps(RECORDS, indent=2),
    "array.JSON": "\ufeff" + json.dumps(RECORDS),
    "lines.json": JSONL,
    "upper.jsonl": JSONL.replace('"prompt"', '"Prompt"').replace('"check"', '"CHECK"'),
    "quoted_numbers.jsonl": JSONL.replace('"num_words": 3', '"num_words": "3", "keyword": null'),
    "clean.csv": as_csv(),
    "windows.csv": "\ufeff" + as_csv().replace("\n", "\r\n") + ",,,\r\n\r\n",
    "semicolons.csv": as_csv(";"),
    "tabs.tsv": as_csv("\t"),
    "upper.csv": as_csv(header=["Prompt", "RUBRIC ", "Answer", " Response"]),
}


@pytest.mark.parametrize("name", FORMS)
def test_files_as_people_save_them(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    assert load(tmp_path / name) == EXPECTED


def test_parquet_whose_structs_list_every_argument(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), tmp_path / "a.parquet")
    place, record = list(read_records(tmp_path / "a.parquet"))[1]
    assert place.endswith("a.parquet, row 2")
    assert record["rubric"][0]["args"]["num_words"] is None
    assert load(tmp_path / "a.parquet") == EXPECTED


def test_a_csv_cell_may_be_long_and_its_place_is_its_first_line(tmp_path):
    (tmp_path / "a.csv").write_text(f'prompt\n"a\nb"\n\n{"x" * 200_000}\n')
    first, second = load_rows(tmp_path / "a.csv")
    assert (first.place[-6:], second.place[-6:], len(second.prompt)) == ("line 2", "line 5", 200_000)


BROKEN = {
    "cut.jsonl": (b'{"prompt": "a"}\n\n{"prompt": "b', "line 3, column 12: not valid JSON"),
    "comma.json": (b'[\n{"prompt": "a"}\n{"prompt": "b"}]', "line 3, column 1: not valid JSON"),
    "text.jsonl": (b'"hello"\n', "line 1: a row must be an object"),
    "empty.jsonl": (b"\n", "has no rows"),
    "latin.csv": ("prompt\ncafé\n".encode("cp1252"), "not UTF-8"),
    "wide.jsonl": ('{"prompt": "a"}'.encode("utf-16-le"), "save the file as UTF-8"),
    "half.jsonl": (b'{"prompt": "a\\ud83d"}', "line 1: .* is half of a character"),
    "open_quote.csv": (b'prompt,answer\n"a,1\nb,2\n', "line 2: not valid CSV"),
    "unquoted.csv": (b"prompt,answer\nWell, why?,1\n", "line 2 has 3 cells"),
    "twice.csv": (b"prompt,prompt\na,b\n", "two columns are named 'prompt'"),
    "repr.csv": (b"prompt,rubric\na,['b']\n", "line 2: `rubric` is not valid JSON"),
    "fake.parquet": (b"prompt\n", "not a readable Parquet file"),
    "sheet.xlsx": (b"PK", "unknown file type"),
    "deep.jsonl": (b'{"a":' + b"[" * 70 + b"]" * 70 + b"}", "line 1: .* 64 levels"),
    "deeper.json": (b"[" * 1_000_000, "64 levels"),
    "digits.jsonl": (b'{"answer": ' + b"9" * 5000 + b"}", "number is too long"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_files_name_the_place_and_cause(tmp_path, name):
    content, message = BROKEN[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        load_rows(tmp_path / name)
    assert name in str(error.value)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        load_rows(tmp_path / "a.jsonl")
    with pytest.raises(UserError, match="holds no file of rows"):
        load_rows(tmp_path)


@pytest.mark.parametrize("layout", ['{"prompt": "%s"}', '[{"prompt": "%s"}]'])
def test_row_size_limit(tmp_path, layout):
    (tmp_path / "a.json").write_text(layout % ("x" * (limits.MAX_ROW_CHARACTERS + 1)))
    with pytest.raises(UserError, match="over the limit of 32,000,000 characters"):
        load_rows(tmp_path / "a.json")


def test_a_huge_array_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("w") as file:
        file.write("[")
        file.truncate(readers.MAX_JSON_ARRAY_BYTES + 1)
    with pytest.raises(UserError, match="Save it as JSONL"):
        load_rows(tmp_path / "a.json")


def test_written_files_are_strict_json_with_one_row_a_line(tmp_path):
    record = {"text": TEXT, "r": np.array([0.5, np.nan]), "day": datetime.date(2024, 1, 2), "ok": np.True_}
    write_jsonl(tmp_path / "new" / "a.jsonl", [record])
    (line,) = (tmp_path / "new" / "a.jsonl").read_text(encoding="utf-8").splitlines()
    assert json.loads(line) == {"text": TEXT, "r": [0.5, None], "day": "2024-01-02", "ok": True}


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def records():
        yield {"a": 1}
        raise KeyboardInterrupt

    (tmp_path / "a.jsonl").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_jsonl(tmp_path / "a.jsonl", records())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.jsonl", "old")]


def test_the_input_is_not_overwritten_under_another_name(tmp_path):
    (tmp_path / "in.jsonl").write_text("old")
    (tmp_path / "link.jsonl").symlink_to("in.jsonl")
    with pytest.raises(UserError, match="is the input file"):
        check_jsonl_output(tmp_path / "link.jsonl", tmp_path / "in.jsonl")
    with pytest.raises(UserError, match="not a writable folder"):
        write_jsonl(tmp_path / "in.jsonl" / "out.jsonl", [{}])
    assert (tmp_path / "in.jsonl").read_text() == "old"
