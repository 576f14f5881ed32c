"""What C2's training stages learn from, and with which settings. Each is an ordinary run of the one loop."""

import math
import random
from collections.abc import Sequence
from typing import Any

from cort_jax.config import Config
from cort_jax.errors import UserError
from cort_jax.judges.pairwise import PairPrompts
from cort_jax.judges.verdicts import RUBRIC_LABELS
from cort_jax.recipes.c2.config import C2Config
from cort_jax.recipes.c2.pairs import comparison
from cort_jax.recipes.stages import Record
from cort_jax.runs.stored_settings import without_first_defaults
from cort_jax.section import parse_section

# The cold start, the batch sizes, the reply's length and the verifier's epochs are ours, not the paper's.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "cold_start": {"optim": {"lr": 1e-5}, "rollout": {"prompts": 16}, "run": {"epochs": 1}},
    "generator": {"optim": {"lr": 5e-7}, "rollout": {"prompts": 64}, "run": {"epochs": 3}},
    "verifier": {
        "reward": {"kind": "verifier"},
        "credit": {"kind": "uniform"},
        "loss": {"kl_coef": 0.01},
        "optim": {"lr": 5e-7},
        "rollout": {"prompts": 64, "group_size": 8, "max_new_tokens": 2048},
        "run": {"epochs": 1},
    },
}
_PIPELINES_OWN = ("objective", "model", "data", "prompt", "reward.kind", "run.dir", "run.seed")


def training_config(config: C2Config, stage: str) -> Config:
    """A stage's settings, but for its model, data and folder."""
    own = getattr(config, stage).train
    for key in _PIPELINES_OWN:
        section, _, name = key.partition(".")
        if section in own and (not name or (isinstance(own[section], dict) and name in own[section])):
            raise UserError(f"{stage}.train.{key} is set by the pipeline. Leave it out.")
    objective = {
        "cold_start": "sft",
        "generator": "dpo" if config.ablation.misleading_rubrics else "sft",
        "verifier": "rl",
    }
    settings: dict[str, Any] = {
        **_DEFAULTS[stage],
        "objective": objective[stage],
        # The length is checked with the pairs.
        "prompt": {"chat_template_args": config.chat_template_args, "max_tokens": 1 << 20},
        "engine": config.engine.model_dump(),
        "run": {**_DEFAULTS[stage]["run"], "seed": config.seed, "keep": 1, "keep_best": False},
    }
    if isinstance(own.get("run"), dict) and "steps" in own["run"]:
        del settings["run"]["epochs"]
    for section, values in own.items():
        settings[section] = {**settings.get(section, {}), **values} if isinstance(values, dict) else values
    return parse_section(Config, settings, where="the config", prefix=f"{stage}.train")


def what_is_learned(settings: Config) -> Any:
    """The settings on which the trained weights depend. A key that a later release adds changes nothing."""
    idle: Any = {
        "engine": True,
        "parallel": True,
        "run": {"save_every", "keep", "keep_best", "logged_groups", "tensorboard", "wandb"},
    }
    return without_first_defaults(settings, idle)


def generator_rows(
    records: Sequence[Record], prompts: PairPrompts, config: C2Config
) -> tuple[list[Record], list[Record]]:
    """Helpful over misleading: the rows to train on, and those held out."""
    rows = [
        {
            "prompt": prompts.messages("generator", comparison(r)),
            "chosen": r["helpful"],
            "rejected": r["misleading"],
        }
        for r in _paired(records)
    ]
    random.Random(config.seed).shuffle(rows)
    held_out = math.floor(round(config.generator.held_out * len(rows), 6))
    return rows[held_out:], rows[:held_out]


def plain_rows(records: Sequence[Record], prompts: PairPrompts) -> list[Record]:
    return [{"prompt": prompts.messages("plain", comparison(r)), "answer": r["answer"]} for r in records]


def rubric_rows(records: Sequence[Record], prompts: PairPrompts, *, misleading: bool) -> list[Record]:
    return [
        {
            "prompt": prompts.messages("critical", comparison(r).under(r[label])),
            "answer": r["answer"],
            "rubric_label": label,
        }
        for r in _paired(records)
        for label in RUBRIC_LABELS[: 1 + misleading]
    ]


def _paired(records: Sequence[Record]) -> list[Record]:
    if paired := [record for record in records if record["helpful"] and record["misleading"]]:
        return paired
    raise UserError(
        "Synthesis found no pair with both a helpful and a misleading rubric: no rubric moves this judge "
        "both ways, as when it always picks one side. Raise cold_start.pairs, or use a stronger model. "
        "If synthesis.jsonl lists few rubrics, they were cut off: raise synthesis.max_new_tokens."
    )
