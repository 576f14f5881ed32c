"""`mrtpo`, `distill` and an advantage for each criterion, against their formulas in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file
from scipy.spatial.distance import jensenshannon

import cort_jax
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig, with_and_without
from tests.credit_groups import credit_of
from tests.engine import plain
from tests.tiny_models import write_narrow_model, write_tiny_model
from tests.tiny_runs import ENGINE, RUBRIC_ROWS, column, read, same_tensors, saved

pytestmark = pytest.mark.usefixtures("traced_once")


def says(word, **others):
    return {"text": word, "check": "keywords:existence", "args": {"keywords": [word]}, **others}


GROUPS = [
    {
        "prompt": "P",
        "rubric": [says("a"), says("b", hidden=True), says("z")],
        "responses": ["ab", "a", "xyb", "a b"],
    },
    {"prompt": "Q", "rubric": [says("c"), says("d")], "responses": ["c", "cd", "xxcx", "c"]},
]
# For each criterion that varies: its row, its index, and the prompt with it and without.
VARYING = [
    (0, 0, "P\n\nRequirements:\n- a\n- z", "P\n\nRequirements:\n- z"),
    (0, 1, "P\n\nRequirements:\n- a\n- b\n- z", "P\n\nRequirements:\n- a\n- z"),
    (1, 1, "Q\n\nRequirements:\n- c\n- d", "Q\n\nRequirements:\n- c"),
]


def standardised(verdicts):
    verdicts = np.array(verdicts, float)
    return (verdicts - verdicts.mean(0)) / (verdicts.std(0, ddof=1) + 1e-6)


# The criteria nearly cancel, so what moves between tokens outgrows the totals, and is scaled down.
CANCELLING = [
    GROUPS[0]
    | {
        "rubric": [says("a"), says("b", hidden=True, weight=1.02), says("z")],
        "responses": ["a", "xb", "a x", "b"],
    },
    GROUPS[1] | {"rubric": [says("c"), says("d", weight=0.02)]},
]


@pytest.mark.parametrize("groups", [GROUPS, CANCELLING], ids=["plain", "cancelling"])
def test_mrtpo_matches_its_formula_and_replays_only_criteria_that_vary(tmp_path, groups):
    folder = write_tiny_model(tmp_path)
    found, rollouts, rule, model = credit_of(folder, groups, "credit.kind=mrtpo", step=5)
    tensors, blend = load_file(folder / "model.safetensors"), 0.5 * 0.5

    def predictions(prompt, tokens):
        ids = model.tokenizer.encode(f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n")
        row, places = np.zeros((1, 64), int), len(ids) - 1 + np.arange(8)[None]
        row[0, : len(ids) + len(tokens)] = [*ids, *tokens]
        return np.exp(np.array(plain.distributions(tensors, row, places, 1.0), float))[0, : len(tokens)]

    weights = [[criterion.get("weight", 1) for criterion in group["rubric"]] for group in groups]
    each = [standardised(rollout.verdicts) * own for rollout, own in zip(rollouts, weights, strict=True)]
    moved = [[np.zeros(len(tokens)) for tokens in rollout.tokens] for rollout in rollouts]
    for row, k, *prompts in VARYING:
        for j, tokens in enumerate(rollouts[row].tokens):
            q = jensenshannon(*(predictions(prompt, tokens) for prompt in prompts), base=2, axis=1)
            moved[row][j] += each[row][j, k] * blend * (q / q.mean() - 1)
    totals, moved = np.concatenate([a.sum(1) for a in each]), [own for group in moved for own in group]
    s = min(
        1, np.sqrt(sum(len(r) * t**2 for r, t in zip(moved, totals, strict=True)) / sum(r @ r for r in moved))
    )
    expected = np.concatenate([t + s * r for r, t in zip(moved, totals, strict=True)]) / totals.std(ddof=1)
    assert max(np.abs(own).max() for own in moved) > 0.05 and (s < 1) == (groups is CANCELLING)
    assert_allclose(np.concatenate([own for group in found for own in group]), expected, atol=1e-3)
    assert rule.take_metrics()["mrtpo/replays"] == 1.5


@pytest.mark.slow
def test_mrtpo_adds_a_hidden_criterion_to_a_prompt_that_only_just_fits(runs):
    hidden = "prompt.rubric=hidden", "prompt.max_tokens=30"
    run = runs.train("credit.kind=mrtpo", "credit.blend_steps=0", "run.steps=1", *hidden)
    assert column(run, "mrtpo/replays")[0] > 0


def test_a_criterion_in_the_prompts_own_words_is_taken_out_of_them():
    [row] = load_rows([{"prompt": "Hi. Say a. Be b.", "base_prompt": "Hi.", "rubric": ["Say a.", "Use c."]}])
    stated, reworded = (with_and_without(row, each, PromptConfig()) for each in row.rubric)
    assert stated == ("Hi. Say a. Be b.", "Hi. Be b.")
    assert reworded == ("Hi.\n\nRequirements:\n- Say a.\n- Use c.", "Hi.\n\nRequirements:\n- Say a.")


def test_standardizing_a_rubric_gives_each_criterion_its_own_advantage(tiny_model):
    group = GROUPS[0] | {"rubric": [says("a", weight=3), says("y", weight=-1), says("z")]}
    _, [rollout], *_ = credit_of(tiny_model, [group], "reward.standardize=true")
    total = standardised(rollout.verdicts) @ [3, -1, 1]
    assert_allclose(rollout.advantages, total / total.std(ddof=1), atol=1e-4)
    group["rubric"][1] = says("b")
    _, [rollout], *_ = credit_of(
        tiny_model, [group | {"responses": ["ab", "a", "b", "a"]}], "reward.standardize=true"
    )
    total = standardised(rollout.verdicts) @ [3, 1, 1]
    assert_allclose(rollout.advantages, total / total.std(ddof=1), atol=1e-4)


def test_distillation_adds_the_teachers_log_ratio_and_needs_no_reward(runs, tmp_path):
    teacher = write_narrow_model(tmp_path / "teacher", "12")
    distill = "credit.kind=distill", f"credit.teacher={teacher}"

    def by_hand(rollouts, model):
        teachers, own = cort_jax.load(teacher, overrides=ENGINE).logprobs(rollouts), model.logprobs(rollouts)
        groups = zip(rollouts, teachers, own, strict=True)
        return [
            [a + 0.5 * (t - o) for a, t, o in zip(r.advantages, *rest, strict=True)] for r, *rest in groups
        ]

    expected = saved(runs.train("run.steps=1", credit=by_hand, name="by_hand"), "adam_mu")
    found = saved(runs.train("run.steps=1", *distill, "credit.teacher_weight=0.5"), "adam_mu")
    assert plain.relative_error(found, expected) < 1e-4

    rows = [{"prompt": row["prompt"]} for row in RUBRIC_ROWS]
    run = runs.train(*distill, "run.steps=12", "optim.lr=1e-2", rows=rows, name="alone")
    kl = column(run, "distill/kl")
    assert set(column(run, "reward")) == {0} and np.mean(kl[-3:]) < 0.5 * np.mean(kl[:3])


@pytest.mark.parametrize("kind", ["splice", "mrtpo", "distill", "by_criterion"])
def test_each_rule_resumes_exactly(runs, kind):
    settings = {
        "mrtpo": ["credit.kind=mrtpo", "credit.blend_steps=1"],
        "distill": ["credit.kind=distill", f"credit.teacher={runs.model}"],
        "by_criterion": ["reward.standardize=true"],
    }.get(kind, ["credit.kind=splice"])
    whole = runs.train(*settings, name="whole")
    runs.train(*settings, "run.steps=1")
    assert same_tensors(saved(runs.train(*settings)), saved(whole))
    assert all(line["grad_norm"] > 0 for line in read(whole / "metrics.jsonl"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pmap", "fsdp"])
def test_divergences_do_not_depend_on_the_devices(tiny_model, kind):
    one, four = (
        cort_jax.load(tiny_model, overrides=[*ENGINE, *layout])
        for layout in ([], ["parallel.devices=4", f"parallel.kind={kind}"])
    )
    rollouts = one.sample(["A", "B"], n=8, max_new_tokens=10)
    expected, found = (model.divergences(rollouts, other_prompts=["A", "Other"]) for model in (one, four))
    assert np.concatenate(found[0]).max() < 1e-9 < np.concatenate(found[1]).max()
    assert_allclose(np.concatenate(found[1]), np.concatenate(expected[1]), rtol=1e-2, atol=1e-9)
