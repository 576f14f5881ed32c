"""The primitives as vectorised float32 code, written once for `xp` = NumPy or PyTorch.

Both libraries accept the `axis` and `keepdims` spellings. The inputs hold no NaN, so these versions may
multiply by masks and skip the guards that the primitives have. Each takes the shapes of the primitive of its
name, and computes what that does under its default settings.
"""

from typing import Any

Array = Any


def group_advantages(xp: Any, rewards: Array) -> Array:
    centred = rewards - rewards.mean(axis=-1, keepdims=True)
    std = xp.sqrt((centred * centred).sum(axis=-1, keepdims=True) / (rewards.shape[-1] - 1))
    return xp.where(std > 1e-6, centred / (std + 1e-6), 0.0)


def token_contrast(xp: Any, logp_with: Array, logp_without: Array, mask: Array) -> Array:
    contrast = logp_with - logp_without
    contrast *= mask
    return contrast


def smoothstep(xp: Any, step: Array, length: Array) -> Array:
    progress = xp.clip(step / length, 0, 1)
    return progress * progress * (3 - 2 * progress)


def margin_weights(xp: Any, contrast: Array, mask: Array) -> Array:
    raw = xp.tanh(0.5 * contrast)
    raw *= 0.25
    raw += 1
    raw *= mask
    raw *= mask.sum(axis=-1, keepdims=True, dtype=xp.float32) / raw.sum(axis=-1, keepdims=True)
    return raw


def token_advantages(xp: Any, advantages: Array, weights: Array) -> Array:
    return advantages[..., None] * weights


def rubric_reward(xp: Any, verdicts: Array, weights: Array) -> Array:
    return xp.clip((verdicts * weights).sum(axis=-1) / xp.clip(weights, 0, None).sum(axis=-1), 0, 1)


def process_reward(xp: Any, values: Array, mask: Array, gold: Array, gold_mask: Array) -> Array:
    """For whole numbers. The k-th copy of a gold value is matched if the response has k copies."""
    copies = ((values[..., None, :] == gold[..., None]) & mask[..., None, :]).sum(axis=-1)
    earlier = xp.tril((gold[..., None, :] == gold[..., None]) & gold_mask[..., None, :], -1).sum(axis=-1)
    matched = ((earlier < copies) & gold_mask).sum(axis=-1)
    return matched / xp.maximum(mask.sum(axis=-1), gold_mask.sum(axis=-1))


def splice_advantages(xp: Any, values: Array, mask: Array) -> Array:
    changes = xp.moveaxis(xp.diff(values) * mask, -1, 0)
    sums = xp.empty(changes.shape, dtype=changes.dtype, device=changes.device)  # contiguous for each token
    sums[...] = changes
    for token in reversed(range(len(sums) - 1)):
        sums[token] += 0.6 * sums[token + 1]
    return xp.moveaxis(sums, 0, -1) * mask


def policy_loss(xp: Any, logp: Array, old_logp: Array, advantages: Array, mask: Array) -> Array:
    ratio = xp.exp(xp.clip(logp - old_logp, -20, 20))
    terms = xp.minimum(ratio * advantages, xp.clip(ratio, 0.8, 1.2) * advantages)
    terms *= mask
    return -(terms.sum(axis=-1) / mask.sum(axis=-1)).mean()


def dpo_loss(xp: Any, chosen: Array, rejected: Array, ref_chosen: Array, ref_rejected: Array) -> Array:
    return xp.log1p(xp.exp(-0.1 * ((chosen - ref_chosen) - (rejected - ref_rejected))))


def rubric_usefulness(xp: Any, margin: Array, without: Array) -> Array:
    return 1 * (margin > xp.clip(without, 0, None)) - 1 * (margin < xp.clip(without, None, 0))


def token_logprobs(xp: Any, hidden: Array, unembedding: Array, targets: Array) -> Array:
    logits = hidden @ unembedding.T
    if hasattr(xp, "log_softmax"):
        return xp.log_softmax(logits, -1).gather(-1, targets[:, None].long())[:, 0]
    logits -= logits.max(axis=-1, keepdims=True)
    chosen = xp.take_along_axis(logits, targets[:, None], -1)[:, 0]
    return chosen - xp.log(xp.exp(logits, out=logits).sum(axis=-1))


def replicator_dynamics(xp: Any, affinity: Array) -> Array:
    return replicate(xp, affinity)[0]


def replicate(xp: Any, affinity: Array) -> tuple[Array, int]:
    """From `[B, N, N]`, the `[B, N]` masses and all graphs' rounds. Settled graphs leave the batch."""
    result = xp.ones_like(affinity[:, 0]) / affinity.shape[-1]
    mass = result
    active = xp.arange(len(affinity), device=affinity.device)
    rounds = 0
    for _ in range(1000):
        rounds += len(active)
        grown = mass * (affinity @ mass[..., None])[..., 0]
        grown /= grown.sum(axis=-1, keepdims=True)
        grown *= grown > 1e-18  # subnormal numbers, which XLA flushes, would slow the product down
        moving = ((grown - mass) ** 2).sum(axis=-1) >= 1e-12
        mass = grown
        if not moving.all():
            result[active] = mass
            mass = mass[moving]
            affinity = affinity[moving]
            active = active[moving]
            if not len(active):
                break
    result[active] = mass
    return result, rounds


def consensus_graphs(xp: Any, answers: Array, similarity: Array, confidence: Array) -> tuple[Array, ...]:
    """Three `[B, N, N]`: which roll-outs agree, their affinity, and the same weighted by confidence."""
    same = (answers[:, :, None] == answers[:, None, :]) & (answers[:, :, None] >= 0)
    affinity = (0.5 + 0.5 * similarity) * (same & ~xp.eye(answers.shape[1], dtype=bool, device=same.device))
    root = xp.exp((confidence - xp.amax(confidence, axis=-1, keepdims=True)) / 0.5)
    return same, affinity, affinity * root[:, :, None] * root[:, None, :]


def consensus_rewards(xp: Any, answers: Array, similarity: Array, confidence: Array) -> tuple[Array, ...]:
    same, affinity, calibrated = consensus_graphs(xp, answers, similarity, confidence)
    mass = replicator_dynamics(xp, calibrated)
    label = _heaviest(xp, answers, (same * mass[:, None, :]).sum(axis=-1))
    payoff = (calibrated @ mass[..., None])[..., 0]
    rewards = (answers == label[:, None]) * payoff / xp.amax(payoff, axis=-1, keepdims=True)
    gate = (mass * (affinity @ mass[..., None])[..., 0]).sum(axis=-1)
    return label, xp.where(rewards >= 0.999, 1.0, rewards), gate, mass


def majority_rewards(xp: Any, answers: Array) -> tuple[Array, ...]:
    votes = (answers[:, :, None] == answers[:, None, :]).sum(axis=-1) * (answers >= 0)
    label = _heaviest(xp, answers, votes)
    rewards = answers == label[:, None]
    return label, rewards, label >= 0, rewards / rewards.sum(axis=-1, keepdims=True)


def _heaviest(xp: Any, answers: Array, support: Array) -> Array:
    return answers[xp.arange(len(answers), device=answers.device), support.argmax(axis=-1)]
