import json
from collections import Counter

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import cort_jax
from cort_jax.cli.consensus import consensus
from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.instruments.consensus import label_file
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig
from cort_jax.verifiers.similarity import tfidf_similarity

# Three guesses of 7 outnumber two confident, like-minded workings of 0.5.
TEXTS = ["Maybe 7", "I guess 7", "7 perhaps", "Halve 1 to get 0.5", "Halve 1 to get 1/2", "No idea"]
LOGPROBS = [-1.0, -1.0, -1.0, -0.4, -0.4, -3.0]


def group(texts=TEXTS, logprobs=LOGPROBS, answer=None):
    responses = [Response(text, mean_logprob=logprob) for text, logprob in zip(texts, logprobs, strict=True)]
    return Group(Row("row 1", answer=answer), responses)


def vote(*groups, kind="consensus", **settings):
    return Rewards().build(RewardConfig(kind=kind, **settings)).vote(groups or [group()])


def test_consensus_rescues_a_minority_that_voting_loses():
    rescued, overturned = vote(group(answer="0.5"), group(answer="7"))
    assert (rescued.label, rescued.majority) == ("0.5", "7")
    assert rescued.scores.rewards.tolist() == [0, 0, 0, 1, 1, 0]
    names = ["label_accuracy", "majority_accuracy", "minority_rescued", "majority_overturned"]
    assert [rescued.scores.metrics[name] for name in names] == [[1], [0], [1], [0]]
    assert [overturned.scores.metrics[name] for name in names] == [[0], [1], [0], [1]]
    assert overturned.scores.metrics["reward_accuracy"] == [0, 0, 0, 0, 0, 1]
    assert rescued.scores.metrics["majority_share"] == [0.5]
    [counted] = vote(kind="majority")
    assert (counted.label, counted.scores.rewards.tolist(), counted.scores.gate) == (
        "7",
        [1, 1, 1, 0, 0, 0],
        1,
    )


@pytest.mark.parametrize("settings", [{"kind": "consensus"}, {"parts": ["consensus", "outcome"]}])
def test_only_a_group_whose_majority_is_overturned_is_notable(settings):
    groups = [group(answer="7"), group(logprobs=[-1.0] * 6, answer="7")]
    assert [each.notable for each in Rewards().build(RewardConfig(**settings))(groups)] == [True, False]


def test_the_ablations_and_gates():
    assert vote(use_confidence=False)[0].label == "7"
    assert vote(group(logprobs=[None] * 6))[0].label == "7"
    assert vote(confidence_temperature=100)[0].label == "7"
    gates = ("coherence", "coherence_share", "none")
    assert [vote(use_similarity=False, gate=gate)[0].scores.gate for gate in gates] == pytest.approx(
        [1 / 2, 1 / 6, 1]
    )
    assert vote()[0].scores.gate < 0.49


def test_only_consensus_puts_a_floor_under_the_std():
    assert [vote(kind=kind)[0].scores.std_floor for kind in ("consensus", "majority")] == [0.05, 0]


@pytest.mark.parametrize("kind", ["consensus", "majority"])
def test_the_gold_answer_changes_no_reward_or_gate(kind):
    results = vote(*(group(answer=answer) for answer in (None, "7", "0.5", "banana")), kind=kind)
    assert len({(*result.scores.rewards, result.scores.gate) for result in results}) == 1
    assert "label_accuracy" not in results[0].scores.metrics


def test_padding_and_batch_mates_change_nothing():
    single = group(["#### 1"], [None])
    results = vote(*[single] * 70, group(), group(TEXTS * 4, LOGPROBS * 4))
    direct = cort_jax.consensus_rewards(
        np.array([0, 0, 0, 3, 3, -1]), tfidf_similarity(TEXTS), np.array(LOGPROBS)
    )
    np.testing.assert_allclose(results[70].scores.rewards, direct.rewards, atol=1e-5)
    assert results[70].scores.gate == pytest.approx(direct.gate.item(), abs=1e-5)
    assert (results[69].label, results[69].majority, results[69].scores.gate) == (None, "1", 0)
    assert len(results[71].scores.rewards) == 24


def test_the_command_writes_labels_beside_each_row(tmp_path):
    rows = [
        {"id": 1, "responses": TEXTS, "mean_logprobs": LOGPROBS},
        {"responses": TEXTS},
        {"responses": [""]},
    ]
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text("\n".join(map(json.dumps, rows)))
    app = typer.Typer()
    app.command()(consensus)
    result = CliRunner().invoke(app, [str(source), "reward.mix=0", "--out", str(out)])
    assert "Questions: 3. Responses: 13." in result.output
    first, second, third = map(json.loads, out.read_text().splitlines())
    assert first == {**rows[0], "label": "0.5", "majority": "7", "rewards": [0, 0, 0, 1, 1, 0], "gate": 0.5}
    assert second["label"] == "7"
    assert third == {"responses": [""], "label": None, "majority": None, "rewards": [0], "gate": 0}


@pytest.mark.parametrize(
    ("row", "settings", "message"),
    [
        ({"prompt": "?"}, {}, "has no `responses`"),
        ({"response": "1"}, {}, "has one `response`"),
        ({"responses": ["1"], "mean_logprobs": [0.7]}, {}, "above 0"),
        ({"responses": ["1"] * 4097}, {}, "at most 4,096"),
        ({"responses": ["1"]}, {"kind": "outcome"}, "takes no vote"),
        ({"responses": ["1"]}, {"confidence_temperature": 0}, "confidence_temperature"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(tmp_path, row, settings, message):
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    with pytest.raises(UserError, match=message):
        label_file(str(tmp_path / "in.jsonl"), settings, out=tmp_path / "out.jsonl")
    assert not (tmp_path / "out.jsonl").exists()


def test_without_similarity_the_label_is_the_published_majority(test_data):
    checked = 0
    for path in sorted((test_data / "boinf_rollouts").glob("*.jsonl")):
        rows = [json.loads(line) for line in path.read_text().splitlines()]
        texts = [[f"\\boxed{{{answer or ''}}}" for answer, _ in row["all_answers"]] for row in rows]
        results = vote(*(group(items, [-1.0] * len(items)) for items in texts), mix=0)
        for row, result in zip(rows, results, strict=True):
            counts = [count for _, count in Counter(row["answer_counts"]).most_common(2)]
            if len(counts) == 1 or counts[0] > counts[1]:
                assert result.label == row["majority_answer"], (path.name, row["problem_num"])
                checked += 1
    assert checked > 80


def test_scoring_reports_the_gate_of_consensus_alone_and_in_a_sum(cort, tmp_path):
    """With equal edges, the gate of n agreeing roll-outs is (n − 1) / n."""
    rows = [{"responses": TEXTS, "answer": "7"}, {"response": "7", "answer": "7"}]

    def gates(**reward):
        return [row.get("gate") for row in cort_jax.score(rows, reward=reward)]

    assert gates(kind="consensus", mix=0) == pytest.approx([2 / 3, 0])
    assert gates(parts=["outcome", "consensus"], mix=0, gate="coherence_share") == pytest.approx([1 / 3, 0])
    assert gates(kind="majority") == [None, None]
    (tmp_path / "in.jsonl").write_text(json.dumps(rows[0]))
    printed = cort("score", "in.jsonl", "--reward", "consensus", "reward.mix=0", "--out", "out.jsonl")
    assert ["gate", "0.6667"] in [line.split()[:2] for line in printed.splitlines()]
    assert json.loads((tmp_path / "out.jsonl").read_text())["gate"] == pytest.approx(2 / 3)
