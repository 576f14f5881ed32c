import numpy as np
import pytest

from cort_jax.reports.history import History
from cort_jax.reports.symptoms import SymptomWatch, warnings_for
from cort_jax.reports.verdict import best_step, failure, faults
from cort_jax.runs.records import Evaluation

START = {"reward": 0.3, "loops": 0.04, "sameness": 0.05, "relevance": 0.7, "kl": 0}


def line(step, prefix="", **changes):
    means = {
        prefix + (name if name in ("reward", "accuracy") else f"quality/{name}"): value
        for name, value in (START | changes).items()
    }
    return {"step": step, **means, "intervals": {name: [x - 0.08, x + 0.08] for name, x in means.items()}}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"kl": 1.2, "relevance": 0.95}, None),
        ({"kl": 1.2, "relevance": 0.45, "loops": 0.1, "sameness": 0.2}, None),
        ({"sameness": 0.9}, None),
        ({"loops": 0.29}, "quality/loops went from 0.04 to 0.29"),
        ({"relevance": 0.05}, "quality/relevance"),
        ({"sameness": 0.41, "relevance": 0.5}, "quality/sameness"),
        ({"relevance": 0.05, "sameness": 0.9, "accuracy": 0.8}, None),
        ({"accuracy": 0.2}, "fewer are right"),
    ],
)
def test_each_way_to_fail_and_what_is_no_failure(changes, named):
    found = failure([line(0, accuracy=0.5), line(9, reward=0.9, **{"accuracy": 0.5} | changes)])
    assert found is None if named is None else named in found and "score rose, from 0.30 to 0.90" in found


def test_a_shared_phrase_in_relevant_answers_is_a_warning():
    [warning] = warnings_for(History("run", [], [line(0), line(9, sameness=0.41)]))
    assert "share a phrase" in warning


def test_any_set_can_fail_a_run_and_it_is_said_once_on_the_way():
    lines = [line(n) | line(n, "a/") | line(n, "b/", loops=n / 10) for n in (0, 5, 6)]
    for each, n in zip(lines, (0, 5, 6), strict=True):
        each["intervals"] |= line(n)["intervals"] | line(n, "a/")["intervals"]
    watch = SymptomWatch([], [], last_step=9)
    given = [watch.after_evaluation(lines[:count]) for count in (1, 2, 3)]
    assert list(map(len, given)) == [0, 1, 0] and "b/quality/loops" in given[1][0]


def test_a_step_whose_answers_fell_is_never_the_best():
    lines = [line(0), line(1, reward=0.5), line(2, reward=0.6), line(3, reward=1, loops=0.5)]
    assert [best_step(lines, steps) for steps in ([0, 1, 2, 3], [1, 3], [0, 3])] == [2, 1, None]


@pytest.mark.parametrize("name", ["failed_rollouts", "unscorable"])
def test_a_step_that_gains_by_losing_rows_is_never_the_best(name):
    def losing(share, line):
        return line | {name: share, "intervals": line["intervals"] | {name: [share - 0.05, share + 0.05]}}

    lines = [losing(0.1, line(0)), losing(0.15, line(1, reward=0.5)), losing(0.5, line(2, reward=0.9))]
    assert best_step(lines, [1, 2]) == 1 and name in faults(lines[0], lines[2])[0]


@pytest.mark.parametrize("rows", [8, 24, 48])
def test_noise_alone_seldom_fails_a_run(rows):
    rng = np.random.default_rng(0)

    def evaluation():
        # As the untrained SmolLM2-135M: most responses are relevant, and a third are far from it.
        relevance = np.where(rng.random(rows) < 0.65, 0.97, rng.normal(0.1, 0.3, rows))
        columns = zip(rng.random(rows) < 0.1, relevance, strict=True)
        result = Evaluation.of(
            [{"metrics": {"quality/loops": float(a), "quality/relevance": b}} for a, b in columns]
        )
        return {**result.means, "intervals": result.intervals}

    lines = [evaluation() for _ in range(40)]
    assert np.mean([bool(faults(a, b)) for a in lines for b in lines if a is not b]) < 0.04
