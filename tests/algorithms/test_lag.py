import signal
import threading
from itertools import chain

import numpy as np
import pytest

import cort_jax
from cort_jax.algorithms.model import Model
from tests.tiny_runs import RUBRIC_ROWS, column, lengths, on_call, read, same_tensors, saved

pytestmark = pytest.mark.usefixtures("traced_once")
LAG = "rollout.lag=1", "run.steps=3", "optim.lr=0.01"


def test_a_batch_is_drawn_during_the_reward_before_it_and_trained_against_the_weights_that_drew_it(runs):
    drawn, sample, gaps = threading.Semaphore(0), Model.sample, []

    def counted(*args, **kwargs):
        rollouts = sample(*args, **kwargs)
        if threading.current_thread() is not threading.main_thread():
            drawn.release()
        return rollouts

    def reward(completions, trainer_state, **_):
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM) or signal.SIG_DFL)  # main thread only
        assert trainer_state.global_step == 2 or drawn.acquire(timeout=120)
        return lengths(completions)

    def credit(rollouts, model):
        now, then = (
            np.concatenate([*chain(*each)]) for each in (model.logprobs(rollouts), [r.logp for r in rollouts])
        )
        gaps.append(np.abs(now - then).mean())
        return [[1.0] * len(each.tokens) for each in rollouts]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "sample", counted)
        run = runs.train(*LAG, "loss.kind=cispo", functions=[reward], credit=credit)
    assert gaps[0] < 1e-4 < 0.01 < min(gaps[1:])
    np.testing.assert_allclose(column(run, "log_ratio"), gaps, atol=1e-4)


@pytest.mark.parametrize(
    "settings", [[], pytest.param(["credit.kind=cort", "loss.kind=dapo"], marks=pytest.mark.slow)]
)
def test_a_run_that_ends_in_the_middle_of_a_step_resumes_exactly(runs, settings):
    def interrupt():
        signal.raise_signal(signal.SIGINT)

    whole = runs.train(*LAG, *settings, name="whole", functions=[lengths])
    with pytest.raises(KeyboardInterrupt):
        runs.train(*LAG, *settings, functions=[on_call(2, interrupt, lengths)])
    resumed = runs.train(*LAG, *settings, functions=[lengths])
    assert same_tensors(saved(resumed), saved(whole))
    assert read(resumed / "samples.jsonl") == read(whole / "samples.jsonl")


def test_a_damaged_batch_does_not_keep_a_run_from_resuming(runs, caplog):
    run = runs.train(*LAG, callbacks=[lambda *_: True])
    for path in run.glob("checkpoints/1/sampled/**/d/*"):
        path.write_bytes(b"lost")
    assert len(column(runs.train(*LAG), "reward")) == 3 and "no batch for step 2" in caplog.text


def test_turning_it_on_later_says_that_one_batch_has_no_lag(runs, caplog):
    runs.train()
    assert column(runs.train(*LAG), "log_ratio") == [0, 0, 0]
    assert "no batch for step 3" in caplog.text


def test_a_judge_starts_on_a_group_before_the_others_are_handed_over(runs, server, monkeypatch):
    asked, sample = threading.Event(), Model.sample

    def waiting(*args, on_finished, **kwargs):
        def finished(*group):
            on_finished(*group)
            assert asked.wait(60)

        return sample(*args, on_finished=finished, **kwargs)

    monkeypatch.setattr(Model, "sample", waiting)
    server.script = lambda _: asked.set() or "Yes"
    rows = [{"prompt": row["prompt"], "rubric": ["It is kind."]} for row in RUBRIC_ROWS]
    run = runs.train(f"reward.judge={server.model(cache='')}".replace("''", "null"), rows=rows)
    assert len(server.prompts) == len(set(server.prompts)) == sum(column(run, "judge/calls"))
    assert min(column(run, "seconds/devices_waited")) > 0


def test_a_reward_model_on_the_same_devices_is_refused(runs):
    with pytest.raises(cort_jax.UserError, match="same devices"):
        runs.train(*LAG, f"reward.judge.model={runs.model}")
