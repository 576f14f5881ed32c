"""One step of learning from responses that the rows give: DPO, or supervised training."""

from collections.abc import Sequence

from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.algorithms.step_record import StepRecord
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.rollouts.rollout import Example


def offline_step(
    model: Model, batch: Sequence[Example], reference: Sequence[Sequence[float]], optimizer: Optimizer
) -> StepRecord:
    """For DPO, `reference` has each pair's two log-probabilities under the starting model, chosen first."""
    config, record = model.config, StepRecord()
    if config.objective == "dpo":
        inputs = {
            (place, member): LossInputs(1 - 2 * member, target.loss_mask / len(batch), ref_logp=logp)
            for place, pair in enumerate(reference)
            for member, (target, logp) in enumerate(zip(batch[place].targets, pair, strict=True))
        }
    else:
        tokens = sum(len(example.targets[0]) for example in batch)
        inputs = {(place, 0): LossInputs(1, 1 / tokens) for place in range(len(batch))}
    groups = [each.token_group for each in batch]
    settings = LossSettings(kind=config.objective, beta=config.loss.beta)
    with record.timed("update"):
        grads, sums = model.policy.passes.gradients(model.decoder, groups, inputs, settings)
        record.updates.append(optimizer.update(model, grads, sums))
    return record
