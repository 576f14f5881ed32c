import itertools
import json
import threading

import numpy as np
import pytest

import cort_jax
from cort_jax.engine.generator import Generator
from cort_jax.models.weights import named_tensors, with_params
from tests.engine import plain
from tests.tiny_models import TOKENS
from tests.tiny_runs import RUBRIC, Runs, column, loaded, read, same_tensors, saved
from tests.tool_model import SOUND, Game, add, call, turns, write_tool_model

pytestmark = pytest.mark.usefixtures("traced_once")
ROWS = [{"prompt": [{"role": "user", "content": "Go."}], "level": level} for level in (1, 2)]
SIZES = [
    "rollout.group_size=4",
    "rollout.max_new_tokens=192",
    "rollout.max_turns=3",
    "rollout.tool_characters=12",
]
TOOLS = {"rows": ROWS, "tools": [add], "environment_factory": Game}


@pytest.fixture(scope="module")
def tool_model(tmp_path_factory):
    return write_tool_model(tmp_path_factory.mktemp("tool_model"))


@pytest.fixture
def runs(tool_model, tmp_path):
    return Runs(tool_model, tmp_path)


def sampled(runs, *overrides, count=4, **given):
    _, model, _ = loaded(runs.config(*SIZES, *overrides), **TOOLS | given)
    return model, model.sample(ROWS, n=count)


class Uneven(Game):
    """Each roll-out gets another observation."""

    numbers = itertools.count()

    def reset(self, **_):
        return super().reset(level=11 ** (next(self.numbers) % 3))


@pytest.mark.parametrize(
    ("factory", "settings"),
    [(Uneven, []), pytest.param(Game, ["engine.cache_tokens=448"], marks=pytest.mark.slow)],
    ids=["uneven_observations", "preempted"],
)
def test_the_gradient_is_that_of_a_plain_batch_with_a_loss_mask(runs, factory, settings, monkeypatch):
    model, rollouts = sampled(runs, *settings, environment_factory=factory)
    assert sum(each["role"] == "tool" for r in rollouts for own in r.messages for each in own) > 5
    advantages = np.linspace(-1, 2, 8).reshape(2, 4)
    grads, _ = model.gradients(rollouts, advantages)

    tensors = dict(named_tensors(model.decoder))
    pairs = [(each.prompt_tokens, tokens) for each in rollouts for tokens in each.tokens]
    batch = plain.padded(pairs, 224, prompts=100)
    mask = np.array([np.pad(own, (0, 224 - len(own))) for each in rollouts for own in each.loss_mask])
    weights = -advantages.reshape(8, 1) * mask / mask.sum(1, keepdims=True) / 8
    found = dict(named_tensors(with_params(model.decoder, grads)))
    assert plain.relative_error(found, plain.pull_back(tensors, batch, 1.0, weights)) < 1e-3
    drawn = np.concatenate([logp for each in rollouts for logp in each.model_tokens_only(each.logp)])
    np.testing.assert_allclose(drawn, plain.logp(tensors, batch, 1.0)[mask], atol=1e-3)
    for rollout in rollouts:  # what the mask keeps is what the model wrote, and nothing else
        for tokens, messages in zip(rollout.model_tokens_only(rollout.tokens), rollout.messages, strict=True):
            assert all(token >= TOKENS - 1 or model.tokenizer.decode([token]) == "7" for token in tokens)
            assert (
                list(tokens).count(TOKENS - 1) == sum(each["role"] == "assistant" for each in messages) <= 3
            )


def test_other_rows_decode_while_a_tool_runs(runs, monkeypatch):
    called, decoded, decode = threading.Event(), threading.Event(), Generator.step

    def watched(*args, **kwargs):
        if called.wait(0.2):
            decoded.set()
        return decode(*args, **kwargs)

    def add(a: int, b: int) -> bool:
        """Adds.

        Args:
            a: One.
            b: Another.
        """
        called.set()
        return decoded.wait(20)

    monkeypatch.setattr(Generator, "step", watched)
    _, rollouts = sampled(runs, tools=[add], environment_factory=Uneven)
    assert {m["content"] for r in rollouts for own in r.messages for m in own if m.get("name") == "add"} == {
        "True"
    }


@pytest.mark.slow
def test_a_run_rewards_and_shows_whole_exchanges_and_resumes_exactly(runs, cort):
    whole = runs.train(*SIZES, name="whole", functions=[turns], **TOOLS)
    with pytest.raises(cort_jax.UserError):
        runs.train(*SIZES, functions=[turns], callbacks=[lambda *_: 1 / 0], **TOOLS)
    assert same_tensors(saved(runs.train(*SIZES, functions=[turns], **TOOLS)), saved(whole))

    groups = read(whole / "samples.jsonl")
    for group in groups:
        for messages, reward in zip(group["exchanges"], group["rewards"], strict=True):
            guesses = sum(each.get("name") == "guess" for each in messages)
            assert reward >= 0.1 * len(messages) + guesses - 1e-6
        assert "Level" in group["rendered_prompt"]
    assert max(column(whole, "length")) < 16 and min(column(whole, "tools/calls")) > 0
    cort("report", whole, "--out", "report.html")
    assert "tool: " in (runs.folder / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cort", "mrtpo"])
def test_credit_stays_on_the_models_own_tokens(runs, kind):
    from cort_jax.algorithms.advantages import add_advantages

    rows = [{"prompt": "Go.", "rubric": [{**RUBRIC[1], "args": {"keywords": ["7"]}}]}]
    settings = f"credit.kind={kind}", "credit.ramp_steps=0" if kind == "cort" else "credit.blend_steps=0"
    setup, model, _ = loaded(runs.config(*SIZES, *settings), rows, tools=[add])
    rollouts = model.sample(setup.objective.examples, n=4, seed=1)
    [rollout] = add_advantages(rollouts, setup.objective._reward([rollouts[0].group]), model.config)
    [credit] = setup.objective.credit.by_token([rollout], model)
    assert any(
        own.std() > 1e-5 and len(own) < len(whole)
        for own, whole in zip(rollout.model_tokens_only(credit), credit, strict=True)
    )
    # Both rules only move a response's advantage between its own tokens.
    np.testing.assert_allclose(
        [own.mean() for own in rollout.model_tokens_only(credit)], rollout.advantages, atol=1e-3
    )


@pytest.mark.slow
def test_the_commands_work_on_a_run_whose_config_names_an_environment(runs, cort):
    data = runs.file(ROWS)
    settings = (
        f"data.train={data}",
        f"data.eval={runs.file([ROWS[0] | {'level': 3}], 'held.jsonl')}",
        "rollout.environment=tests.tool_model:Game",
        "run.steps=1",
    )
    (config := runs.folder / "config.yaml").write_text(json.dumps(runs.config(*SIZES, *settings)))
    for _ in range(2):  # the second time, it reads what the first has stored
        assert "paired seeds" in cort(
            "compare", config, "--vary", "optim.lr=0,0.01", "--seeds", 2, "--out", "c"
        )
    assert "reward/Game" in cort("eval", "c/optim.lr=0/seed_0", data)
    cort("generate", "c/optim.lr=0/seed_0", "--data", data, "--out", "out.jsonl")
    assert read(runs.folder / "out.jsonl")[0]["exchanges"][0][0]["role"] == "assistant"


@pytest.mark.slow
def test_a_judge_reads_the_results(runs, server):
    rows, judge = [{"prompt": "Go.", "rubric": ["It used a tool."]}], f"reward.judge={server.model()}"
    runs.train(*SIZES, "rollout.group_size=8", "run.steps=1", judge, rows=rows, tools=[add])
    assert any('"content": "3"' in prompt for prompt in server.prompts)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("credit.kind=splice", "cannot join two exchanges"),
        ("prompt.chat_template=none", "cannot do tools"),
        ("rollout.stop=x", "only the model ends a turn"),
        ("objective=sft", "need objective=rl"),
    ],
)
def test_what_cannot_work_is_refused_before_the_weights_load(runs, setting, message, monkeypatch):
    monkeypatch.setattr("cort_jax.runs.load.build_decoder", None)
    with pytest.raises(cort_jax.UserError, match=message):
        runs.train(setting, tools=[add])


def test_sft_can_learn_every_turn_of_the_assistant(runs):
    calls = [{"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}]
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "content": "3"},
        {"role": "assistant", "content": "Three."},
    ]
    setup, model, _ = loaded(runs.config("objective=sft", "data.turns=all"), [{"messages": messages}])
    first, last = (
        [*map(model.tokenizer.decode, (each.prompt.sampled, *each.targets))]
        for each in setup.objective.examples
    )
    assert first[1] == '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call><|im_end|>'
    assert last[0].startswith("".join(first)) and last[1] == "Three.<|im_end|>"


class Plain(Game):
    """In a turn with plain and async calls, TRL does not keep their order."""

    def guess(self, word: str) -> str:
        """Guesses.

        Args:
            word: A word.
        """
        self.guesses += 1
        return f"{word}:{self.guesses}"


@pytest.mark.peers
@pytest.mark.parametrize("parser", [False, True])
def test_trl_gives_the_same_tokens_messages_and_rewards(tmp_path, parser):
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer
    from trl.chat_template_utils import add_response_schema, qwen2_5_chat_template

    pieces = [SOUND[0], call("add", a=5), *SOUND[2:]]  # TRL would run a tool on a value of the wrong type
    folder = write_tool_model(tmp_path / "model", pieces, qwen2_5_chat_template)
    tokenizer = add_response_schema(AutoTokenizer.from_pretrained(folder))
    if parser:
        tokenizer.save_pretrained(folder)
    settings = "rollout.group_size=8", "rollout.max_new_tokens=900", "prompt.max_tokens=2000", "run.steps=1"
    config = Runs(folder, tmp_path).config(*settings, "rollout.max_turns=3")
    setup, model, _ = loaded(config, reward_functions=[turns], **TOOLS | {"environment_factory": Plain})
    [rollout] = model.sample(ROWS[:1], n=8)
    [ours] = setup.objective._reward([rollout.group])

    drawn = {}  # each turn, by the tokens before it
    for tokens, mask in zip(rollout.tokens, rollout.loss_mask, strict=True):
        for first, end in np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2):
            drawn.setdefault((*rollout.prompt_tokens, *tokens[:first]), []).append(tokens[first:end])
    seen = {}

    def seeing(completions, completion_ids, **_):
        seen.update(messages=completions, tokens=completion_ids)
        return turns(completions)

    arguments = GRPOConfig(
        str(tmp_path / "trl"),
        per_device_train_batch_size=8,
        max_completion_length=900,
        max_tool_calling_iterations=2,
        use_cpu=True,
        report_to=[],
    )
    trainer = GRPOTrainer(
        str(folder),
        [seeing],
        arguments,
        Dataset.from_list(ROWS),
        processing_class=tokenizer,
        tools=[add],
        environment_factory=Plain,
    )
    trainer._generate_single_turn = lambda prompts, *_, **__: (
        [drawn[tuple(ids)].pop(0) for ids in prompts],
        None,
        None,
    )
    batch = trainer._generate_and_score_completions(ROWS[:1] * 8)

    assert seen == {"messages": rollout.messages, "tokens": rollout.tokens}
    assert (
        batch["tool_mask"][batch["completion_mask"] > 0].tolist()
        == np.concatenate(rollout.loss_mask).tolist()
    )
    theirs = np.sum([list(each) for each in trainer._logs["rewards"].values()], 0)
    np.testing.assert_allclose(ours.rewards, theirs, atol=1e-6)
    assert len({each.get("name") for own in rollout.messages for each in own}) == 4
