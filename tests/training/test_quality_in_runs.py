import numpy as np
import pytest

import cort_jax
from tests.tiny_runs import ENGINE, RUBRIC, read

pytestmark = pytest.mark.usefixtures("traced_once")

HELD = [{"prompt": f"Held {name}?", "rubric": RUBRIC} for name in ("one", "22", "x y z")]
FIGURES = [f"quality/{name}" for name in ("loops", "sameness", "relevance", "kl")]


@pytest.mark.parametrize("settings", [(), pytest.param(("lora.rank=2",), marks=pytest.mark.slow)])
def test_each_evaluation_has_the_figures_and_the_starting_weights_are_not_kept(runs, settings):
    kept = []
    run = runs.train(
        "optim.lr=1e-2", *settings, eval_rows=HELD, callbacks=[lambda _, model: kept.append(set(vars(model)))]
    )
    first, last = read(run / "eval.jsonl")
    assert all(np.isfinite(line[name]) for line in (first, last) for name in FIGURES)
    assert first["quality/kl"] == 0
    assert not any("_reference" in names for names in kept)

    trained = cort_jax.load(run, overrides=ENGINE)
    rollouts = trained.sample(HELD, temperature=0)
    start = cort_jax.load(runs.model, overrides=ENGINE)
    expected = []
    for [now], [before] in zip(trained.logprobs(rollouts), start.logprobs(rollouts), strict=True):
        p, q = np.exp(now.astype(float)), np.exp(before.astype(float))
        expected.append(np.mean(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))))
    assert last["quality/kl"] == pytest.approx(np.mean(expected), rel=1e-3)
    assert last["quality/kl"] > 1e-4


def test_one_row_has_nothing_to_be_compared_with(runs):
    last = read(runs.train("run.steps=1", eval_rows=HELD[:1]) / "eval.jsonl")[-1]
    assert [last[name] is None for name in FIGURES] == [False, True, True, False]
