"""What stands above a table's header, and gold answers that cannot be taken as they are."""

import pytest

import cort_jax
from cort_jax import UserError
from cort_jax.data.sources import load_rows

TABLE = 'prompt,answer\n"Add 1, 2",3\nSay input,answer\n'


def read(tmp_path, text, **layout):
    (tmp_path / "a.csv").write_text(text)
    return load_rows(tmp_path / "a.csv", **layout)


@pytest.mark.parametrize(
    ("above", "separator"),
    [
        ("Sums\n", ","),
        ("Sums,\n,\n", ","),
        ("Sums, week 3\nExported:,Monday\n\n", ","),
        ("Sums, week 3\n", ";"),
        ("Problem\n", ","),
        ("sep=;\n", ";"),
        ('"sep=|"\nSums\n', "|"),
    ],
)
def test_lines_above_the_header_are_passed_over_and_counted(tmp_path, caplog, above, separator):
    table = TABLE.replace(",", separator).replace(f"1{separator} 2", "1, 2")
    rows = read(tmp_path, above + table)
    assert [(row.prompt, row.answer) for row in rows] == [("Add 1, 2", "3"), ("Say input", "answer")]
    assert rows[0].place.endswith(f"line {above.count(chr(10)) + 2}")
    assert ("is not read" in caplog.text) == (above != "sep=;\n")


@pytest.mark.parametrize("title", ["", "Words\n"])
@pytest.mark.parametrize(
    "layout", [{"columns": {"prompt": "q"}}, {"transform": lambda r: {"prompt": r["q"]}}]
)
def test_a_header_of_other_names_is_not_taken_for_a_title(tmp_path, title, layout):
    rows = read(tmp_path, title + "q,a\nA reply?,answer\nWhy?,no\n", **layout)
    assert [row.prompt for row in rows] == ["A reply?", "Why?"]


def test_a_table_of_one_column_keeps_its_rows(tmp_path):
    assert [row.prompt for row in read(tmp_path, "Poems\nprompt\nSea; sky\nSun; moon\n")] == [
        "Sea; sky",
        "Sun; moon",
    ]


def exact(completions, answer, **_):
    return [text == gold for text, gold in zip(completions, answer, strict=True)]


@pytest.mark.parametrize("reward", [{"reward": "outcome"}, {"reward_functions": [exact]}])
@pytest.mark.parametrize("gold", ["2,5", "(5)", "(1,250.50)", "#N/A", "2-Jan"])
def test_a_doubtful_gold_in_a_table_is_refused_under_any_reward_that_reads_it(tmp_path, gold, reward):
    (tmp_path / "a.csv").write_text(f'prompt,answer,response\nq,1,1\nq,"{gold}",1\n')
    with pytest.raises(UserError) as error:
        cort_jax.score(tmp_path / "a.csv", **reward)
    assert f"a.csv, line 3: the answer '{gold}'" in str(error.value)


@pytest.mark.parametrize("gold", ["n/a", "N/A", "NaN", "null", "—"])
def test_a_missing_gold_is_refused_in_jsonl_too(tmp_path, gold):
    (tmp_path / "a.jsonl").write_text(f'{{"prompt": "q", "answer": "{gold}", "response": "{gold}"}}', "utf-8")
    with pytest.raises(UserError, match=r"line 1: the answer .* marks a missing value"):
        cort_jax.score(tmp_path / "a.jsonl", reward="outcome")
    [row] = cort_jax.score(tmp_path / "a.jsonl", reward_functions=[exact], columns={"answer": None})
    assert row["reward"] == 1
