import pytest

from cort_jax import UserError
from cort_jax.config import load_config


@pytest.mark.parametrize(
    "settings",
    [
        "rollout.prompts=1e9",
        "rollout.prompts=4096 rollout.group_size=4096",
        "rollout.votes=4096 rollout.prompts=4096 reward.kind=majority",
        "engine.micro_batch_tokens=1e12",
        "loss.sampling_rounds=1e9",
        "optim.epochs=1e9",
        "optim.warmup_steps=1e12",
        "credit.ramp_steps=1e12",
        "credit.blend_steps=1e12",
        "reward.judge.timeout=1e30 reward.judge.model=judge",
    ],
)
def test_a_size_that_no_machine_could_serve_is_refused_by_name(settings):
    with pytest.raises(UserError, match=settings.partition("=")[0]):
        load_config({}, settings.split())


def test_splice_refuses_a_group_with_millions_of_pairs(runs):
    with pytest.raises(UserError, match=r"16,773,120 pairs.*rollout\.group_size"):
        runs.train("credit.kind=splice", "rollout.group_size=4096")
