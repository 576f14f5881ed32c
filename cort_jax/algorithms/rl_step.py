"""One step of reinforcement learning: sample, reward, credit, update."""

from collections.abc import Callable, Sequence

import numpy as np

from cort_jax.algorithms.advantages import add_advantages
from cort_jax.algorithms.batches import Batches
from cort_jax.algorithms.credit.composed import ComposedCredit
from cort_jax.algorithms.losses import PolicyLoss
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.algorithms.step_record import StepRecord
from cort_jax.rewards.base import Group, Scores
from cort_jax.rollouts.rollout import Rollout

_SHUFFLE_SEED_TAG = 2  # keeps these random numbers apart from those of evaluation (0) and sampling (1)


def rl_step(
    model: Model,
    batches: Batches,
    reward: Callable[[Sequence[Group]], list[Scores]],
    credit: ComposedCredit,
    loss: PolicyLoss,
    optimizer: Optimizer,
) -> StepRecord:
    """Updates the model's weights. It takes one batch of prompts, or more if the loss resamples.

    The caller advances `model.step` afterwards.
    """
    config, record = model.config, StepRecord()
    group_size, rounds = config.rollout.group_size, config.loss.preset.sampling_rounds

    kept: list[Rollout] = []
    for round_ in range(rounds):
        # 1. Sample a group of responses to each prompt. Voting rewards may draw more than `group_size`.
        with record.timed("sample"):
            rollouts = batches.sample(model, round_)

        # 2. Reward each response. Its advantage is (reward − the group's mean) / the group's std.
        # A response that could not be scored is masked out of the loss.
        # Under `rollout.lag`, the devices sample a later step's batch meanwhile.
        with batches.sampling_ahead(model), record.timed("reward"):
            scores = reward([rollout.group for rollout in rollouts])
            rollouts = add_advantages(rollouts, scores, config)
        record.sampled += rollouts

        # A group whose rewards are all equal teaches nothing, so a loss that resamples replaces it.
        kept += [rollout for rollout in rollouts if rounds == 1 or not rollout.constant]
        if len(kept) >= config.rollout.prompts:
            break
    batch: Sequence[Rollout] = [rollout.first(group_size) for rollout in kept[: config.rollout.prompts]]
    size = len(batch)  # an agent's further sequences follow, and are trained on with their groups
    batch = [*batch, *(branch for rollout in batch for branch in rollout.scored_branches())]

    # 3. Credit each token: the rule turns a response's advantage into one for each of its tokens.
    with record.timed("replay"):
        advantages = credit.by_token(batch, model)
        record.advantages = dict(zip(kept[:size], advantages, strict=False))
        batch, advantages = credit.with_rehearsal(batch, advantages, model)
        # Later updates need the sampling weights' log-probabilities, for the importance ratio.
        several_updates = config.optim.mini_batches * config.optim.epochs > 1
        groups = loss.prepare(batch, advantages, model.decoder if several_updates else None)

    # 4. Update the weights with the clipped policy loss, once for each mini-batch of groups.
    for epoch in range(config.optim.epochs):
        rng = np.random.default_rng([_SHUFFLE_SEED_TAG, model.step, epoch, model.seed])
        order = rng.permutation(size)
        for indices in np.array_split(order, max(1, min(config.optim.mini_batches, size))):
            chosen = [groups[index] for index in sorted(indices)]
            owners = {group.rollout for group in chosen}
            chosen += [
                each for each in groups[size:] if (of := each.rollout.branch_of) and of.rollout in owners
            ]
            with record.timed("update"):
                grads, sums = loss.gradients(model.decoder, chosen)
                record.updates.append(optimizer.update(model, grads, sums))
                del grads  # or the next mini-batch's gradients would need memory beside these
    return record
