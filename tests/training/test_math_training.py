import numpy as np
import pytest

import cort_jax
from tests.tiny_runs import ENGINE, MATH_ROWS, column, read, same_tensors, saved

pytestmark = pytest.mark.usefixtures("traced_once")


@pytest.mark.parametrize("kind", ["outcome", "process", "hybrid"])
def test_supervised_kinds_train_on_the_rewards_that_score_gives(runs, kind):
    run = runs.train(f"reward.kind={kind}", rows=MATH_ROWS)
    groups = read(run / "samples.jsonl")
    assert [row["reward"] for row in cort_jax.score(groups, reward=kind)] == [g["rewards"] for g in groups]
    assert max(column(run, "grad_norm")) > 0


@pytest.mark.parametrize("kind", ["majority", "consensus"])
def test_scrambling_the_answers_changes_no_update_under_a_vote(runs, kind):
    gold, scrambled, unlabelled = (
        runs.train(f"reward.kind={kind}", name=name, rows=[{**row, "answer": answer} for row in MATH_ROWS])
        for name, answer in (("gold", "1"), ("scrambled", "2"), ("unlabelled", None))
    )
    assert min(column(gold, "grad_norm")) > 0
    assert column(gold, "accuracy") != column(scrambled, "accuracy")
    assert same_tensors(saved(gold), saved(scrambled))
    assert same_tensors(saved(gold), saved(unlabelled))


def test_all_votes_choose_the_label_and_only_the_group_is_trained_on(runs):
    settings = "reward.kind=majority", "rollout.group_size=4", "rollout.votes=8", "loss.kl_coef=0.1"
    run = runs.train(*settings, "run.steps=1", rows=MATH_ROWS)
    groups = read(run / "samples.jsonl")
    for group in groups:
        assert len(group["responses"]) == len(group["rewards"]) == 8
        expected = cort_jax.group_advantages(np.array(group["rewards"][:4]))
        np.testing.assert_allclose(group["advantages"], expected, atol=1e-6)
    lengths = [min(len(text) + 1, 10) for group in groups for text in group["responses"][:4]]
    assert column(run, "trained_tokens") == [sum(lengths)]


def test_the_gate_scales_advantages_after_they_are_standardized(runs):
    settings = "reward.kind=consensus", "rollout.prompts=1", "run.steps=1"
    gated, ungated = (
        runs.train(*settings, f"reward.gate={gate}", name=gate, rows=MATH_ROWS)
        for gate in ("coherence", "none")
    )
    [gate] = column(gated, "gate")
    assert 0 < gate < 0.95
    assert column(gated, "grad_norm")[0] == pytest.approx(gate * column(ungated, "grad_norm")[0], rel=1e-4)


def test_a_voting_run_is_evaluated_against_the_gold_answers(runs):
    held_out = runs.file([{**row, "answer": "7"} for row in MATH_ROWS[:2]])
    run = runs.train("reward.kind=majority", f"data.eval={held_out}", "eval.samples=8", rows=MATH_ROWS)
    assert min(column(run, "reward")) > 0
    assert [(line["reward"], line["maj@8"]) for line in read(run / "eval.jsonl")] == [(0, 0), (0, 0)]


def test_evaluation_of_math_rows_needs_no_reward_setting(runs):
    overrides = [*ENGINE, "eval.samples=8", "eval.max_new_tokens=10"]
    result = cort_jax.evaluate(runs.model, MATH_ROWS[:2], overrides=overrides)
    correct = np.array([record["final_answer"] for record in result.records]) == "1"
    assert 0 < result.means["accuracy"] == result.means["easy/accuracy"] == correct.mean()
    assert result.means["pass@8"] == correct.any(1).mean()
    assert result.counts["maj@8"] == 2


def test_a_voting_run_can_be_evaluated_with_another_reward(runs):
    run = runs.train("reward.kind=majority", "rollout.votes=8", "run.steps=1", rows=MATH_ROWS)
    assert cort_jax.evaluate(run, MATH_ROWS[:2], overrides=["reward.kind=outcome"]).counts["accuracy"] == 2


@pytest.mark.parametrize(("answers", "message"), [([None, None], "eval.samples"), (["1", None], "2.*answer")])
def test_held_out_rows_that_would_give_a_meaningless_vote_are_refused(runs, answers, message):
    held_out = runs.file([{"prompt": "Sum?", "answer": answer} for answer in answers])
    with pytest.raises(cort_jax.UserError, match=message):
        runs.train("reward.kind=consensus", f"data.eval={held_out}", rows=MATH_ROWS)


def test_process_training_on_bare_answers_is_refused(runs):
    with pytest.raises(cort_jax.UserError, match=r"reward\.kind=outcome"):
        runs.train("reward.kind=hybrid", rows=[{"prompt": "Sum?", "answer": "3"}])
