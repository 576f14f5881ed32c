"""The models that a run holds on its devices beside the one that it trains."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cort_jax.config import Config
from cort_jax.judges.reward_model import locate, read_card
from cort_jax.models.hub import open_spec
from cort_jax.models.spec import Spec
from cort_jax.runs.folder import RunFolder


class OtherModel(NamedTuple):
    """`quantize_key` is the setting that quantises it, if there is one."""

    role: str
    spec: Spec
    quantize_key: str | None = None
    sharded: bool = False
    writes: bool = False


def other_models(config: Config) -> list[OtherModel]:
    """Reads their configs, and no weights."""
    rewards = [config.for_eval_set(name).reward for name in config.data.eval_sets]
    rewards = [config.reward] * (config.objective == "rl") + rewards
    found: dict[object, OtherModel] = {}  # rewards that name one model share it
    for reward in rewards:
        if (judge := reward.judge) and not judge.url:
            spec = replace(open_spec(judge.model), quantize=judge.quantize)
            key = "reward.judge.quantize" if judge == config.reward.judge else None
            found[judge.model_dump_json()] = OtherModel("judge", spec, key, writes=config.eval.error_kinds)
        if "substance" in reward.kinds and (name := reward.substance_model):
            found["substance", name] = OtherModel("substance model", open_spec(name))
        if "classifier" in reward.kinds and (name := reward.model):
            found[name] = OtherModel("reward model", open_spec(name, classifier=True))
        if "preference" in reward.kinds and reward.model:
            folder = Path(reward.model).expanduser()
            card = read_card(folder)
            for name in filter(None, (card.generator, card.verifier)):
                found[folder, name] = OtherModel("reward model", open_spec(locate(name, folder)), writes=True)
    if config.credit.built_in == "distill" and config.credit.teacher:
        return [*found.values(), _teacher(config, config.credit.teacher)]
    return list(found.values())


def _teacher(config: Config, name: str) -> OtherModel:
    run = RunFolder(name)
    spec = run.config().applied_to(open_spec(str(run.base))) if run.is_run() else open_spec(name)
    spec = replace(spec, quantize=config.credit.teacher_quantize or spec.quantize)
    return OtherModel("teacher", spec, "credit.teacher_quantize", sharded=config.parallel.kind == "fsdp")
