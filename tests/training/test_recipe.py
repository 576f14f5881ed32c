"""The default recipe, its anchor and rehearsal, and rules that build on others."""

import itertools
import re
from dataclasses import replace

import jax
import numpy as np
import pytest

import cort_jax
from cort_jax.algorithms.credit.anchor import anchor_term
from cort_jax.algorithms.credit.rehearsal import token_span
from cort_jax.algorithms.credit.starting import starting_prompt
from cort_jax.config import load_config
from cort_jax.data.builtin import questions, tickets
from cort_jax.data.sources import load_rows
from cort_jax.rewards.rubric import RubricReward
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.stored_settings import with_stored_settings
from cort_jax.training.recipe import rate, with_recipe
from tests.tiny_runs import MATH_ROWS, RUBRIC, RUBRIC_ROWS, column, loaded, read, saved, untimed

JUDGED = [{"prompt": "Hi.", "rubric": ["Be kind.", "Be brief.", RUBRIC[0]]}]
AUTO = "credit.kind=auto"
SPEAKS = "rollout.min_new_tokens=2"  # left alone, the tiny model's greedy answer is empty


def recipe(rows, *overrides, tools=False):
    return with_recipe(load_config({}, overrides), load_rows(rows), tools=tools)[0]


def chosen(config):
    return config.credit.kind, bool(config.credit.anchor), bool(config.credit.rehearsal)


def test_the_recipe_suits_the_reward():
    assert chosen(recipe(RUBRIC_ROWS)) == ("splice", True, True)
    shared = "reward.global_rubric=[{text: No comma., check: 'punctuation:no_comma'}]"
    assert chosen(recipe([{"prompt": "Hi."}], shared)) == ("splice", True, True)
    assert chosen(recipe(RUBRIC_ROWS, "reward.standardize=true")) == ("uniform", True, True)
    assert chosen(recipe(RUBRIC_ROWS, "rollout.group_size=512")) == ("uniform", True, True)
    assert chosen(recipe(JUDGED)) == ("uniform", True, False)
    assert chosen(recipe([{"prompt": "Hi.", "rubric": ["Be kind."]}], shared)) == ("uniform", True, False)
    with_function = "reward.parts=[rubric]", "reward.functions=[mine.py:correct]"
    assert chosen(recipe(RUBRIC_ROWS, *with_function)) == ("uniform", True, False)
    for reward in ("outcome", "process", "majority"):
        assert chosen(recipe(MATH_ROWS, f"reward.kind={reward}")) == ("uniform", False, False)
    assert chosen(recipe(RUBRIC_ROWS, tools=True)) == ("uniform", False, False)


def test_what_the_user_sets_is_kept_and_a_named_rule_gets_no_recipe():
    config = recipe(RUBRIC_ROWS, "credit.anchor=0", "rollout.temperature=1.0")
    assert chosen(config) == ("splice", False, True) and config.rollout.temperature == 1
    assert recipe(RUBRIC_ROWS, "loss.kind=dr_grpo").loss.aggregate == "constant"
    named = ["credit.kind=splice"]
    assert recipe(RUBRIC_ROWS, *named) == load_config({}, named)


@pytest.mark.parametrize(
    ("size", "overrides", "expected"),
    [
        (135e6, [], 1.5e-5),
        (1e5, [], 1.5e-5),
        (16 * 135e6, [], 1.9e-6),  # an eighth
        (135e6, ["credit.rehearsal=3"], 6e-5),
        (135e6, ["lora.rank=8"], 1.5e-4),
        (135e6, ["optim.kind=adafactor"], 1.5e-4),
        (135e6, ["optim.kind=muon"], 1.5e-5),
    ],
)
def test_the_rate_follows_size_rule_adapter_and_optimiser(size, overrides, expected):
    assert rate(load_config({}, overrides), size) == expected


def test_the_anchor_term_on_worked_numbers():
    log_ratio = np.array([-1.5, 2.0, -9.0, -9.0, -2.0, -0.25])
    credit = np.array([0.0, 0.0, -1.0, 0.5, 0.0, 0.3])
    found = anchor_term(log_ratio, credit, [5, 6, 7, 8, 2, 9], (2,))
    assert found.tolist() == [-1.5, 0, -4, 0, 0, -0.25]


@pytest.mark.slow
def test_a_default_run_prints_and_stores_its_choices_and_resumes_exactly(runs, capsys):
    settings = [AUTO, SPEAKS, "optim.lr=auto", "run.steps=3", "run.save_every=1"]
    whole = runs.train(*settings, name="whole")
    said = "".join(capsys.readouterr())
    assert "credit.kind=splice" in said and "optim.lr=6e-05" in said and "no effect" not in said
    stored = RunFolder(whole).config()
    assert (stored.optim.lr, stored.optim.schedule, chosen(stored)) == (
        6e-5,
        "linear",
        ("splice", True, True),
    )
    assert max(column(whole, "credit/rehearsed")) > 0
    assert all(
        len(group["responses"]) == len(group["advantages"]) == 8 for group in read(whole / "samples.jsonl")
    )

    runs.train(*settings, name="parts", callbacks=[lambda metrics, model: metrics["step"] == 1])
    parts = runs.train(*settings, name="parts", callbacks=[lambda metrics, model: None])
    assert untimed(parts / "metrics.jsonl") == untimed(whole / "metrics.jsonl")
    jax.tree.map(np.testing.assert_array_equal, saved(parts), saved(whole))

    named, _ = with_stored_settings(load_config({}, ["credit.kind=splice"]), stored, "the run")
    assert chosen(named) == chosen(stored)  # or the rate would be too high for what is left
    given = [RUBRIC_ROWS[0] | {"response": "1"}]
    assert "weights" in cort_jax.explain(given, model=whole)[0]
    group = [RUBRIC_ROWS[0] | {"responses": ["1", "2 2"]}]
    [row] = cort_jax.explain(group, model=whole, overrides=["credit.kind=uniform"], advantages=True)
    assert all(len(set(values)) == 1 for values in row["token_advantages"])


@pytest.mark.slow
def test_a_function_rebuilds_splice_with_its_anchor_through_public_calls(runs):
    def anchored_splice(rollouts, model):
        before = model.start.logprobs(rollouts, prompts=[r.prompt_without_criteria for r in rollouts])
        stops = list(model.policy.files.stop_ids)
        return [
            [
                credit
                + 0.2 * np.clip(np.float64(start) - now, -4, 0) * (credit <= 0.3) * ~np.isin(ids, stops)
                for credit, start, now, ids in zip(r.credit, starts, r.logp, r.tokens, strict=True)
            ]
            for r, starts in zip(rollouts, before, strict=True)
        ]

    def advantages(run):
        return np.hstack([np.hstack(group["advantages"]) for group in read(run / "samples.jsonl")])

    built_in = advantages(runs.train("credit.kind=splice", "credit.anchor=0.2", name="built-in"))
    own = advantages(runs.train("credit.base=splice", name="own", credit=anchored_splice))
    plain = advantages(runs.train("credit.kind=splice", "run.steps=1", name="plain"))
    np.testing.assert_allclose(own, built_in, atol=1e-4)
    assert np.abs(built_in[: len(plain)] - plain).max() > 1e-3


@pytest.mark.parametrize("stale", [False, True])
def test_rehearsal_adds_the_gradient_of_imitating_the_criteria_free_answer(runs, stale):
    rows = [
        {
            "prompt": "Task A.",
            "rubric": [{"text": "Say 1.", "check": "keywords:existence", "args": {"keywords": ["1"]}}],
        }
    ]
    setup, model, _ = loaded(runs.config(SPEAKS, "credit.rehearsal=2", "loss.aggregate=token"), rows)
    [rollout] = model.sample(rows, n=8)
    rollout = replace(rollout, rewards=np.zeros(8), stale=stale)
    zeros = [[np.zeros(len(ids), np.float32) for ids in rollout.tokens]]
    [longer], [advantages] = setup.objective.credit.with_rehearsal([rollout], zeros, model)

    [plain] = model.sample(["Task A."], temperature=0)
    added = longer.tokens[-1]
    assert added and longer.tokens[:-1] == rollout.tokens
    assert plain.texts[0].startswith(model.tokenizer.decode(added, skip_special_tokens=True))
    assert advantages[-1].tolist() == pytest.approx([4] + [2] * (len(added) - 1))
    if stale:
        np.testing.assert_allclose(longer.logp[-1], model.logprobs([longer])[0][-1], atol=1e-5)
    else:
        _, metrics = model.gradients([longer], [advantages])
        assert metrics["loss"] == pytest.approx(-2 * (len(added) + 1) / sum(map(len, longer.tokens)))


def test_an_opening_and_a_sign_off_are_rehearsed_most_and_later_sentences_least(runs, monkeypatch):
    rubric = [
        {"text": "Open with Well.", "check": "house:starts_with", "args": {"phrases": ["Well"]}},
        {"text": "End with Bye.", "check": "house:ends_with", "args": {"phrases": ["Bye."]}},
    ]
    rows = [{"prompt": "Task A.", "rubric": rubric}]
    setup, model, _ = loaded(runs.config(SPEAKS, "credit.rehearsal=5"), rows)
    [rollout] = model.sample(rows, n=2)
    rollout = replace(rollout, rewards=np.zeros(2), max_new_tokens=64)
    monkeypatch.setattr(model.policy, "greedy", lambda *_: [("The task is set. It is easy.", True)])
    zeros = [[np.zeros(len(ids), np.float32) for ids in rollout.tokens]]
    [longer], [advantages] = setup.objective.credit.with_rehearsal([rollout], zeros, model)

    stretches = itertools.groupby(zip(advantages[-1], longer.tokens[-1], strict=True), lambda pair: pair[0])
    found = [(weight, model.tokenizer.decode([token for _, token in pairs])) for weight, pairs in stretches]
    assert found[:4] == [(10, "Well,"), (5, " the task is set."), (1, " It is easy."), (10, " Bye.")]
    assert [weight for weight, _ in found[4:]] == [5]  # the stop token


@pytest.mark.parametrize(
    ("hidden", "rehearsal", "kept"), [(False, 5, True), (True, 5, False), (False, 0, False)]
)
def test_the_starting_model_is_asked_for_what_no_edit_gives(runs, monkeypatch, hidden, rehearsal, kept):
    bullets = {"text": "List.", "check": "detectable_format:number_bullet_lists", "args": {"num_bullets": 2}}
    lower = {"text": "Lower.", "check": "change_case:english_lowercase"}
    rows = [{"prompt": "Task A.", "rubric": [lower, bullets | {"hidden": hidden}]}]
    setup, model, _ = loaded(runs.config(SPEAKS, "credit.anchor=1", f"credit.rehearsal={rehearsal}"), rows)
    [rollout] = model.sample(rows, n=2)
    rollout = replace(rollout, rewards=np.zeros(2), advantages=np.zeros(2))
    [expected] = model.sample([{"prompt": "Task A.", "rubric": [bullets]} if kept else "Task A."])
    asked = []
    monkeypatch.setattr(
        model.policy, "greedy", lambda _, prompts, limit: asked.extend(prompts) or [("", True)]
    )

    credit = setup.objective.credit
    advantages = credit.by_token([rollout], model)
    credit.with_rehearsal([rollout], advantages, model)
    assert list(map(list, asked)) == [list(expected.prompt_tokens)] * bool(rehearsal)
    [start] = model.start.logprobs([rollout], prompts=[expected.prompt_tokens])
    for found, before, now, ids in zip(advantages[0], start, rollout.logp, rollout.tokens, strict=True):
        blame = np.clip(before - now, -4, 0) * ~np.isin(ids, list(model.policy.files.stop_ids))
        np.testing.assert_allclose(found, blame, atol=1e-6)
    assert np.hstack(advantages[0]).min() < -1e-4


def test_a_form_that_one_row_rehearses_is_blamed_where_nothing_asks_for_it(runs, monkeypatch):
    quoted = {"text": "Use quotes.", "check": "startend:quotation"}
    capitals = {"text": "Use capitals.", "check": "change_case:english_capital"}
    short = {"text": "Be short.", "check": "house:at_most", "args": {"N": 20, "unit": "word"}}
    rows = [{"prompt": "Task A.", "rubric": rubric} for rubric in ([quoted], [capitals], [short], [short])]
    setup, model, _ = loaded(runs.config(SPEAKS, "credit.rehearsal=5"), rows)
    texts = ['"The task is set."', '"THE TASK IS SET."', "the task is set.", "The task is set."]
    tokens = model.policy.renderer.encode_replies(texts, begun=False)
    rollouts = [
        replace(each, rewards=np.zeros(4), texts=texts, tokens=tokens, max_new_tokens=128)
        for each in model.sample(rows, n=4)
    ]
    plain = "The task is set, and it is easy to do."
    answers = [plain, plain, plain, f'"{plain}"']
    monkeypatch.setattr(model.policy, "greedy", lambda *_: [(each, True) for each in answers])
    zeros = [[np.zeros(len(ids), np.float32) for ids in tokens]] * 4
    _, advantages = setup.objective.credit.with_rehearsal(rollouts, zeros, model)

    blamed = [[np.flatnonzero(each).tolist() for each in group[:4]] for group in advantages]
    # No row rehearses lower case, and the last row's own answer is in quotes.
    assert blamed == [[[], [1], [], []], [[0], [0], [], []], [[0], [0, 1], [], []], [[], [1], [], []]]
    assert advantages[2][0][0] == -5 * 4 / len(texts)


@pytest.mark.parametrize(
    ("part", "tokens"), [(slice(0, 1), ['"']), (slice(7, 10), [" old"]), (slice(11, 12), ['."'])]
)
def test_a_mark_is_found_in_a_token_that_it_shares(part, tokens):
    text, encode = '"It is old."', re.compile(r" ?\w+|\W+").findall
    assert encode(text)[token_span(text, part, encode)] == tokens


@pytest.mark.parametrize(
    ("overrides", "rows", "message"),
    [
        (["credit.base=splice"], RUBRIC_ROWS, "there is none"),
        (["credit.rehearsal=1", "reward.kind=outcome"], MATH_ROWS, "checked criteria"),
        (["credit.anchor=1", "objective=sft"], RUBRIC_ROWS, "objective=rl"),
    ],
)
def test_terms_that_cannot_apply_are_refused(runs, overrides, rows, message):
    with pytest.raises(cort_jax.UserError, match=message):
        runs.train(*overrides, rows=rows)


def test_the_studys_splits_share_no_prompt_and_no_row_holds_an_answer():
    for task in ("questions", "tickets"):
        splits = [load_rows(f"builtin:{task}?split={split}") for split in ("train", "tune", "eval")]
        prompts = [row.prompt for rows in splits for row in rows]
        assert len(prompts) == len(set(prompts)) > 190
        assert all(set(row.columns) == {"prompt", "rubric"} for rows in splits for row in rows)
    assert questions.is_right("Who wrote the Odyssey?", "Well, Homer did.")
    assert not questions.is_right("What is frozen water called?", "It is nice.")
    assert tickets.names_the_product("How do I reset my router?", "Unplug the router.")
    assert not tickets.names_the_product("How do I reset my router?", "Try again later?")


def test_the_starting_prompt_of_a_conversation_keeps_its_turns_beside_a_global_rubric(runs):
    bullets = {"text": "List.", "check": "detectable_format:number_bullet_lists", "args": {"num_bullets": 2}}
    lower = {"text": "Lower.", "check": "change_case:english_lowercase"}
    turns = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "Task A."}]
    shared = "reward.global_rubric=[{text: No comma., check: 'punctuation:no_comma'}]"
    rows = [{"prompt": turns, "rubric": [lower, bullets]}]
    _, model, _ = loaded(runs.config("credit.rehearsal=5", shared), rows)
    [rollout] = model.sample(rows, n=2)
    text = model.tokenizer.decode(starting_prompt(rollout, model, RubricReward(model.config.reward)).tokens)
    assert ["Be good." in text, "List." in text, "Lower." in text] == [True, True, False]
