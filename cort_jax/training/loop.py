"""A whole run: check the input, start or resume, then step, evaluate and save."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jax

from cort_jax.data.sources import load_rows, parse_rows
from cort_jax.errors import UserError
from cort_jax.models.hub import load_decoder, open_model
from cort_jax.rewards.build import build_reward
from cort_jax.rewards.supervised import SupervisedReward
from cort_jax.training.config import Config, ConfigSource, load_config
from cort_jax.training.evaluation import Evaluator
from cort_jax.training.logs import Logs
from cort_jax.training.policy import Policy
from cort_jax.training.progress import Progress
from cort_jax.training.run_folder import RunFolder
from cort_jax.training.trainer import Trainer


def train(
    config: ConfigSource,
    *,
    rows: Iterable[Mapping[str, Any]] | None = None,
    reward_functions: Sequence[Callable[..., Any]] | None = None,
) -> Path:
    """Trains, or resumes the run in `run.dir`, and returns that folder.

    Args:
        config: The path of a YAML config, or the same as a dict.
        rows: Training rows as dicts, in place of `data.train`.
        reward_functions: Functions with TRL's signature. They imply `reward.kind: function`.
    """
    return run(load_config(config), rows, reward_functions)


def run(
    config: Config,
    records: Iterable[Mapping[str, Any]] | None = None,
    functions: Sequence[Callable[..., Any]] | None = None,
) -> Path:
    """`train`, for a config that is already read."""
    folder = RunFolder(config.run.dir)
    with Progress() as progress:
        trainer, evaluator, done = prepare(config, records, functions, folder, progress)
        with closing(Logs(folder.path, done, config.run.tensorboard)) as logs:
            last = _take_steps(trainer, evaluator, done, folder, logs, progress)
            progress.before_and_after(logs.evaluated_rows(0), logs.evaluated_rows(last))
        progress.say(
            f"The run is in {folder.path}, saved at step {last}. `cort export` makes it a model folder."
        )
    return folder.path


def prepare(
    config: Config,
    records: Iterable[Mapping[str, Any]] | None,
    functions: Sequence[Callable[..., Any]] | None,
    folder: RunFolder,
    progress: Progress,
) -> tuple[Trainer, Evaluator | None, int]:
    """Checks all input, and only then loads weights. Also returns the number of steps already taken."""
    data = config.data
    progress.doing("reading the data")
    if records is not None:
        rows = parse_rows(records, columns=data.columns)
    elif data.train is not None:
        rows = load_rows(data.train, columns=data.columns)
    else:
        raise UserError("There is nothing to train on. Set data.train to a file, hf:NAME or builtin:NAME.")
    held_out = load_rows(data.eval, columns=data.columns) if data.eval else None
    reward = build_reward(config.reward, functions, config.prompt)
    if functions:
        config = config.with_reward(kind="function")
    for row in rows:
        reward.check_row(row)
    if isinstance(reward, SupervisedReward):
        reward.check_trainable(rows)

    progress.doing("downloading or reading the tokenizer")
    policy = Policy(open_model(config.model.name), config, folder.started)
    examples, skipped = policy.examples(
        rows, config.rollout.max_new_tokens, contrast=config.credit.kind == "cort"
    )
    evaluator = Evaluator(config, policy, held_out, reward) if held_out else None
    done, changes = folder.open(config, policy.files, examples)
    devices = policy.devices
    progress.say(
        f"Training {config.model.name} on {len(examples):,} rows, with {devices.count} x "
        f"{devices.devices[0].device_kind} in {config.engine.compute_type.name}."
    )
    progress.skipped(skipped, config.prompt.max_tokens, "training rows")
    progress.skipped(evaluator.skipped if evaluator else 0, config.prompt.max_tokens, "held-out rows")
    progress.say(f"The first prompt:\n{examples[0].prompt.text}")

    progress.doing("downloading or reading the weights")
    reference = None
    if config.loss.kl_coef:
        reference = load_decoder(policy.files, lambda x: devices.share(x.astype(config.engine.compute_type)))
    if done:
        progress.say("; ".join([f"Resuming after step {done}", *changes]) + ".")
        state = folder.checkpoints.restore(done, policy.files.spec, devices)
    else:
        state = policy.passes.new_state(load_decoder(policy.files, devices.share))
    return Trainer(config, policy, examples, reward, jax.block_until_ready(state), reference), evaluator, done


def _take_steps(
    trainer: Trainer,
    evaluator: Evaluator | None,
    done: int,
    folder: RunFolder,
    logs: Logs,
    progress: Progress,
) -> int:
    settings = trainer.config.run

    def evaluate(step: int) -> None:
        if evaluator is not None:
            result = evaluator(trainer.state.decoder, progress.doing)
            logs.evaluation(step, result)
            progress.evaluation(step, result)

    if not done:
        evaluate(0)
    for step in range(done + 1, settings.steps + 1):
        progress.doing(f"step {step}", announce=False)
        compiles, seconds = progress.compiles, progress.compile_seconds
        metrics, groups = trainer.step(step - 1)
        metrics |= {
            "compiles": progress.compiles - compiles,
            "compile_seconds": progress.compile_seconds - seconds,
        }
        logs.step(step, metrics, groups[: settings.logged_groups])
        progress.step(step, settings.steps, metrics)
        # The checkpoint comes last: a step that has one is complete in every log.
        if step == settings.steps or step % (trainer.config.eval.every or settings.steps) == 0:
            evaluate(step)
        if step == settings.steps or step % settings.save_every == 0:
            progress.doing("saving")
            folder.checkpoints.save(step, trainer.state, settings.keep)
    return max(done, settings.steps)
