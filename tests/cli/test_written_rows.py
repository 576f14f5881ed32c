import stat

import pytest

import cort_jax
from cort_jax.data.writers import replacing
from tests.fake_server import chances, completion
from tests.tiny_runs import read

SOLVED = {"prompt": "1+1?", "answer": "2", "response": "#### 2"}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664], ids=oct)
def test_an_output_keeps_its_mode_and_is_private_while_it_is_written(tmp_path, mode):
    out = tmp_path / "out.jsonl"
    out.touch()
    out.chmod(mode)
    with replacing(out) as file:
        file.write("new")
        [partial] = set(tmp_path.iterdir()) - {out}
        assert stat.S_IMODE(partial.stat().st_mode) == 0o600
    assert (out.read_text(), stat.S_IMODE(out.stat().st_mode)) == ("new", mode)


def test_score_keeps_the_columns_that_its_results_would_replace():
    given = {"reward": "gold", "given_reward": "older", "correct": "by a teacher"}
    [row] = cort_jax.score([SOLVED | given], reward="outcome")
    assert (row["reward"], row["correct"]) == (1, True)
    kept = row["given_given_reward"], row["given_reward"], row["given_correct"]
    assert kept == ("gold", "older", "by a teacher")


def test_consensus_keeps_a_given_label(cort, runs, tmp_path):
    rows = runs.file([{"prompt": "1+1?", "responses": ["#### 2"] * 2, "label": "easy"}])
    cort("consensus", rows, "--out", "out.jsonl")
    [row] = read(tmp_path / "out.jsonl")
    assert (row["label"], row["given_label"]) == ("2", "easy")


def test_score_gives_the_judges_probabilities(server, cort, runs, tmp_path):
    server.script = lambda _: completion("No", logprobs=chances({"No": 0.75, "Yes": 0.25}))
    rows = runs.file([{"rubric": [{"check": "punctuation:no_comma"}, "It counts."], "response": "One."}])
    cort("score", rows, "--judge", "judge", "--judge-url", server.url, "--out", "out.jsonl")
    [row] = read(tmp_path / "out.jsonl")
    assert (row["verdicts"], row["p_yes"]) == ([True, False], [None, pytest.approx(0.25)])
