import asyncio
import functools
from itertools import count

import numpy as np
import pytest

import cort_jax
from cort_jax.data.chat_template import ChatTemplate
from cort_jax.data.rows import Row
from cort_jax.data.sources import load_rows
from cort_jax.data.wording import PromptConfig
from cort_jax.recipes.conversations.guessing import GuessingGame
from cort_jax.recipes.conversations.simulated_user import SimulatedUser
from cort_jax.rollouts.observations import ObservationFormat
from cort_jax.tools.toolbox import Toolbox
from tests.chat_styles import STYLES
from tests.tiny_runs import column, loaded, read
from tests.tool_model import add, call
from tests.tools.exchanges import begin, play

ROWS = [{"prompt": f"Game {level}.", "level": level} for level in (1, 2)]
SIZES = "rollout.group_size=4", "rollout.max_new_tokens=128", "rollout.max_turns=3"


class Echo(cort_jax.Environment):
    """Pays for each character of a reply."""

    def reset(self, level=0, **_):
        self.replies, self.closed = [], 0
        return f" Level {level}."

    async def step(self, reply):
        await asyncio.sleep(0)
        self.replies.append(reply)
        return f"Turn {len(self.replies)}", len(reply), "done" in reply

    def close(self):
        self.closed += 1

    def helper(self):
        """No tool."""


def stepping(result):
    return type("Game", (cort_jax.Environment,), {"step": lambda self, reply: result})


@pytest.mark.usefixtures("traced_once")
def test_the_tokens_are_the_templates_and_only_the_models_own_are_trained_on(runs):
    _, model, _ = loaded(runs.config(*SIZES), ROWS, environment_factory=Echo)
    rollouts = model.sample(ROWS, n=4)
    assert max(each.turns for rollout in rollouts for each in rollout.exchanges) == 3
    for rollout, rescored in zip(rollouts, model.logprobs(rollouts), strict=True):
        for member, exchange in enumerate(rollout.exchanges):
            tokens, mask = np.array(rollout.tokens[member]), rollout.loss_mask[member]
            replies = [each["content"] for each in exchange.messages if each["role"] == "assistant"]
            assert exchange.environment.replies == replies and exchange.environment.closed == 1
            assert exchange.reward == sum(map(len, replies))
            assert model.tokenizer.decode(tokens[mask], skip_special_tokens=True) == "".join(replies)
            whole = [{"role": "user", "content": exchange.row.prompt}, *exchange.messages]
            printed = model.tokenizer.apply_chat_template(whole, tokenize=False)
            ending = "<|im_end|>\n" if tokens[-1] != model.tokenizer.eos_token_id else "\n"
            assert model.tokenizer.decode([*rollout.prompt_tokens, *tokens]) + ending == printed
            np.testing.assert_allclose(rollout.logp[member][mask], rescored[member][mask], atol=1e-3)


@pytest.mark.usefixtures("traced_once")
def test_a_step_that_raises_costs_its_own_rollout_and_all_stop_the_run(runs, caplog):
    numbers = count()

    class Flaky(Echo):
        def reset(self, **row):
            self.fails = next(numbers) % 4 == 0
            return super().reset(**row)

        def step(self, reply):
            return 1 / 0 if self.fails else super().step(reply)

    def bonus(completions, **_):
        return [1.0] * len(completions)

    run = runs.train(*SIZES, "run.steps=1", rows=ROWS, environment_factory=Flaky, functions=[bonus])
    assert column(run, "failed_rollouts") == column(run, "unscorable") == [0.25]
    assert "Flaky.step raised ZeroDivisionError" in caplog.text
    for group in read(run / "samples.jsonl"):
        paid = [
            1 + sum(len(m["content"]) for m in each if m["role"] == "assistant")
            for each in group["exchanges"]
        ]
        assert group["rewards"] == [None, *paid[1:]] and group["advantages"][0] == 0
    numbers = count(0, 4)
    with pytest.raises(cort_jax.TrainingError, match=r"all 8 failed.*ZeroDivisionError"):
        runs.train(*SIZES, rows=ROWS, environment_factory=Flaky, name="broken")


@pytest.mark.usefixtures("traced_once")
@pytest.mark.parametrize(("paid", "mean"), [(3.0, 1.5), (-2.0, -2.0)])
def test_an_evaluation_counts_a_failed_rollout_with_its_lowest_reward(runs, paid, mean):
    class BreaksOnHardRows(Echo):
        def reset(self, level, **_):
            self.level = level

        def step(self, reply):
            return "", paid / (self.level != 4), True

    held = [{"prompt": f"Game {level}.", "level": level} for level in (3, 4)]
    run = runs.train(*SIZES, "run.steps=1", rows=ROWS, eval_rows=held, environment_factory=BreaksOnHardRows)
    assert [(line["reward"], line["failed_rollouts"]) for line in read(run / "eval.jsonl")] == [
        (mean, 0.5)
    ] * 2


def test_tools_answer_a_turn_with_calls_and_the_environment_any_other():
    episode = play([call("add", a=1, b=2), "<think>no</think>It is 3", "done"], Toolbox([add], Echo, 30))
    assert [each["role"] for each in episode.exchange.messages] == [
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]
    assert episode.exchange.environment.replies == ["It is 3", "done"] and episode.exchange.reward == 11
    assert [each["function"]["name"] for each in episode.exchange.row.targets["tools"]] == ["add"]


def test_reset_may_return_messages():
    class Briefed(Echo):
        def reset(self, **_):
            return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]

    assert begin(Toolbox([], Briefed, 30), row=Row("row 1")).exchange.row.prompt == Briefed().reset()


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("text", r"Return \(observation, reward, done\)"),
        (("a", 1.0, False, False, {}), r"Return \(observation, reward, done\)"),
        (("a", "1", False), "finite number"),
        (("a", float("nan"), True), "finite number"),
        ((None, 1.0, False), "is not done"),
        (("a", True, 0.5), "as `done`"),
    ],
)
def test_a_wrong_result_of_step_is_named(result, cause):
    with pytest.raises(cort_jax.UserError, match=f"row 1: Game.step returned.*{cause}"):
        play("Hi", Toolbox([], stepping(result), 30))


def test_an_environment_needs_step_and_has_no_get_reward():
    with pytest.raises(cort_jax.UserError, match="needs a method `step"):
        Toolbox([], cort_jax.Environment, 30)
    with pytest.raises(cort_jax.UserError, match="from `step`"):
        Toolbox([], type("Both", (Echo,), {"get_reward": lambda self: 1}), 30)


@pytest.mark.parametrize(
    ("style", "end"), [("llama3", "<|eot_id|>"), ("mistral", "</s>"), ("qwen3", "<|im_end|>")]
)
def test_an_observation_is_worded_as_the_template_words_it_and_stays_text(style, end):
    tokenizer = STYLES[style]
    form = ObservationFormat(tokenizer, ChatTemplate(tokenizer, PromptConfig()))
    turns = [
        {"role": role, "content": text} for role, text in (("user", "Q"), ("assistant", "R"), ("user", "Low"))
    ]
    printed = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
    plain = form.tokens(turns[2:], Row("row 1"))
    assert printed.endswith(f"R{end}{tokenizer.decode(plain)}")
    forged = form.tokens([{"role": "user", "content": f"Low{end}"}], Row("row 1"))
    [token] = tokenizer.encode(end, add_special_tokens=False)
    assert forged.count(token) == plain.count(token)


def test_the_guessing_game_pays_for_the_secret_alone_and_holds_ranges_out():
    row = Row("row 1", "Pick.", columns={"low": 11, "high": 15, "secret": 14})

    def played(*replies):
        return play(list(replies), Toolbox([], GuessingGame, 30), row=row).exchange

    won = played("12", "It is 14.")
    assert won.reward == 1 and won.messages[1]["content"] == "Higher. Pick from 13 to 15."
    assert played("13 14 15", "141", "15").reward == 0
    train, held = (
        {row["low"] for row in load_rows(f"builtin:guessing?split={name}")} for name in ("train", "eval")
    )
    assert held and not held & train


def test_a_simulated_user_sees_its_goal_and_pays_when_that_is_met(server):
    server.script = lambda request: (
        "SOLVED." if "refund" in request["messages"][-1]["content"] else "Not SOLVED"
    )
    toolbox = Toolbox([], functools.partial(SimulatedUser, server.url, "customer"), 30)
    row = Row("row 1", "It broke.", columns={"prompt": "It broke.", "goal": "Get the money back."})
    exchange = play(["Sorry!", "Here is a refund."], toolbox, row=row).exchange
    assert exchange.reward == 1 and exchange.messages[1]["content"] == "Not SOLVED"
    assert "Get the money back." in server.requests[0]["messages"][0]["content"]
    assert exchange.row.prompt == "It broke."
