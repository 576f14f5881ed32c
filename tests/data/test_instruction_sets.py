"""Public instruction-following sets load as they are. Our files copy only their layouts."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import yaml

import cort_jax
from cort_jax import UserError
from cort_jax.data.sources import load_rows
from cort_jax.data.stated import without_wording
from cort_jax.data.wording import PromptConfig, as_plain_text, prompt_forms
from tests.tiny_runs import column, read

FOLDER = Path(__file__).with_name("instruction_sets")
MULTI, RLVR, HIR, MULDIMIF, IFBENCH = (
    FOLDER / f"{name}.jsonl" for name in ("if_multi_constraints", "rlvr_ifeval", "hir", "muldimif", "ifbench")
)
HIR_IDS = {"instruction_id_list": "ground_truth.instruction_id_list", "kwargs": "ground_truth.kwargs"}
HARBOUR = (
    "Describe a harbour.\n\nRequirements:\n- Leave out every comma.\n- Work the word gull into your reply."
)
SKIP = {"uncheckable": "skip"}


def forms(row):
    return tuple(form and as_plain_text(form) for form in prompt_forms(row, PromptConfig()))


def answered(records, response):
    return [{**record, "response": response} for record in records]


def labelled(ground_truth):
    return {**read(MULTI)[0], "ground_truth": ground_truth, "response": "A gull."}


@pytest.fixture
def check(cort, runs, caplog):
    """What `cort check` prints for a CoRT run on the records, and its warnings."""

    def run(records, *overrides, status=0):
        (runs.folder / "config.yaml").write_text(yaml.safe_dump(runs.config("credit.kind=cort")))
        printed = cort(
            "check", "config.yaml", f"data.train={runs.file(records).name}", *overrides, status=status
        )
        return printed, caplog.messages

    return run


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
def test_every_format_gives_the_same_rows(path, tmp_path):
    records = read(path)
    (tmp_path / "rows.json").write_text(json.dumps(records, indent=1))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "rows.parquet")
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(
            {k: v if isinstance(v, str) else json.dumps(v) for k, v in r.items()} for r in records
        )
    rows = load_rows(path)
    assert all(row.rubric for row in rows)
    for other in tmp_path.iterdir():
        for row, same in zip(rows, load_rows(other), strict=True):
            assert replace(same, place=row.place, columns=row.columns, targets=row.targets) == row, other


@pytest.mark.parametrize(
    ("path", "response", "rewards"),
    [
        (MULTI, "The gull is light!", [1, 1, 1 / 3, 2 / 3]),
        (RLVR, "a sweet, ripe and very long wing", [1, 0, 1, 0, 0]),
        (HIR, "Boats, and a gull.", [0.5, 1]),
        (IFBENCH, "Just 1 boat.", [1, 0]),
    ],
)
def test_responses_are_scored_with_no_mapping(path, response, rewards):
    scored = cort_jax.score(answered(read(path), response), reward=SKIP)
    assert [record["reward"] for record in scored] == pytest.approx(rewards)


@pytest.mark.parametrize(
    ("path", "requests"),
    [
        (
            MULTI,
            [
                "Describe a harbour.",
                "Why is the sky blue?",
                "Explain this code:\n\n    x  =  1\n\nBe kind",
                "Name a fruit that grows in Spain.",
            ],
        ),
        (RLVR, ["Describe a harbour.", "Why is the sky blue?", "Name a fruit.", "Name a river.", None]),
        (
            MULDIMIF,
            ["Name three fruits.", "Why is the sky blue?", "**Question**: Name a river.\n**Answer**:", None],
        ),
        (IFBENCH, [None, None]),
    ],
)
def test_wording_is_taken_out_whole_or_not_at_all_and_the_sampled_prompt_stays(path, requests):
    for record, row, request in zip(read(path), load_rows(path), requests, strict=True):
        given = record.get("prompt") or (record.get("messages") or record["conversations"])[0]["content"]
        assert forms(row) == (given, request and given, request)


@pytest.mark.parametrize(
    ("prompt", "wordings", "left"),
    [
        ("Be brief. Name a tree.", ["Be brief."], "Name a tree."),
        ("Name a tree. Be brief. Any will do.", ["Be brief."], "Name a tree. Any will do."),
        ("Name a tree.\r\n\r\nBe brief.\r\n\r\nThanks.", ["Be brief."], "Name a tree.\r\n\r\nThanks."),
        ("Name a tree, and be brief, also be kind. Go.", ["Be brief.", "Be kind"], "Name a tree. Go."),
        ("Name a tree:\n- Be brief.\n- an oak", ["Be brief."], "Name a tree:\n- an oak"),
        ("Name a tree. Be brief and kind.", ["Be brief", "brief and kind."], "Name a tree."),
        ("说出一棵树。请用中文。", ["请用中文。"], "说出一棵树。"),
        ("Name a tree. Use (a+)* twice.", ["Use (a+)* twice."], "Name a tree."),
        ("Name a tree. Words: 30", ["Words: 3"], None),
        ("Name a tree. Add a title in bold.", ["Add a title."], None),
        ("Be brief.", ["Be brief."], None),
    ],
)
def test_what_is_left_of_a_prompt(prompt, wordings, left):
    assert without_wording(prompt, wordings) == left


def test_wording_that_covers_only_some_checks_gives_no_criteria_free_prompt():
    [row] = load_rows([{**read(MULTI)[0], "constraint": "Leave out every comma."}])
    assert len(row.rubric) == 2 and row.base_prompt is None


@pytest.mark.parametrize(
    "columns",
    [{}, HIR_IDS, {**HIR_IDS, "prompt": "prompt", "base_prompt": "prompt"}, {"rubric": "criteria"}],
    ids=["unmapped", "ids", "ids_and_base_prompt", "rubric"],
)
def test_the_policy_sees_hirs_criteria_however_they_are_mapped(columns):
    assert forms(load_rows(HIR, columns=columns)[0]) == (HARBOUR, HARBOUR, "Describe a harbour.")


def test_criteria_that_a_transform_put_in_are_not_put_in_again():
    def join(record):
        return {"prompt": " ".join([record["prompt"], *record["criteria"]])}

    joined = join(read(HIR)[0])["prompt"]
    for columns in ({}, HIR_IDS):
        assert forms(load_rows(HIR, columns=columns, transform=join)[0]) == (
            joined,
            joined,
            "Describe a harbour.",
        )


def test_muldimifs_wording_as_a_mapped_rubric_leaves_the_criteria_free_prompt():
    mapped = load_rows(MULDIMIF, columns={"rubric": "constraints.*.2"})
    assert list(map(forms, mapped)) == list(map(forms, load_rows(MULDIMIF)))
    [bare] = load_rows([{**read(MULDIMIF)[0], "prompt": "Name one."}], columns={"rubric": "constraints.*.2"})
    assert forms(bare)[::2] == ("Name one.", "Name one.") and all(each.hidden for each in bare.rubric)


def test_a_rows_own_fields_come_before_the_sets_columns():
    multi, hir = read(MULTI)[0], read(HIR)[0]
    assert forms(load_rows([{**multi, "base_prompt": "A port."}])[0])[2] == "A port."
    assert forms(load_rows([multi], columns={"base_prompt": None})[0])[2] is None
    assert load_rows([hir], columns={"rubric": None})[0].rubric == ()
    for rubric in (["Says 007."], [{"text": text, "hidden": True} for text in hir["criteria"]]):
        assert forms(load_rows([{**hir, "rubric": rubric}])[0])[0] == "Describe a harbour."


def test_columns_that_only_share_a_name_are_carried_along():
    record = {
        "prompt": "Hi.",
        "ground_truth": "[1, 2]",
        "criteria": ["Kind."],
        "constraints": ["a", "b", "c"],
    }
    [row] = load_rows([record])
    assert (row.rubric, row.uncheckable, forms(row)) == ((), (), ("Hi.", None, None))


@pytest.mark.parametrize(
    ("ground_truth", "cause"),
    [
        ("[{'instruction_id': [open('ran', 'w').name]}]", "Code in a row is never run"),
        ("[{'instruction_id': ['a'", "neither JSON nor a Python literal"),
        ("[{'instruction_id': " + "[" * 100 + "]" * 100 + "}]", "64 levels"),
        ("[{'instruction_id': " + "[" * 100_000, "64 levels"),
        ("[{'instruction_id': " + "1+" * 100_000 + "1}]", "64 levels"),
        ("[{'instruction_id': '" + "a" * 1_000_000 + "'}]", "limit of 1,000,000 characters"),
        ("[{'instruction_id': ['punctuation:no_comma'], 'kwargs': []}]", "1 entries .* and 0 in `kwargs`"),
        ("42", "must be like"),
        ('{"func_name": "eval"}', "unknown check 'eval'"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_ground_truth_is_refused_and_never_run(ground_truth, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"row 1: .*{cause}"):
        cort_jax.score([labelled(ground_truth)])
    assert not list(tmp_path.iterdir())


def test_a_users_own_reward_needs_no_checker_and_skips_nothing():
    def length(ground_truth, **_):
        return [len(text) for text in ground_truth]

    records = [labelled("[{'instruction_id': ['no:such']}]"), labelled("42")]
    assert [record["reward"] for record in cort_jax.score(records, reward_functions=[length])] == [33, 2]


def test_rows_that_cannot_be_checked_are_counted_by_kind_or_skipped(cort, runs, caplog):
    unknown = labelled("[{'instruction_id': ['no:such', 'no:such']}]")
    wrong = labelled("[{'instruction_id': ['keywords:existence'], 'kwargs': [{'keywords': 3}]}]")
    runs.file([*answered(read(HIR), "A gull."), unknown, unknown, wrong])
    refusal = cort("score", "rows.jsonl", status=2)
    assert "reward.uncheckable=skip" in refusal
    assert "Rows: 2." in cort("score", "rows.jsonl", "reward.uncheckable=skip")
    for message in (refusal, *caplog.messages[-1:]):
        assert "In 5 of 7 rows" in message
        assert "2  unknown check 'no:such'; the first is rows.jsonl, line 5" in message
        assert "1  wrong arguments for 'keywords:existence'" in message
        assert "1  Format/Table, which needs a judge" in message
        assert "1  Python in the row, which is never run" in message
    assert not Path("ran").exists()


def test_our_own_forms_of_a_rubric_are_skipped_too():
    good = {"rubric": [{"check": "punctuation:no_comma"}]}
    bad = [{"rubric": [{"check": "no:such"}]}, {"rubric": ["Kind."]}, {"instruction_id_list": ["no:such"]}]
    assert len(cort_jax.score(answered([*bad, good], "Hi."), reward=SKIP)) == 1
    with pytest.raises(UserError, match=r"(?s)In 3 of 3 rows.*leaves no row"):
        cort_jax.score(answered(bad, "Hi."), reward=SKIP)
    with pytest.raises(UserError, match=r"(?s)In 2 of 3 rows.*2  unknown check 'no:such'"):
        cort_jax.score(answered([bad[2], good, bad[2]], "Hi."))


def test_a_judge_decides_the_criteria_that_have_no_checker(check, server):
    judge = "reward.judge.model=judge", f"reward.judge.url={server.url}"
    assert "Training: 4 of 4 rows" in check(read(HIR), "reward.uncheckable=skip", *judge)[0]
    assert "In 2 of 4 rows" in check(read(HIR), status=2)[0]


def test_check_shows_both_prompts(check):
    printed, warnings = check(read(MULTI))
    with_criteria, without = printed.split("The prompt without its criteria (rows.jsonl, line 1):")
    assert "Describe a harbour. Leave out every comma." in with_criteria
    assert "Describe a harbour." in without and "comma" not in without
    assert "Rows with a criteria-free prompt: 4 of 4" in printed and not warnings


def test_check_warns_of_prompts_that_give_no_contrast(check):
    rubric = [{"text": "Use no commas.", "check": "punctuation:no_comma"}]
    stated = {"prompt": "Name a tree. Use no commas.", "rubric": rubric}
    equal = {**stated, "base_prompt": stated["prompt"]}
    rows = [{**stated, "base_prompt": "Name a tree."}, equal, stated, equal]
    printed, warnings = check(rows, "credit.kind=uniform")
    assert "two prompts are equal: 2\n  rows.jsonl, line 2\n  rows.jsonl, line 4" in printed
    assert "still states a criterion: 1\n  rows.jsonl, line 3" in printed and not warnings
    first, second = check(rows)[1]
    assert first.startswith(
        "rows.jsonl, line 2 and 1 more row: the prompts with and without the criteria are equal"
    )
    assert second.startswith("rows.jsonl, line 3: the criteria-free prompt still states a criterion")


@pytest.mark.slow
def test_cort_trains_on_ai2s_layout_and_eval_skips_rows(runs, caplog, traced_once):
    good = read(MULTI)
    same = {**good[0], "base_prompt": good[0]["messages"]}
    path = runs.file([*good, same, read(IFBENCH)[0], labelled("[{'instruction_id': ['no:such']}]")])
    settings = "credit.kind=cort", "credit.ramp_steps=0", "reward.uncheckable=skip", f"data.train={path}"
    runs.train(*settings, "credit.missing=uniform", "rollout.prompts=6", rows=None)
    run = runs.folder / "run"
    assert min(column(run, "cort/weight_std")) > 0 and min(column(run, "grad_norm")) > 0
    assert column(run, "credit/missing") == pytest.approx([1 / 6] * 2)
    assert "In 1 of 7 rows" in caplog.text and "line 5: the prompts with and without" in caplog.text
    assert len(cort_jax.evaluate(run, HIR).records) == 2
