"""From fixed roll-outs to gradients: the training path against a plain padded batch."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import cort_jax
from cort_jax.algorithms.advantages import add_advantages
from cort_jax.algorithms.losses import PolicyLoss
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.policy import Policy
from cort_jax.config import load_config
from cort_jax.engine.stream import TokenGroup
from cort_jax.rewards.base import Scores
from tests.engine import plain
from tests.tiny_models import EOS, TOKENS, random_tensors
from tests.tiny_runs import made_up_rollout

LIMIT, TEMPERATURE = 12, 0.7
LENGTHS = [[12, 1, 7, 3, 9], [2, 12, 5, 11, 4], [6, 8, 1, 12, 10]]
REWARDS = np.array([[1, 0, 0.5, 0.25, 0.75], [0.1, 0.9, np.nan, 0.3, 0.2], [0, 1, 1, 0, 0.4]], np.float32)
KINDS = ["grpo", "dr_grpo", "dapo", "gspo"]
CORT = ("credit.kind=cort", "credit.ramp_steps=0")

_rng = np.random.default_rng(0)
# Padding is EOS here, as in SmolLM2, and prompts hold it too. The last x⁻ is a single token.
BASES = [(*_rng.integers(256, size=size).tolist(), EOS) for size in (6, 11, 0)]
SHOWN = [(*base, *_rng.integers(256, size=4).tolist()) for base in BASES]
FULL = [(*shown, *_rng.integers(256, size=3).tolist()) for shown in SHOWN]
SAMPLED = {"shown": FULL, "hidden": BASES, "mixed": SHOWN}
RESPONSES = [
    [[*_rng.integers(256, size=length - 1).tolist(), EOS if length < LIMIT else 0] for length in lengths]
    for lengths in LENGTHS
]


def configure(*overrides):
    rollout = {"prompts": 3, "group_size": 5, "max_new_tokens": LIMIT, "temperature": TEMPERATURE}
    settings = {"rollout": rollout, "loss": {"overlong_buffer": 0}, "credit": {"kind": "uniform"}}
    return load_config(settings, overrides)


def scored(config, rubric="shown", rewards=REWARDS, drawn_by=None):
    """With the log-probabilities of the tensors `drawn_by`, as the sampler would have given them."""
    logp = np.zeros((3, 5, LIMIT))
    if drawn_by:
        logp = np.reshape(plain.logp(drawn_by, rows(SAMPLED[rubric]), TEMPERATURE), logp.shape)
    rollouts = [
        made_up_rollout(
            responses,
            logp=[values[: len(tokens)] for values, tokens in zip(np.asarray(own), responses, strict=True)],
            truncated=[tokens[-1] != EOS for tokens in responses],
            temperature=TEMPERATURE,
            prompt_tokens=sampled,
            prompt_with_criteria=full,
            prompt_without_criteria=base,
        )
        for sampled, full, base, responses, own in zip(
            SAMPLED[rubric], FULL, BASES, RESPONSES, logp, strict=True
        )
    ]
    return add_advantages(rollouts, [Scores(row) for row in rewards], config)


def model_on(passes, decoder, config):
    """At its second step, with no tokenizer."""
    policy = Policy.__new__(Policy)
    policy.passes = passes
    policy.files = SimpleNamespace(tokenizer=None, vocabulary=TOKENS, spec=SimpleNamespace(max_positions=99))
    return Model(policy, config, decoder, None, step=1)


def gradients(engine, config, tensors, *, old=None, reference=None, **batch):
    passes, place = engine
    batch, model = (
        scored(config, drawn_by=old or tensors, **batch),
        model_on(passes, place(old or tensors), config),
    )
    loss = PolicyLoss(config.loss, LIMIT, model.policy, lambda: place(reference))
    advantages = config.credit.rule().by_token(batch, model)
    groups = loss.prepare(batch, advantages, model.decoder if config.optim.epochs > 1 else None)
    grads, sums = loss.gradients(place(tensors), groups)
    return plain.summed(grads), sums


def rows(prompts):
    return plain.padded([(p, r) for p, group in zip(prompts, RESPONSES, strict=True) for r in group], LIMIT)


def plain_gradients(config, tensors, *, old=None, reference=None, rubric="shown", rewards=REWARDS):
    def logp(weights, prompts=SAMPLED[rubric]):
        return plain.logp(weights, rows(prompts), TEMPERATURE)

    loss, old, batch = config.loss, old or tensors, rows(SAMPLED[rubric])
    kept = ~np.isnan(rewards) & ((np.array(LENGTHS) < LIMIT) | (not loss.mask_truncated))
    mask = batch[3] & kept.reshape(-1, 1)
    advantages = cort_jax.group_advantages(rewards, normalize=loss.kind != "dr_grpo").reshape(-1, 1)
    if config.credit.kind == "cort":
        ramp = cort_jax.smoothstep(1, config.credit.ramp_steps)
        settings = config.credit.model_dump(include={"eta", "tau", "bias"})
        advantages *= cort_jax.margin_weights(logp(old, FULL) - logp(old, BASES), mask, ramp=ramp, **settings)
    settings = loss.model_dump(include={"kind", "kl_coef", "clip_low", "clip_high"})
    value, cotangent = jax.value_and_grad(cort_jax.policy_loss)(
        logp(tensors), logp(old), advantages, mask, ref_logp=reference and logp(reference), **settings
    )
    return plain.pull_back(tensors, batch, TEMPERATURE, cotangent), value


def assert_agrees(engine, config, tensors, **options):
    found, sums = gradients(engine, config, tensors, **options)
    expected, loss = plain_gradients(config, tensors, **options)
    assert plain.relative_error(found, expected) < 1e-4
    assert sums["loss"] == pytest.approx(float(loss), rel=1e-4, abs=1e-6)
    return sums


def moved(spec, tensors, seed):
    return {name: tensors[name] + 0.03 * noise for name, noise in random_tensors(spec, seed).items()}


@pytest.mark.parametrize("kind", KINDS)
def test_the_shared_prompt_gradient_equals_a_padded_batchs(spec, tensors, kind):
    sums = assert_agrees(plain.engine(spec), configure(f"loss.kind={kind}"), tensors)
    assert sums["log_ratio"] == sums["clipped"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"devices": 4, "tokens": 64},
        {"tokens": 32, "remat": True},
        {"devices": 4, "tokens": 32, "kind": "fsdp"},
    ],
    ids=["whole_batch", "four_devices", "smaller_than_a_group_with_remat", "sharded"],
)
def test_off_policy_cort_with_kl_does_not_depend_on_devices_or_micro_batches(spec, tensors, kind, layout):
    config = configure(f"loss.kind={kind}", "loss.kl_coef=0.3", "optim.epochs=2", *CORT)
    old, reference = moved(spec, tensors, 1), moved(spec, tensors, 2)
    sums = assert_agrees(plain.engine(spec, **layout), config, tensors, old=old, reference=reference)
    assert 0 < sums["clipped"] < sums["tokens"] == np.sum(LENGTHS, where=~np.isnan(REWARDS))


@pytest.mark.parametrize("cap", [1.1, None])
def test_a_stale_token_is_weighted_by_its_capped_ratio_and_keeps_its_gradient(spec, tensors, cap):
    config = configure("loss.clip_low=0.999", "loss.clip_high=1000", f"loss.stale_cap={cap or 'null'}")
    old, (passes, place), batch = moved(spec, tensors, 1), plain.engine(spec), rows(FULL)
    stale = [replace(each, stale=True) for each in scored(config, drawn_by=old)]
    model = model_on(passes, place(tensors), config)
    loss = PolicyLoss(config.loss, LIMIT, model.policy, None)
    grads, _ = loss.gradients(
        model.decoder, loss.prepare(stale, config.credit.rule().by_token(stale, model), None)
    )

    ratio = np.exp(
        np.subtract(*(plain.logp(each, batch, TEMPERATURE) for each in (tensors, old)), dtype=float)
    )
    mask = batch[3] & ~np.isnan(REWARDS).reshape(-1, 1)
    shares = mask / np.maximum(mask.sum(1, keepdims=True), 1) / mask.any(1).sum()
    weights = -np.minimum(ratio, cap or np.inf) * cort_jax.group_advantages(REWARDS).reshape(-1, 1) * shares
    assert (ratio[mask] > 1.1).mean() > 0.1
    assert (
        plain.relative_error(plain.summed(grads), plain.pull_back(tensors, batch, TEMPERATURE, weights))
        < 1e-4
    )


def test_a_response_longer_than_the_micro_batch_is_not_cut(spec, tensors):
    assert_agrees(plain.engine(spec, tokens=16), configure(), tensors)


@pytest.mark.parametrize("rubric", SAMPLED)
def test_cort_matches_its_definition_for_shown_hidden_and_mixed_rubrics(spec, tensors, rubric):
    credit = "credit.kind=cort", "credit.ramp_steps=3", "credit.eta=1.5", "credit.tau=2", "credit.bias=0.3"
    assert_agrees(plain.engine(spec), configure(*credit), tensors, rubric=rubric)


def test_clip_settings_replace_the_kinds_own(spec, tensors):
    config = configure("loss.clip_low=0", "loss.clip_high=0.05", "optim.epochs=2")
    assert_agrees(plain.engine(spec), config, tensors, old=moved(spec, tensors, 1))


@pytest.mark.parametrize("kind", KINDS)
def test_cort_differs_from_uniform_credit_and_equals_it_at_eta_zero(spec, tensors, kind):
    uniform, cort, neutral = (
        gradients(plain.engine(spec), configure(f"loss.kind={kind}", *credit), tensors)[0]
        for credit in ((), CORT, (*CORT, "credit.eta=0"))
    )
    assert plain.relative_error(cort, uniform) > 0.01
    assert plain.relative_error(neutral, uniform) == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kl", [0, 0.3])
def test_skipping_responses_without_advantage_changes_no_gradient(spec, tensors, kind, kl):
    rewards = np.array([[1, 0, 0.5, 0.5, 0.5], [0.7] * 5, REWARDS[2]], np.float32)
    config, reference = configure(f"loss.kind={kind}", f"loss.kl_coef={kl}"), moved(spec, tensors, 2)
    sums = assert_agrees(plain.engine(spec), config, tensors, rewards=rewards, reference=reference)
    assert sums["tokens"] == (np.sum(LENGTHS) if kl else 12 + 1 + sum(LENGTHS[2]))


@pytest.mark.parametrize("kind", KINDS)
def test_masked_responses_count_in_no_denominator(spec, tensors, kind):
    assert_agrees(plain.engine(spec), configure(f"loss.kind={kind}", "loss.mask_truncated=true"), tensors)


def test_a_batch_with_nothing_to_train_on_gives_zero(spec, tensors):
    grads, sums = gradients(plain.engine(spec), configure(*CORT), tensors, rewards=REWARDS * np.nan)
    assert sums["loss"] == 0
    assert not any(grad.any() for grad in grads.values())


@pytest.mark.parametrize(
    ("overrides", "rubric", "prompts"),
    [
        ((), "shown", []),
        (CORT, "shown", BASES),
        (CORT, "hidden", FULL),
        (CORT, "mixed", BASES + FULL),
        ((*CORT, "credit.eta=0"), "shown", []),
    ],
)
def test_cort_costs_one_extra_pass_and_two_for_a_mixed_rubric(overrides, rubric, prompts):
    config, replayed = configure(*overrides), []

    def score(_, groups, temperature):
        replayed.extend(groups)
        return {
            (index, member): np.zeros(len(tokens))
            for index, group in enumerate(groups)
            for member, tokens in enumerate(group.responses)
        }

    config.credit.rule()(scored(config, rubric), model_on(SimpleNamespace(score=score), None, config))
    assert sum(not tokens for group in replayed for tokens in group.responses) == 2 * len(prompts) // 3
    assert sorted(group.prompt for group in replayed) == sorted(prompts)


def test_rescoring_the_sampling_policy_gives_a_ratio_of_one(spec, tensors):
    _, sums = gradients(plain.engine(spec), configure("loss.kind=gspo", "optim.epochs=2"), tensors)
    assert sums["log_ratio"] / sums["tokens"] < 1e-5
    assert sums["clipped"] == 0


def test_padding_batch_mates_and_ids_past_the_tokenizer_change_no_log_probability(spec, tensors):
    passes, place = plain.engine(spec)
    expected = np.asarray(plain.logp(tensors, rows(BASES), TEMPERATURE)).reshape(3, 5, -1)
    together = passes.score(place(tensors), list(map(TokenGroup, BASES, RESPONSES)), TEMPERATURE)
    assert len(together) == 15
    for (group, member), logp in together.items():
        alone = passes.score(
            place(tensors), [TokenGroup(BASES[group], [RESPONSES[group][member]])], TEMPERATURE
        )
        for found in (logp, alone[0, 0]):
            np.testing.assert_allclose(found, expected[group, member, : LENGTHS[group][member]], atol=1e-4)


def test_bfloat16_compute_stays_near_float32(spec, tensors):
    config = configure(*CORT)
    found, _ = gradients(plain.engine(spec, dtype="bfloat16"), config, tensors)
    assert 1e-4 < plain.relative_error(found, plain_gradients(config, tensors)[0]) < 0.1
