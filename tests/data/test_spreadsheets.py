import csv

import pytest

import cort_jax
from cort_jax.errors import UserError
from cort_jax.instruments.consensus import label_file


@pytest.fixture
def table(tmp_path):
    def write(separator, *rows):
        with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([("prompt", "answer", "response"), *rows])
        return tmp_path / "a.csv"

    return write


def rewards(source):
    return [row["reward"] for row in cort_jax.score(source, reward="outcome")]


@pytest.mark.parametrize(
    ("separator", "golds", "words"),
    [
        (";", ["2,5"], "decimal commas. Write 2.5 for a decimal, or '2, 5' for two numbers"),
        (";", ["125,125"], "Write 125.1250 for a decimal, 125125 for a whole number"),
        (";", ["1.234,5", "1\xa0234,5"], "Write 1234.5 for a decimal."),
        (";", ["-0,25", "12,5 %", "2,50 €", "1,5E+03", "2,5 kg"], "decimal commas"),
        (";", ["1.234"], "Write 1234 for a whole number, or 1.2340 for a decimal"),
        (",", ["#N/A", "#DIV/0!", "#NAME?", "#WERT!", "#NV", "#¡VALOR!", "Err:502"], "spreadsheet's error"),
        (",", ["2-Jan", "Jan-50", "02. Jan", "2-Jan-24", "1/2/2024", "02.01.2024", "1月2日"], "a date"),
        ("\t", ["2024-01-02 00:00:00", "01/02/24"], "a date"),
        (",", ["3:04:00"], "a ratio"),
        (",", ["1.23457E+11"], "rounded"),
        (",", ["1.234.567"], "points between its thousands"),
        (",", ["5-"], "minus sign"),
        (",", ["NaN", "NA", "N/A", "-"], "a missing value"),
    ],
)
def test_an_ambiguous_gold_is_refused_with_its_cause_and_cure(table, separator, golds, words):
    for gold in golds:
        with pytest.raises(UserError) as error:
            rewards(table(separator, ("a", "1", "1"), ("b", gold, "1")))
        assert f"a.csv, line 3: the answer '{gold}'" in str(error.value) and words in str(error.value)


def test_the_cures_and_plain_golds_score_without_a_word(table, capsys):
    golds = ["2.5", "125125", "125.125", "1/2", "007", "1,234.5", "1,234,567", "So 9.\n#### 1,000", "3.2E+02"]
    given = ["2.5", "125,125", "125.125", "0.5", "7", "1234.5", "1234567", "1000", "320"]
    assert rewards(table(";", *(("q", *pair) for pair in zip(golds, given, strict=True)))) == [1] * len(golds)
    assert rewards(table(",", ("q", "125,125", "125125"), ("q", "1.234", "1.234"))) == [1, 1]
    assert rewards([{"answer": "125,125", "response": "125125"}]) == [1]
    assert not capsys.readouterr().err


def test_an_error_is_no_gold_in_any_source_and_many_are_counted():
    with pytest.raises(UserError, match=r"(?s)row 1: .*row 5: [^\n]*\nAnd 2 more"):
        rewards([{"answer": "#N/A", "response": "1"}] * 7)


def test_votes_refuse_the_golds_that_their_accuracy_would_rest_on(tmp_path):
    (tmp_path / "a.csv").write_text('answer;responses\n2,5;"[""2.5"", ""2.5""]"\n')
    with pytest.raises(UserError, match=r"Write 2\.5 for a decimal"):
        label_file(str(tmp_path / "a.csv"), {"kind": "majority"})


def test_the_cures_for_a_list_and_for_a_word_that_is_meant_score(table):
    assert rewards(table(",", ("q", "-2, 1", r"\boxed{-2,1}"), ("q", r"\text{NA}", r"\boxed{NA}"))) == [1, 1]


def test_a_lost_text_and_a_row_of_totals_are_refused(table):
    with pytest.raises(UserError, match=r"line 2: `response` is #NAME\?, a spreadsheet's error"):
        rewards(table(",", ("q", "1", "#NAME?")))
    with pytest.raises(UserError, match="line 4 is a row of totals"):
        rewards(table(",", ("q", "1", "1"), ("q", "2", "2"), ("Total", "3", "")))
