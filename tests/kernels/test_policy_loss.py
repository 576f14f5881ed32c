import functools
from unittest.mock import MagicMock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cort_jax import policy_loss
from cort_jax.kernels.loss import token_losses

CLIPS = {"grpo": (0.2, 0.2), "dr_grpo": (0.2, 0.2), "dapo": (0.2, 0.28), "gspo": (3e-4, 4e-4)}
CLIPS["cispo"] = (1.0, 4.0)


def batch(lengths=(7, 3, 0, 1, 5, 6)):
    rng = np.random.default_rng(0)
    shape = (len(lengths), 7)
    logp = -rng.exponential(size=shape)
    old, ref = logp + rng.normal(0, 0.3, (2, *shape))
    old[0, 0] -= 3  # past CISPO's bound
    return logp, old, rng.normal(size=shape), np.arange(7) < np.array(lengths)[:, None], ref


@functools.partial(jax.jit, static_argnames=("kind", "kl_coef"))
def loss_and_gradient(logp, *rest, **options):
    return jax.value_and_grad(policy_loss)(logp, *rest, **options)


def float64_loss(logp, frozen, old, advantages, mask, ref, kind):
    """`frozen` stands for `stop_gradient(logp)`."""
    low, high = CLIPS[kind]
    responses = []
    for i in np.flatnonzero(mask.any(1)):
        new, fixed, before, advantage, reference = (
            x[i][mask[i]] for x in (logp, frozen, old, advantages, ref)
        )
        ratio = np.exp(np.mean(fixed - before) + new - fixed) if kind == "gspo" else np.exp(new - before)
        objective = np.minimum(ratio * advantage, np.clip(ratio, 1 - low, 1 + high) * advantage)
        if kind == "cispo":
            objective = np.minimum(np.exp(fixed - before), 1 + high) * advantage * new
        responses.append(0.1 * (np.exp(reference - new) - (reference - new) - 1) - objective)
    if kind in ("grpo", "gspo"):
        return np.mean([terms.mean() for terms in responses])
    return np.concatenate(responses).sum() / (
        mask.sum() if kind in ("dapo", "cispo") else len(responses) * 16
    )


@pytest.mark.parametrize("kind", CLIPS)
def test_loss_and_gradient_equal_float64_with_nan_on_padding(kind):
    logp, old, advantages, mask, ref = batch()
    for array in (logp, old, advantages, ref):
        array[~mask] = np.nan
    loss, gradient = loss_and_gradient(
        logp, old, advantages, mask, kind=kind, ref_logp=ref, kl_coef=0.1, max_tokens=16
    )
    expected = functools.partial(
        float64_loss, frozen=logp, old=old, advantages=advantages, mask=mask, ref=ref, kind=kind
    )
    nudges = 1e-6 * np.eye(logp.size).reshape(-1, *logp.shape)
    slopes = [(expected(logp + nudge) - expected(logp - nudge)) / 2e-6 for nudge in nudges]
    assert_allclose(loss, expected(logp), atol=1e-6)
    assert_allclose(gradient.ravel(), slopes, atol=1e-6)


@pytest.mark.parametrize(("kind", "denominator"), [("gspo", 5), ("dapo", 22), ("dr_grpo", 5 * 7)])
def test_micro_batches_add_up_under_one_denominator(kind, denominator):
    arrays = batch()[:4]
    loss = jax.jit(policy_loss, static_argnames="kind")
    parts = [loss(*(x[half] for x in arrays), kind=kind, denominator=denominator) for half in np.s_[:3, 3:]]
    assert_allclose(sum(parts), loss(*arrays, kind=kind), atol=1e-6)


@pytest.mark.parametrize("kind", CLIPS)
def test_an_empty_batch_gives_zero_and_huge_ratios_stay_finite(kind):
    logp, old, advantages, mask, ref = batch()
    options = {"kind": kind, "kl_coef": 0.1, "max_tokens": 16}
    loss, gradient = loss_and_gradient(logp, old, advantages, mask & False, ref_logp=ref, **options)
    assert loss == 0 and not gradient.any()
    loss, gradient = loss_and_gradient(logp, old - 500, advantages, mask, ref_logp=ref + 500, **options)
    assert np.isfinite(loss) and np.isfinite(gradient).all()


def test_token_terms_and_clip_flags():
    logp = np.log([1.5, 1.5, 0.5, 0.5, 9.0])
    advantages, mask = np.array([1, -1, 1, -1, 1]), np.arange(5) < 4
    losses, clipped = token_losses(logp, np.zeros(5), advantages, mask, clip_low=0.1, clip_high=0.3)
    assert_allclose(losses, [-1.3, 1.5, -0.5, 0.9, 0], rtol=1e-6)
    assert clipped.tolist() == [1, 0, 0, 1, 0]


def test_mistakes_are_named():
    square = np.ones((3, 3))
    with pytest.raises(ValueError, match="Choose from: grpo"):
        policy_loss(square, square, square, square, kind="ppo")
    with pytest.raises(ValueError, match="needs ref_logp"):
        policy_loss(square, square, square, square, kl_coef=0.1)


@pytest.mark.peers
@pytest.mark.parametrize("kind", CLIPS)
def test_loss_and_gradient_equal_trl(kind):
    import torch
    from trl import GRPOTrainer

    logp, old, advantages, mask, ref = batch(lengths=(7, 3, 2, 1, 5, 6))
    advantages = advantages[:, :1]  # GSPO-token equals TRL's GSPO when a response has one advantage
    current = torch.tensor(logp, requires_grad=True)
    trainer = MagicMock(
        loss_type="grpo" if kind == "gspo" else kind,
        importance_sampling_level="sequence" if kind == "gspo" else "token",
        epsilon_low=CLIPS[kind][0],
        epsilon_high=CLIPS[kind][1] + (kind == "cispo"),  # there it is the bound itself
        beta=0.1,
        max_completion_length=16,
        top_entropy_quantile=1.0,
        use_vllm=False,
        aux_loss_enabled=False,
        off_policy_mask_threshold=None,
        _entropy_bonus_enabled=False,
        args=MagicMock(delta=None, use_bias_correction_kl=False),
        model=MagicMock(training=False),
        accelerator=MagicMock(num_processes=1, gather=lambda x: x, reduce=lambda x, **_: x),
    )
    trainer._get_per_token_logps_and_entropies.return_value = current, torch.zeros_like(current), None
    ids = torch.zeros(mask.shape, dtype=torch.long)
    inputs = {
        **dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids"), ids),
        "completion_mask": torch.tensor(mask).long(),
        "advantages": torch.tensor(advantages[:, 0]),
        "old_per_token_logps": torch.tensor(old),
        "ref_per_token_logps": torch.tensor(ref),
        "num_items_in_batch": torch.tensor(mask.sum()),
    }
    expected = GRPOTrainer._compute_loss(trainer, None, inputs)
    expected.backward()
    loss, gradient = loss_and_gradient(
        logp, old, advantages, mask, kind=kind, ref_logp=ref, kl_coef=0.1, max_tokens=16
    )
    assert_allclose(loss, expected.item(), atol=1e-6)
    assert_allclose(gradient, current.grad, atol=1e-6)
