import functools
import signal
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.rollouts.partial import PartialRollouts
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


class Work:
    """Stands for a group, which needs `left` more tokens."""

    trajectories = ()

    def __init__(self, left):
        self.left = left
        self.versions = []

    @property
    def ended(self):
        return self.left == 0


class CountingCollector:
    def __init__(self, size, lag):
        self.config = SimpleNamespace(prompts=size, lag=lag)
        self.tokens_in_turn = 0

    def extend(self, decoder, groups, sampling, version):
        while live := [(index, each) for index, each in enumerate(groups) if not each.ended]:
            self.tokens_in_turn += 1
            for _, each in live:
                each.left -= 1
                each.versions.append(version)
            yield from (index for index, each in live if each.ended)

    def finish(self, group, sampling):
        assert group.ended
        return group


def taken(lengths, size, lag):
    """Each step's batch, and how many tokens were drawn one after another."""
    collector = CountingCollector(size, lag)
    in_flight = PartialRollouts(collector, None, lambda number: Work(lengths[number]), 0, len(lengths))
    return [in_flight.take(None, step) for step in range(len(lengths) // size)], collector.tokens_in_turn


@pytest.mark.parametrize(("size", "lag"), [(1, 1), (3, 1), (4, 2), (5, 7), (2, 20)])
def test_every_group_is_taken_whole_within_the_lag_however_long_it_is(size, lag):
    lengths = (1 + np.random.default_rng(lag).lognormal(3, 1.5, 61 * size).astype(int)).tolist()
    batches, _ = taken(lengths, size, lag)
    assert {len(batch) for batch in batches} == {size}
    assert sorted(len(each.versions) for batch in batches for each in batch) == sorted(lengths)
    assert max(step - each.versions[0] for step, batch in enumerate(batches) for each in batch) == lag


def test_a_long_group_is_drawn_beside_two_waves():
    lengths = [19, *[10] * 7]
    batches, tokens_in_turn = taken(lengths, size=2, lag=2)
    assert batches[2][0].versions == [0] * 10 + [2] * 9
    assert tokens_in_turn == 20
    assert taken(lengths, size=2, lag=0)[1] == 49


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
@pytest.mark.parametrize("partial", [True, False])
def test_a_run_goes_on_after_an_outage_that_its_stored_responses_met(tmp_path, partial, caplog):
    runs = Runs(write_tool_model(tmp_path / "model"), tmp_path)
    sizes = "rollout.group_size=8", "rollout.max_new_tokens=192", "run.steps=3", "data.holdout=0"
    settings = *sizes, "rollout.temperature=1", "rollout.lag=2", f"rollout.partial={partial}"
    given = {"rows": ROWS, "functions": [turns]}

    @functools.wraps(add)
    def down(a, b):
        raise OSError("down")

    runs.train(
        *settings, "rollout.failing_tools=continue", tools=[down], callbacks=[lambda *_: True], **given
    )
    run = runs.train(*settings, "rollout.failing_tools=stop", tools=[add], **given)
    assert "met an outage" in caplog.text and "may repeat or skip" not in caplog.text
    assert [bool(count) for count in column(run, "tools/raised")] == [True, False, False]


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
