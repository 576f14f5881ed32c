"""`cort_jax.load` and `Model`, through public names alone."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import optax
import pytest
from safetensors.numpy import load_file

import cort_jax
from cort_jax import UserError
from tests.engine import plain
from tests.tiny_runs import ENGINE, RUBRIC, RUBRIC_ROWS, read, saved

pytestmark = pytest.mark.usefixtures("traced_once")

SETTINGS = [*ENGINE, "rollout.max_new_tokens=10"]
PROMPTS = ["Task A.", [{"role": "user", "content": "Task B."}]]
SIGNS = [[1, -1, 0.5, 0, 0, 2, -2, 1]] * 2


@pytest.fixture
def model(tiny_model, traced_once):
    return cort_jax.load(tiny_model, overrides=SETTINGS)


def flat(nested):
    return np.concatenate([values for own in nested for values in own])


def share_met(text):
    return np.mean(["," not in text, "1" in text]) if text.strip() else 0


@pytest.mark.parametrize("kind", ["uniform", "cort"])
def test_a_loop_written_by_hand_gives_the_weights_of_cort_train(runs, model, kind):
    start = load_file(runs.model / "model.safetensors")
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))
    state = optimizer.init(model.params)
    for step in range(3):
        rows = RUBRIC_ROWS[step % 2 * 2 :][:2]
        rollouts = model.sample(rows, n=8, seed=step)
        advantages = [cort_jax.group_advantages([share_met(text) for text in r.texts]) for r in rollouts]
        if kind == "cort":
            plus, minus = (
                model.logprobs(rollouts),
                model.logprobs(rollouts, prompts=[r["prompt"] for r in rows]),
            )
            advantages = [
                [a * cort_jax.margin_weights(p - m, np.ones(len(p))) for a, p, m in zip(*group, strict=True)]
                for group in zip(advantages, plus, minus, strict=True)
            ]
        grads, _ = model.gradients(rollouts, advantages)
        updates, state = jax.jit(optimizer.update)(grads, state)
        model.params = jax.jit(optax.apply_updates)(model.params, updates)
    ours = load_file(model.save(runs.folder / "own") / "model.safetensors")

    def error(*credit):
        settings = "run.steps=3", "data.shuffle=false", "reward.reading=published"  # as `share_met` reads
        theirs = saved(runs.train(*settings, *credit, name=str(len(credit))))
        return plain.relative_error(*({k: w[k] - start[k] for k in start} for w in (ours, theirs)))

    cort = ("credit.kind=cort", "credit.ramp_steps=0")
    assert error(*(cort if kind == "cort" else ())) < 1e-3
    assert kind == "uniform" or error() > 1e-2


def test_samples_follow_their_seed_and_carry_their_log_probabilities(model):
    first, again, other = (model.sample(PROMPTS, n=8, temperature=0.7, seed=seed) for seed in (0, 0, 1))
    assert [r.tokens for r in first] == [r.tokens for r in again] != [r.tokens for r in other]
    np.testing.assert_allclose(flat(model.logprobs(first)), flat(r.logp for r in first), atol=1e-4)
    for rollout in first:
        assert [len(each) for each in rollout.entropy] == [len(ids) for ids in rollout.tokens]
        assert rollout.texts == model.tokenizer.batch_decode(rollout.tokens, skip_special_tokens=True)
    [lone], [conversation] = model.sample("Task B.", n=8), model.sample(PROMPTS[1], n=8)
    assert lone.prompt_tokens == conversation.prompt_tokens == first[1].prompt_tokens
    assert model.sample([]) == []


def test_other_prompts_replay_the_same_tokens(model):
    first, second = model.sample(PROMPTS, n=8)
    expected = model.logprobs([replace(first, prompt_tokens=second.prompt_tokens)])
    for prompt in ("Task B.", PROMPTS[1], {"prompt": "Task B."}, list(second.prompt_tokens)):
        np.testing.assert_array_equal(flat(model.logprobs([first], prompts=[prompt])), flat(expected))
    assert np.abs(flat(expected) - flat([first.logp])).max() > 1e-3


def test_the_gradient_is_the_slope_of_the_masked_loss(model):
    rng, start = np.random.default_rng(0), model.params
    rollouts = [
        replace(r, loss_mask=[np.arange(len(ids)) % 2 == 0 for ids in r.tokens])
        for r in model.sample(PROMPTS, n=8)
    ]
    advantages = [[rng.normal(size=len(ids)) for ids in r.tokens] for r in rollouts]
    grads, metrics = model.gradients(rollouts, advantages, loss="dapo")
    mask = flat(r.loss_mask for r in rollouts)

    def loss(distance):
        model.params = {name: np.asarray(x) + distance * np.asarray(grads[name]) for name, x in start.items()}
        return -np.mean((flat(advantages) * flat(model.logprobs(rollouts)))[mask])

    assert (loss(1e-3) - loss(-1e-3)) / 2e-3 == pytest.approx(metrics["grad_norm"] ** 2, rel=0.02)
    assert metrics["trained_tokens"] == mask.sum() and metrics["log_ratio"] == 0
    assert model.gradients(rollouts, advantages)[1]["log_ratio"] > 1e-5  # the weights have moved


def test_a_response_is_skipped_only_if_all_its_advantages_are_zero(model):
    [rollout] = model.sample(PROMPTS[:1], n=8)
    longest = int(np.argmax([len(ids) for ids in rollout.tokens]))
    advantages = [np.zeros(len(ids)) for ids in rollout.tokens]
    advantages[longest][:2] = 1, -1
    _, metrics = model.gradients([rollout], [advantages])
    assert metrics["trained_tokens"] == len(rollout.tokens[longest]) and metrics["grad_norm"] > 0


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param(["parallel.devices=4"], marks=pytest.mark.slow),
        ["parallel.devices=4", "parallel.kind=fsdp"],
    ],
    ids=["pmap", "fsdp"],
)
def test_several_devices_give_the_same_samples_gradients_and_folder(model, tiny_model, tmp_path, layout):
    spread, found = cort_jax.load(tiny_model, overrides=[*SETTINGS, *layout]), []
    for index, each in enumerate((model, spread)):
        rollouts = each.sample(PROMPTS, n=8)
        grads, _ = each.gradients(rollouts, SIGNS)
        assert all(
            grads[name].sharding.is_equivalent_to(x.sharding, x.ndim) for name, x in each.params.items()
        )
        each.params = jax.jit(optax.tree.sub)(each.params, grads)
        found.append(load_file(each.save(tmp_path / str(index)) / "model.safetensors"))
    assert plain.relative_error(*found) < 1e-4


@pytest.mark.slow
def test_an_adapter_is_all_that_trains_and_is_merged_when_saved(runs):
    run = runs.train("run.steps=1")
    model = cort_jax.load(run, overrides=["parallel.devices=1", "lora.rank=2", "lora.alpha=6"])
    assert model.step == 1 and all("lora_" in name for name in model.params)
    rollouts = model.sample(PROMPTS, n=8)
    model.params = jax.jit(optax.tree.sub)(model.params, model.gradients(rollouts, SIGNS)[0])
    merged = cort_jax.load(model.save(runs.folder / "merged"), overrides=SETTINGS)
    np.testing.assert_allclose(flat(merged.logprobs(rollouts)), flat(model.logprobs(rollouts)), atol=1e-3)
    assert np.abs(flat(merged.logprobs(rollouts)) - flat(r.logp for r in rollouts)).max() > 0.05
    with pytest.raises(UserError, match="already holds"):
        model.save(runs.folder / "merged")


@dataclass
class ScaledLoss:
    scale: float

    def __call__(self, logp, old_logp, advantages):
        return -self.scale * advantages * logp


class Table(list):
    """Like a pandas table, it iterates over the names of its columns."""

    columns = ("prompt",)


def test_mistakes_are_named(model, tiny_model, caplog):
    rollouts, params = model.sample(PROMPTS, n=8), model.params
    name = next(iter(params))
    mistakes = {
        "n cannot be 0": lambda: model.sample(PROMPTS, n=0),
        "temperature cannot be -1": lambda: model.sample(PROMPTS, temperature=-1),
        "seed cannot be -1": lambda: model.sample(PROMPTS, seed=-1),
        r"prompts\[1\]": lambda: model.sample(["Hi", None]),
        "positions": lambda: model.sample(PROMPTS, max_new_tokens=10**9),
        "1 prompts for 2 rollouts": lambda: model.logprobs(rollouts, prompts="Hi"),
        "token id": lambda: model.logprobs(rollouts, prompts=[[10**6], [1]]),
        "not a Rollout": lambda: model.logprobs(PROMPTS),
        "different temperatures": lambda: model.logprobs([rollouts[0], replace(rollouts[1], temperature=2)]),
        "Did you mean 'grpo'": lambda: model.gradients(rollouts, SIGNS, loss="grpoo"),
        "a list of 1 for 2 rollouts": lambda: model.gradients(rollouts, SIGNS[:1]),
        r"1 for the 8 responses to prompts\[0\]": lambda: model.gradients(rollouts, [1, 2]),
        "Give numbers": lambda: model.gradients(rollouts, [["1"] * 8] * 2),
        "Replace them together": lambda: model.gradients([replace(rollouts[0], tokens=[[5]])], [[1]]),
        "frozen=True": lambda: model.gradients(rollouts, SIGNS, loss=ScaledLoss(2)),
        "a table": lambda: model.sample(Table(Table.columns)),
        "lack": lambda: setattr(model, "params", {}),
        "must have the shape": lambda: setattr(model, "params", params | {name: np.zeros(3)}),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(UserError, match=message):
            mistake()
    cort_jax.load(tiny_model, overrides=[*SETTINGS, "optim.lr=0.1"])
    assert caplog.messages == ["optim.lr has no effect: a loaded model does not read that."]


def test_cort_generate_gives_the_models_responses(model, tiny_model, runs, cort):
    expected = [rollout.texts for rollout in model.sample(RUBRIC_ROWS[:2], n=8, seed=3)]
    rows = runs.file([row | {"response": "old"} for row in RUBRIC_ROWS[:2]])
    cort("generate", tiny_model, "--data", rows, "--out", "out.jsonl", "-n", 8, "--seed", 3, *SETTINGS)
    written = read(runs.folder / "out.jsonl")
    pairs = zip(RUBRIC_ROWS, expected, strict=False)
    assert written == [row | {"given_response": "old", "responses": texts} for row, texts in pairs]
    [rollout] = model.sample("x=1")
    assert cort("generate", tiny_model, "x=1", *SETTINGS) == rollout.texts[0] + "\n"
    assert "in quotes" in cort("generate", tiny_model, "two", "words", status=2)
    assert "--out" in cort("generate", tiny_model, "--data", rows, status=2)


def test_cort_generate_reads_a_runs_own_file_as_training_did(runs, cort):
    (runs.folder / "add.py").write_text(f"def add(row):\n    return {{'rubric': {RUBRIC}}}\n")
    rows = runs.file([{"task": row["prompt"]} for row in RUBRIC_ROWS[:2]])
    data = f"data.train={rows}", "data.columns.prompt=task", "data.transform=add.py:add"
    run = runs.train("run.steps=1", *data, rows=None)
    cort("generate", run, "--data", rows, "--out", "out.jsonl", "-n", 8, *ENGINE)
    expected = cort_jax.load(run, overrides=ENGINE).sample(RUBRIC_ROWS[:2], n=8)
    written = [(row["rubric"], row["responses"]) for row in read(runs.folder / "out.jsonl")]
    assert written == [(RUBRIC, rollout.texts) for rollout in expected]
