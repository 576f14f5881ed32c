import random

import pytest

import cort_jax
from cort_jax.config import load_config
from cort_jax.data.sources import load_rows
from cort_jax.runs.folder import RunFolder
from cort_jax.training.holdout import Split, divide_rows, held_back_rows
from tests.tiny_runs import RUBRIC, read


def tasks(count, start=0, **columns):
    return [{"prompt": f"Task {n}.", "rubric": RUBRIC, **columns} for n in range(start, start + count)]


def divide(records, *overrides, held=None, **options):
    said = []
    sets = {"": load_rows(held)} if held else {}
    divided = divide_rows(load_config({}, overrides), load_rows(records), sets, said.append, **options)
    return divided.training, divided.held_out.get("", []), " ".join(said)


def prompts(rows):
    return {row.prompt for row in rows}


@pytest.mark.parametrize(("count", "held"), [(39, 0), (40, 8), (200, 20), (2000, 64)])
def test_the_default_holds_back_a_tenth_within_bounds(count, held):
    training, evaluated, said = divide(tasks(count))
    assert (len(training), len(evaluated)) == (count - held, held)
    assert not prompts(training) & prompts(evaluated)
    assert (f"Holding back {held} of {count:,} rows" if held else "too few to spare") in said


def test_a_share_is_taken_as_given():
    assert len(divide(tasks(8), "data.holdout=0.25")[1]) == 2
    assert len(divide(tasks(1000), "data.holdout=0.2")[1]) == 200
    assert divide(tasks(200), "data.holdout=0")[1:] == ([], "")
    with pytest.raises(cort_jax.UserError, match="too few prompts"):
        divide(tasks(1) * 9, "data.holdout=0.5")
    with pytest.raises(cort_jax.UserError, match=r"data\.holdout"):
        load_config({}, ["data.holdout=1"])


def test_the_split_depends_on_neither_the_seed_nor_the_order():
    shuffled = random.Random(0).sample(tasks(100), 100)
    assert prompts(divide(tasks(100))[1]) == prompts(divide(shuffled, "run.seed=7")[1])


def test_a_question_stays_on_one_side_under_any_criteria_and_evaluation_stays_bounded():
    records = [row | {"rubric": [f"Say {copy}."]} for row in tasks(50) for copy in range(20)]
    training, evaluated, said = divide(records)
    assert not prompts(training) & prompts(evaluated)
    assert (len(training), len(evaluated), len(prompts(evaluated[:8]))) == (1000 - 8 * 20, 64, 8)
    assert "Holding back 160 of 1,000 rows from training, to evaluate on 64 of them" in said


def test_conversations_and_pairs_are_told_apart_by_their_prompts():
    def turns(n, reply):
        return [{"role": "user", "content": f"Task {n}."}, {"role": "assistant", "content": reply}]

    chats = [{"messages": turns(n, reply)} for n in range(40) for reply in "ab"]
    pairs = [{"chosen": turns(n, reply), "rejected": turns(n, "no")} for n in range(40) for reply in "ab"]
    for records, objective, column in ((chats, "sft", "messages"), (pairs, "dpo", "chosen")):
        sides = divide(records, f"objective={objective}")[:2]
        training, evaluated = ({row[column][0]["content"] for row in rows} for rows in sides)
        assert (len(training), len(evaluated), training & evaluated) == (32, 8, set())


@pytest.mark.parametrize("reward", ["kind=majority", "kind=consensus", "kind=none"])
def test_a_reward_without_labels_keeps_its_rows(reward):
    training, evaluated, said = divide(tasks(100), f"reward.{reward}")
    assert (len(training), evaluated) == (100, []) and "No rows are held back" in said
    assert len(divide(tasks(100, answer="1"), "reward.kind=majority")[1]) == 10


def test_rows_that_are_evaluated_are_not_trained_on():
    respelled = [{"prompt": [{"role": "user", "content": " Task  3.\n"}], "rubric": RUBRIC[::-1], "id": 9}]
    other_criteria = [{"prompt": "Task 4.", "rubric": ["Rhyme."]}]
    training, evaluated, said = divide(tasks(6), held=tasks(2) + respelled + other_criteria)
    assert prompts(training) == {"Task 2.", "Task 4.", "Task 5."} and len(evaluated) == 4
    assert "3 of 6 training rows are also held-out rows" in said
    with pytest.raises(cort_jax.UserError, match=r"Every row of data\.train is also in data\.eval"):
        divide(tasks(2), held=tasks(3))


def test_the_training_rows_themselves_can_be_measured_and_are_not_called_held_out():
    training, evaluated, said = divide(tasks(3), held=tasks(3), measures_training=True)
    assert len(training) == len(evaluated) == 3 and "not held-out ones" in said


def test_an_environment_tells_rows_apart_by_their_columns():
    games = [{"prompt": "Play.", "level": level} for level in range(4)]
    assert [row["level"] for row in divide(games, held=games[:1], by_columns=True)[0]] == [1, 2, 3]


def test_a_vote_and_an_earlier_run_keep_training_on_them_and_say_so():
    for arguments, options in ((["reward.kind=consensus"], {}), ([], {"stored": Split()})):
        training, _, said = divide(tasks(4), *arguments, held=tasks(4, start=3), **options)
        assert len(training) == 4 and "1 of the 4 rows of data.eval are also trained on" in said


@pytest.mark.slow
def test_a_run_holds_rows_back_for_good_and_they_can_be_found_again(runs, traced_once):
    data = f"data.train={runs.file(tasks(8))}", "data.holdout=0.25", "rollout.prompts=6"
    run = runs.train(*data, "run.steps=1", rows=None)
    held = [record["prompt"] for record in read(run / "eval_samples" / "1.jsonl")]
    assert len(held) == 2 and [row.prompt for row in held_back_rows(RunFolder(run))] == held

    runs.train(*data, f"data.eval={runs.file(tasks(2, start=8), 'new.jsonl')}", rows=None)
    trained = {group["prompt"] for group in read(run / "samples.jsonl")}
    assert trained == {row["prompt"] for row in tasks(8)} - set(held)

    runs.file([row for row in tasks(8) if row["prompt"] != held[0]])
    with pytest.raises(cort_jax.UserError, match="no longer has 1 of the prompts"):
        held_back_rows(RunFolder(run))
