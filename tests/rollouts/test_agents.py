import asyncio
import gc
import threading
from itertools import count

import jax
import numpy as np
import openai
import optax
import pytest

import cort_jax
from cort_jax.engine.trajectory import Trajectory
from cort_jax.models.weights import named_tensors
from cort_jax.rollouts.sequences import Chain, chained
from tests.engine import plain
from tests.tiny_runs import column, loaded, read, saved

pytestmark = pytest.mark.usefixtures("traced_once")
ROWS = [{"prompt": f"Task {name}."} for name in "AB"]
SIZES = "rollout.group_size=2", "prompt.max_tokens=128"


async def talk(row, base_url, api_key, log=None):
    """Two calls that continue each other, and then one with a new history."""
    async with openai.AsyncOpenAI(base_url=base_url, api_key=api_key, max_retries=0) as client:

        async def ask(*texts):
            roles = ("user", "assistant", "user")
            messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
            reply = await client.chat.completions.create(
                model="any", messages=messages, extra_body={"return_token_ids": True}
            )
            calls.append((reply.prompt_token_ids, reply.choices[0].token_ids))
            return reply.choices[0].message.content

        calls = []
        first = await ask(row["prompt"])
        second = await ask(row["prompt"], first, "More.")
        last = await ask(f"In short: {second}")
    reward = len(first) + 0.1 * len(last) + 0.01 * sum(calls[1][1])
    if log is not None:
        log.append((row["prompt"], reward, calls))
    return reward


def test_calls_are_one_sequence_only_where_the_ids_extend_each_other():
    def drew(prompt, tokens):
        size = len(tokens)
        return Chain(
            prompt,
            Trajectory(None, 9, tokens=tokens, logp=[-1] * size, entropy=[0] * size, versions=[0] * size),
        )

    calls = [drew([1, 2], [3]), drew([1, 2], [4]), drew([1, 2, 3, 5], [6]), drew([1, 2, 7, 5], [8])]
    found = [(each.prompt, each.trajectory.tokens, each.trajectory.logp) for each in chained(calls)]
    assert found == [([1, 2], [4], [-1]), ([1, 2], [3, 5, 6], [-1, 0, -1]), ([1, 2, 7, 5], [8], [-1])]


@pytest.mark.parametrize("aggregate", ["token", "response"])
def test_the_gradient_is_that_of_every_call_with_its_rollouts_advantage(runs, aggregate):
    log = []

    async def agent(row, base_url, api_key):
        return await talk(row, base_url, api_key, log)

    settings = *SIZES, "run.steps=1", f"loss.aggregate={aggregate}", "optim.max_grad_norm=null"
    start = dict(named_tensors(cort_jax.load(runs.model, overrides=["parallel.devices=1"]).decoder))
    run = runs.train(*settings, rows=ROWS, agent=agent, optimizer=optax.sgd(1.0))

    pairs, advantages = [], []
    for prompt, reward, calls in log:
        rewards = [other for same, other, _ in log if same == prompt]
        pairs += calls
        advantages += [(reward - np.mean(rewards)) / np.std(rewards, ddof=1)] * len(calls)
    mask = np.array([np.arange(10) < len(tokens) for _, tokens in pairs])
    of_rollout = mask.reshape(len(log), -1).sum(1).repeat(3)[:, None]
    weights = (
        np.array(advantages)[:, None] * mask / (mask.sum() if aggregate == "token" else len(log) * of_rollout)
    )
    expected = plain.pull_back(start, plain.padded(pairs, 10, prompts=128), 1.0, weights)
    assert plain.relative_error({name: saved(run)[name] - start[name] for name in start}, expected) < 2e-3
    assert column(run, "tokens") == [mask.sum()] and column(run, "turns") == [3]


@pytest.mark.slow
def test_a_batch_frees_its_cache_and_the_length_penalty_is_for_each_call(runs):
    _, model, _ = loaded(runs.config(*SIZES, "loss.overlong_buffer=5"), ROWS, agent=talk)
    model.sample(ROWS, n=2)
    gc.collect()
    gc.disable()
    try:
        before = sum(each.nbytes for each in jax.live_arrays())
        rollouts = model.sample(ROWS, n=2)
        assert sum(each.nbytes for each in jax.live_arrays()) == before
    finally:
        gc.enable()
    assert (
        max(max(each.limited_lengths) for each in rollouts)
        <= 10
        < max(max(each.lengths) for each in rollouts)
    )


@pytest.mark.slow
def test_branches_stay_in_the_mini_batch_of_their_group(runs):
    run = runs.train(*SIZES, "run.steps=1", "optim.mini_batches=2", rows=ROWS, agent=talk)
    assert column(run, "trained_tokens") == column(run, "tokens")


def test_an_agent_that_blocks_the_event_loop_does_not_cost_those_that_had_not_begun(runs, caplog):
    numbers, released = count(), threading.Event()

    async def agent(row, base_url, api_key):
        return released.wait() if next(numbers) == 0 else 1.0

    run = runs.train(*SIZES, "run.steps=1", "rollout.environment_seconds=1", rows=ROWS, agent=agent)
    released.set()
    assert column(run, "failed_rollouts") == [0.25] and "blocked the event loop" in caplog.text


@pytest.mark.slow
def test_check_gives_functions_an_agents_messages_and_names_a_step_that_raises(runs, cort):
    (runs.folder / "my.py").write_text(
        "import cort_jax\n"
        "def agent(row, base_url, api_key): ...\n"
        "def size(completions, **_): return [len(each[-1]['content']) for each in completions]\n"
        "class Game(cort_jax.Environment):\n    def step(self, reply): return self.missing\n"
    )
    config = runs.file([runs.config(f"data.train={runs.file(ROWS)}")], "config.yaml")
    assert "'size' gives 17" in cort(
        "check", config, "rollout.agent=my.py:agent", "reward.functions=my.py:size"
    )
    assert "Game.step raised AttributeError" in cort(
        "check", config, "rollout.environment=my.py:Game", status=2
    )


@pytest.mark.slow
def test_an_agent_that_raises_or_hangs_costs_its_own_rollout(runs, caplog):
    numbers, forever = count(), threading.Event()

    def agent(row, base_url, api_key):
        number = next(numbers)
        with openai.OpenAI(base_url=base_url, api_key=api_key) as client:
            text = (
                client.completions.create(model="any", prompt=row["prompt"], temperature=0.3).choices[0].text
            )
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key="another").models.list()
        if number == 0:
            raise KeyError("lost")
        return forever.wait() if number == 1 else len(text)

    run = runs.train(*SIZES, "run.steps=1", "rollout.environment_seconds=8", rows=ROWS, agent=agent)
    forever.set()
    assert column(run, "failed_rollouts") == column(run, "unscorable") == [0.5]
    assert "KeyError: 'lost'" in caplog.text and "take the place of the agent's" in caplog.text


@pytest.mark.parametrize(
    ("returned", "error", "cause"),
    [
        (lambda: asyncio.sleep(99), cort_jax.TrainingError, r"all 4 failed.*did not return within 0.3 s"),
        (lambda: 1 / 0, cort_jax.TrainingError, r"all 4 failed.*ZeroDivisionError"),
        (lambda: None, cort_jax.UserError, "returned None for every"),
        (lambda: "good", cort_jax.UserError, "finite number"),
    ],
)
def test_a_run_says_why_its_agents_gave_nothing(runs, returned, error, cause):
    with pytest.raises(error, match=cause):
        runs.train(*SIZES, "rollout.environment_seconds=0.3", rows=ROWS, agent=lambda *_: returned())


def test_what_an_agent_cannot_be_combined_with_is_refused(runs):
    for setting, cause in (("rollout.partial=true", "cannot wait"), ("credit.kind=cort", "writes its own")):
        with pytest.raises(cort_jax.UserError, match=cause):
            loaded(runs.config(setting), ROWS, agent=talk)
    with pytest.raises(cort_jax.UserError, match=r"\(row, base_url, api_key\)"):
        loaded(runs.config(), ROWS, agent=lambda row: 1)


@pytest.mark.slow
def test_a_lagged_run_with_an_agent_is_evaluated_and_resumes(runs, caplog):
    settings = *SIZES, "rollout.lag=1", "run.steps=3", "rollout.agent=tests.rollouts.test_agents:talk"
    given = {"rows": ROWS, "eval_rows": [{"prompt": "Task C."}, {"prompt": "Task D."}]}
    whole = runs.train(*settings, name="whole", **given)
    runs.train(*settings, callbacks=[lambda *_: True], **given)
    resumed = runs.train(*settings, **given)
    assert "without the lag" not in caplog.text
    # Which calls share a batch depends on their timing, and changes the rounding.
    assert column(resumed, "reward") == pytest.approx(column(whole, "reward"))
    assert column(resumed, "grad_norm") == pytest.approx(column(whole, "grad_norm"), rel=1e-2)
    measured = cort_jax.evaluate(resumed, given["eval_rows"]).means["reward"]
    assert measured == pytest.approx(read(resumed / "eval.jsonl")[-1]["reward"])
