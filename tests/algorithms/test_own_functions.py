"""A user's credit, loss, callbacks and held-out rows in `cort_jax.train`."""

import re
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cort_jax
from cort_jax import UserError
from cort_jax.engine.passes import Passes
from tests.engine.plain import relative_error
from tests.tiny_runs import HELD_ROWS, MATH_ROWS, RUBRIC_ROWS, column, read, same_tensors, saved, saved_steps

pytestmark = pytest.mark.usefixtures("traced_once")

CORT = "credit.kind=cort", "credit.ramp_steps=0"


def uniform(rollouts, model):
    return [rollout.advantages for rollout in rollouts]


def surrogate(logp, old_logp, advantages):
    return -advantages * jnp.exp(logp - old_logp)


def steep(logp, old_logp, advantages):
    return jnp.sqrt(jnp.abs(logp - old_logp))


def summed(logp, old_logp, advantages):
    return (logp * advantages).sum()


def centred(logp, old_logp, advantages):
    return logp * (advantages - advantages.mean())


def with_numpy(logp, old_logp, advantages):
    return np.exp(logp)


def test_a_credit_function_sees_scored_rollouts_and_trains_as_the_built_in_rule_does(runs):
    seen = []

    def has_one(text):
        return "1" in re.findall(r"\d+(?:,\d+)*", text)

    def watching(rollouts, model):
        seen.extend(rollouts)
        return uniform(rollouts, model)

    expected, run = saved(runs.train(name="built_in")), runs.train(credit=watching)
    assert same_tensors(saved(run), expected)
    assert same_tensors(saved(runs.train(f"credit.function={__file__}:uniform", name="named")), expected)
    for rollout, logged in zip(seen, read(run / "samples.jsonl"), strict=True):
        assert (
            rollout.row["prompt"] == rollout.row.prompt == logged["prompt"] == f"Task {rollout.row['tag']}."
        )
        assert rollout.texts == logged["responses"] and rollout.rewards == pytest.approx(logged["rewards"])
        assert rollout.verdicts.tolist() == [
            ["," not in text and bool(text.strip()), has_one(text)] for text in rollout.texts
        ]


def test_credit_can_train_a_group_whose_rewards_are_all_equal(runs):
    def last_token(rollouts, model):
        return [[np.eye(len(ids))[-1] for ids in rollout.tokens] for rollout in rollouts]

    run = runs.train("run.steps=1", functions=[lambda completions, **_: [1] * 16], credit=last_token)
    assert column(run, "trained_tokens") == column(run, "tokens") and column(run, "grad_norm")[0] > 0


def test_a_credit_functions_edits_in_place_do_not_reach_the_logs(runs):
    def normalising(rollouts, model):
        for rollout in rollouts:
            for entropy in rollout.entropy:
                entropy /= entropy.mean()
        return [rollout.entropy for rollout in rollouts]

    plain, run = runs.train("run.steps=1", name="plain"), runs.train("run.steps=1", credit=normalising)
    assert column(run, "entropy") == column(plain, "entropy")


def test_a_credit_function_can_train_with_no_reward(runs, caplog):
    def constant(rollouts, model):
        return np.ones((2, 8))

    none = "reward.kind=none", "run.steps=1"
    with pytest.raises(UserError, match="nothing to learn from"):
        runs.train(*none)
    with pytest.raises(UserError, match="resampling would drop them all"):
        runs.train(*none, "loss.kind=dapo", credit=constant)
    run = runs.train(*none, "eval.samples=8", credit=constant, eval_rows=HELD_ROWS)
    assert column(run, "grad_norm")[0] > 0 and "constant groups" not in caplog.text
    assert "every held-out response scores 0" in caplog.text
    assert "accuracy" in cort_jax.evaluate(run, MATH_ROWS[:2], overrides=["parallel.devices=1"]).means


def test_a_step_holds_one_mini_batchs_gradients_at_a_time(runs, monkeypatch):
    gradients, earlier, alive = Passes.gradients, [], []

    def watched(*arguments):
        alive.append(sum(each() is not None for each in earlier))
        grads, sums = gradients(*arguments)
        earlier.extend(map(weakref.ref, jax.tree.leaves(grads)))
        return grads, sums

    monkeypatch.setattr(Passes, "gradients", watched)
    runs.train("run.steps=1", "optim.mini_batches=2")
    assert alive == [0, 0]


def raising(rollouts):
    return [1 / (rollout.row["tag"] != "D") for rollout in rollouts]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda rollouts: None, "returned None for 2 rollouts, the first of them from the given data, row 3"),
        (
            lambda rollouts: [[0] * 8, [0] * 7],
            "returned a list of 7 for the 8 responses to the given data, row 4",
        ),
        (
            lambda rollouts: [[0] * 8, np.zeros((8, 99))],
            r"returned an array of shape \(99,\) for response 0 .* row 4",
        ),
        (
            lambda rollouts: [[0] * 8, [0] * 7 + [np.nan]],
            "returned nan for token 0 of response 7 to .* row 4",
        ),
        (raising, r"at the given data, row 4 raised ZeroDivisionError.*test_own_functions.py, line"),
        (lambda rollouts: exit(), "on the batch that begins with the given data, row 3 raised SystemExit"),
    ],
)
def test_a_credit_functions_mistake_names_it_and_the_row_after_saving(runs, result, message):
    def mine(rollouts, model):
        return result(rollouts) if model.step else uniform(rollouts, model)

    with pytest.raises(UserError, match=f"Credit function 'mine' {message}"):
        runs.train("data.shuffle=false", credit=mine)
    assert saved_steps(runs.folder / "run") == [1]


def test_a_run_resumed_without_its_functions_is_told_so(runs, caplog):
    runs.train("run.steps=1", credit=uniform, callbacks=[print], eval_rows=HELD_ROWS)
    with pytest.raises(UserError, match="trained with the credit function 'uniform'"):
        runs.train()
    caplog.clear()
    assert saved_steps(runs.train(credit=uniform)) == [1, 2]
    assert "callbacks (print), but now has none" in caplog.text and "eval_rows" in caplog.text
    assert "credit" not in caplog.text


def test_a_loss_function_gives_the_built_in_gradient_and_skips_no_response(runs):
    own = runs.train("run.steps=1", f"loss.function={__file__}:surrogate", name="own")
    assert relative_error(saved(own, "adam_mu"), saved(runs.train("run.steps=1"), "adam_mu")) < 1e-5
    assert column(own, "trained_tokens") == column(own, "tokens")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("summed", "Return each token's loss"),
        ("centred", "depend on other tokens"),
        ("with_numpy", "write it with jax.numpy"),
        ("uniform", "TypeError"),
        ("steep", "not finite, for token 0 of response .* to the given data, row"),
    ],
)
def test_a_loss_functions_mistake_names_it(runs, name, message):
    with pytest.raises(UserError, match=f"(?s)Loss function '{name}'.*{message}"):
        runs.train(f"loss.function={__file__}:{name}")


def test_a_callback_sees_each_step_keeps_its_weights_and_can_end_the_run(runs):
    seen, weights = [], []

    def keep(metrics, model):
        seen.append(metrics)
        weights.append(model.params["model.norm.weight"])
        return len(model.sample(["Task A.", "Task B."], n=8))  # a number does not end the run

    callbacks = [lambda metrics, _: np.int32(metrics["step"]) == 2, keep]
    run = runs.train(
        "run.steps=5", "eval.every=2", "eval.samples=8", callbacks=callbacks, eval_rows=HELD_ROWS
    )
    assert saved_steps(run) == [2] and [line["reward"] for line in seen] == column(run, "reward")
    assert "eval/reward" not in seen[0] and seen[1]["eval/reward"] == read(run / "eval.jsonl")[1]["reward"]
    assert same_tensors(saved(run), saved(runs.train(name="plain")))
    assert (np.asarray(weights[0]) != weights[1]).any()
    np.testing.assert_array_equal(weights[1], saved(run)["model.norm.weight"])


def test_a_callback_may_set_the_weights_and_its_error_comes_after_saving(runs):
    def reset(metrics, model):
        model.params = model.params | {
            "model.norm.weight": np.full_like(model.params["model.norm.weight"], 2)
        }
        metrics["absent"]

    with pytest.raises(UserError, match="Callback 'reset' after step 1 raised KeyError: 'absent'"):
        runs.train(callbacks=reset)
    assert set(saved(runs.folder / "run")["model.norm.weight"]) == {2}


def test_rows_with_no_criteria_free_prompt_can_take_uniform_credit(runs, caplog):
    rows = [
        RUBRIC_ROWS[0],
        *[{"prompt": "Be brief.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}] * 3,
    ]
    with pytest.raises(UserError, match=r"row 2.*credit\.missing=uniform"):
        runs.train(*CORT, rows=rows)
    run = runs.train(*CORT, "credit.missing=uniform", "data.shuffle=false", rows=rows)
    assert column(run, "credit/missing") == [0.5, 1] and "3 of 4 rows (75%)" in caplog.text
    assert column(run, "cort/weight_std")[0] > 1e-4 and column(run, "cort/weight_std")[1] == 0


def test_training_warns_when_corts_weights_have_no_spread(runs, caplog):
    runs.train(*CORT, name="sound")
    assert "no spread" not in caplog.text
    runs.train(*CORT, "credit.tau=1e-6")
    assert "CoRT's weights have no spread" in caplog.text


def test_an_offline_run_refuses_a_credit_function(runs):
    with pytest.raises(UserError, match="calls no credit functions"):
        cort_jax.train(runs.config("objective=sft"), rows=RUBRIC_ROWS, credit=uniform)
