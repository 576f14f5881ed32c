"""One GRPO script under TRL and here, with the same functions on the same completions."""

import asyncio

import numpy as np
import pytest

from cort_jax.rollouts.collector import Collector
from tests.tiny_runs import read

ROWS = [
    {"prompt": [{"role": "user", "content": f"Task {n}."}], "wanted": digit} for n, digit in enumerate("12=,")
]
WEIGHTS = [1.0, 0.25]


def has_wanted(completions, wanted, log_metric, **kwargs):
    log_metric("calls", 1)
    texts = [completion[0]["content"] for completion in completions]
    return [
        None if len(text) % 4 == 0 else float(digit in text)
        for text, digit in zip(texts, wanted, strict=True)
    ]


async def brevity(prompts, completion_ids, trainer_state, log_extra, **kwargs):
    await asyncio.sleep(0)
    log_extra("asked", [prompt[-1]["content"] for prompt in prompts])
    return [None if len(ids) in (1, 5) else trainer_state.max_steps - len(ids) / 7 for ids in completion_ids]


@pytest.mark.peers
@pytest.mark.parametrize("aggregation", ["sum_then_normalize", "normalize_then_sum"])
def test_rewards_and_advantages_are_trls(runs, monkeypatch, aggregation):
    from datasets import Dataset
    from transformers import AutoModelForCausalLM
    from trl import GRPOConfig, GRPOTrainer

    theirs = {}

    class Watched(GRPOTrainer):
        def _calculate_rewards(self, inputs, prompts, completions, ids):
            parts = super()._calculate_rewards(inputs, prompts, completions, ids)
            theirs.update(prompts=[each[0]["content"] for each in prompts], ids=ids, parts=parts.numpy())
            return parts

        def _generate_and_score_completions(self, inputs):
            batch = super()._generate_and_score_completions(inputs)
            theirs["advantages"] = batch["advantages"].numpy().copy()
            return batch

    settings = GRPOConfig(
        output_dir=runs.folder / "trl",
        use_cpu=True,
        bf16=False,
        reward_weights=WEIGHTS,
        multi_objective_aggregation=aggregation,
        per_device_train_batch_size=32,
        num_generations=8,
        max_completion_length=10,
        max_steps=1,
        report_to=[],
        save_strategy="no",
    )
    model = AutoModelForCausalLM.from_pretrained(runs.model)
    Watched(model, [has_wanted, brevity], settings, Dataset.from_list(ROWS)).train()
    places = {
        prompt: [i for i, each in enumerate(theirs["prompts"]) if each == prompt]
        for prompt in theirs["prompts"]
    }

    def replay(collector, decoder, groups, *_):
        for index, group in enumerate(groups):
            chosen = places[group.example.row.prompt[0]["content"]]
            for trajectory, place in zip(group.trajectories, chosen, strict=True):
                trajectory.tokens = theirs["ids"][place]
                trajectory.logp = trajectory.entropy = trajectory.versions = [0] * len(trajectory.tokens)
                trajectory.stopped = True
            yield index

    monkeypatch.setattr(Collector, "extend", replay)
    run = runs.train(
        *("run.steps=1", "rollout.prompts=4", f"reward.weights={WEIGHTS}", "loss.advantage_eps=1e-4"),
        f"reward.standardize={aggregation == 'normalize_then_sum'}",
        rows=ROWS,
        functions=[has_wanted, brevity],
    )
    skipped = np.isnan(theirs["parts"])
    assert skipped.all(1).any() and (skipped.sum(1) == 1).any() and theirs["advantages"].any()
    rewards = np.where(skipped.all(1), np.nan, np.nansum(theirs["parts"] * WEIGHTS, 1))
    groups = read(run / "samples.jsonl")
    assert len(groups) == 4
    for group in groups:
        own = places[group["prompt"][0]["content"]]
        np.testing.assert_allclose(np.array(group["rewards"], float), rewards[own], atol=1e-6)
        np.testing.assert_allclose(group["advantages"], theirs["advantages"][own], atol=1e-5)
