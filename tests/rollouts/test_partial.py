import signal
from collections import Counter

import numpy as np
import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.rollouts.partial import choose_batch, groups_in_flight
from tests.rollouts.test_conversations import Echo
from tests.tiny_runs import Runs, column, lengths, on_call, read, same_tensors, saved
from tests.tool_model import add, turns, write_tool_model

pytestmark = pytest.mark.usefixtures("traced_once")
ROWS = [{"prompt": f"Task {number}."} for number in range(12)]
# The stop token is rare at this temperature, so that lengths differ by several bursts.
SIZES = (
    "rollout.group_size=2",
    "rollout.max_new_tokens=96",
    "rollout.temperature=4",
    "run.steps=6",
    "data.holdout=0",
)
PARTIAL = *SIZES, "rollout.partial=true", "rollout.lag=2"


def responses(run):
    return {group["place"]: group["responses"] for group in read(run / "samples.jsonl")}


@pytest.mark.parametrize(("size", "lag"), [(1, 1), (3, 1), (4, 2), (5, 7)])
def test_every_group_is_taken_within_the_lag_however_long_it_is(size, lag):
    rng, steps = np.random.default_rng(lag), 60
    work, flights, ages = list(rng.lognormal(3, 1.5, steps * size).astype(int)), [], []
    for step in range(steps):
        while len(flights) < groups_in_flight(size, lag) and work:
            flights.append([step, work.pop()])
        slack = [started + lag - step for started, _ in flights]
        while (chosen := choose_batch([left <= 0 for _, left in flights], slack, size)) is None:
            assert any(left > 0 for _, left in flights)
            flights = [[started, left - 1] for started, left in flights]
        ages += [step - flights[index][0] for index in chosen]
        flights = [each for index, each in enumerate(flights) if index not in chosen]
    assert len(ages) == steps * size and not flights and max(ages) == lag


def test_with_fixed_weights_it_trains_on_the_responses_of_a_synchronous_run_in_another_order(runs):
    given = {"rows": ROWS, "functions": [lengths]}
    partial = responses(runs.train(*PARTIAL, "optim.lr=0", **given))
    synchronous = responses(runs.train(*SIZES, "optim.lr=0", name="synchronous", **given))
    assert partial == synchronous and list(partial) != list(synchronous)


@pytest.mark.parametrize("settings", [PARTIAL, (*SIZES, "rollout.lag=2")], ids=["partial", "ahead"])
def test_each_token_has_the_version_and_the_probability_of_the_weights_that_drew_it(runs, settings):
    snapshots, trained = [], []

    def credit(rollouts, model):
        snapshots.append({name: np.array(value) for name, value in model.params.items()})
        trained.append(rollouts)
        return [each.advantages for each in rollouts]

    run = runs.train(*settings, "optim.lr=0.01", rows=ROWS, functions=[lengths], credit=credit)
    assert max(column(run, "max_staleness")) == 2
    model, rollouts, checked = cort_jax.load(run), [each for batch in trained for each in batch], Counter()
    for version, params in enumerate(snapshots):
        model.params = params
        for rollout, rescored in zip(rollouts, model.logprobs(rollouts), strict=True):
            for versions, logp, now in zip(rollout.versions, rollout.logp, rescored, strict=True):
                np.testing.assert_allclose(logp[versions == version], now[versions == version], atol=1e-4)
                checked[version] += np.sum(versions == version)
    assert checked.total() == sum(column(run, "tokens"))
    spans_weights = any(len(set(versions)) > 1 for each in rollouts for versions in each.versions)
    assert spans_weights == (settings is PARTIAL)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [PARTIAL, (*SIZES, "rollout.lag=3")], ids=["partial", "ahead"])
def test_a_run_that_is_stopped_with_responses_in_flight_resumes_exactly(runs, settings, caplog):
    whole = runs.train(*settings, name="whole", rows=ROWS, functions=[lengths])
    with pytest.raises(KeyboardInterrupt):
        runs.train(
            *settings, rows=ROWS, functions=[on_call(3, lambda: signal.raise_signal(signal.SIGINT), lengths)]
        )
    resumed = runs.train(*settings, rows=ROWS, functions=[lengths])
    assert same_tensors(saved(resumed), saved(whole)) and not caplog.text
    assert read(resumed / "samples.jsonl") == read(whole / "samples.jsonl")


@pytest.mark.slow
def test_exchanges_with_tools_resume_exactly_on_several_devices(tmp_path):
    runs = Runs(write_tool_model(tmp_path / "model"), tmp_path)
    settings = *PARTIAL, "rollout.temperature=1", "rollout.max_new_tokens=192", "parallel.devices=2"
    given = {"rows": ROWS, "tools": [add], "functions": [turns]}
    whole = runs.train(*settings, name="whole", **given)
    runs.train(*settings, callbacks=[lambda metrics, _: metrics["step"] == 2], **given)
    resumed = runs.train(*settings, **given)
    assert same_tensors(saved(resumed), saved(whole)) and min(column(whole, "tools/calls")) > 0
    assert read(resumed / "samples.jsonl") == read(whole / "samples.jsonl")


@pytest.mark.slow
def test_groups_with_environments_start_again_and_other_settings_are_warned_of(runs, caplog):
    given = {"rows": ROWS, "environment_factory": Echo}
    runs.train(*PARTIAL, callbacks=[lambda *_: True], **given)
    run = runs.train(*PARTIAL, **given)
    assert "start again" in caplog.text and len(responses(run)) == len(ROWS)
    runs.train(*PARTIAL, name="changed", callbacks=[lambda *_: True], **given)
    run = runs.train(*PARTIAL, "rollout.lag=1", name="changed", **given)
    assert "may repeat or skip" in caplog.text and max(column(run, "max_staleness")) <= 1


def test_partial_brings_a_lag_and_refuses_to_go_without():
    assert load_config({}, ["rollout.partial=true"]).rollout.lag == 4
    with pytest.raises(cort_jax.UserError, match=r"rollout\.lag above 0"):
        load_config({}, ["rollout.partial=true", "rollout.lag=0"])
