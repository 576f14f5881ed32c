"""A whole run: check the input, start or resume, then step, evaluate and save."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jax

from cort_jax.config_files import ConfigSource
from cort_jax.data.sources import load_rows, parse_rows
from cort_jax.errors import UserError
from cort_jax.judges.chat import ModelFailure
from cort_jax.models.hub import load_decoder, open_model
from cort_jax.training.config import Config, load_config
from cort_jax.training.logs import Logs
from cort_jax.training.offline import Offline
from cort_jax.training.policy import Policy
from cort_jax.training.progress import Progress
from cort_jax.training.reinforcement import Reinforcement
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
    with Progress() as progress:
        return run_with(progress, config, records, functions)


def run_with(
    progress: Progress,
    config: Config,
    records: Iterable[Mapping[str, Any]] | None = None,
    functions: Sequence[Callable[..., Any]] | None = None,
) -> Path:
    """`run`, on a display that is already open."""
    folder = RunFolder(config.run.dir)
    trainer, method, done = prepare(config, records, functions, folder, progress)
    with closing(Logs(folder.path, done, config.run.tensorboard)) as logs:
        last = _take_steps(trainer, method, done, folder, logs, progress)
        progress.before_and_after(logs.evaluated_rows(0), logs.evaluated_rows(last))
    progress.usage(method.chats if isinstance(method, Reinforcement) else ())
    progress.say(f"The run is in {folder.path}, saved at step {last}. `cort export` makes it a model folder.")
    return folder.path


def prepare(
    config: Config,
    records: Iterable[Mapping[str, Any]] | None,
    functions: Sequence[Callable[..., Any]] | None,
    folder: RunFolder,
    progress: Progress,
) -> tuple[Trainer, Reinforcement | Offline, int]:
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

    def open_policy() -> Policy:
        progress.doing("downloading or reading the tokenizer")
        return Policy(open_model(config.model.name), config, folder.started)

    method: Reinforcement | Offline
    if config.objective == "rl":
        if functions and "kind" not in config.reward.model_fields_set:
            config = config.with_reward(kind="function")
        method = Reinforcement(config, open_policy, rows, held_out, functions, progress)
    elif functions:
        raise UserError(f"objective={config.objective} calls no reward functions. Leave them out.")
    else:
        method = Offline(config, open_policy, rows, held_out, progress)
    policy, examples, devices = method.policy, method.examples, method.policy.devices
    config = config.with_steps_for(len(examples))
    done, changes = folder.open(config, policy.files, examples)
    progress.say(
        f"Training {config.model.name} on {len(examples):,} rows, with {devices.count} x "
        f"{devices.devices[0].device_kind} in {config.engine.compute_type.name}."
    )
    progress.say(f"The first prompt:\n{examples[0].prompt.text}")

    progress.doing("downloading or reading the weights")
    starting_weights = functools.cache(lambda: load_decoder(policy.files, devices.share))
    if isinstance(method, Offline):
        method.score_reference(config, folder.reference, starting_weights, progress.doing)
    else:
        method.load_reference(config)
    if done:
        starting_weights.cache_clear()
        progress.say("; ".join([f"Resuming after step {done}", *changes]) + ".")
        state = folder.checkpoints.restore(done, policy.files.spec, devices)
    else:
        state = policy.passes.new_state(starting_weights())
    return Trainer(config, policy, method, jax.block_until_ready(state)), method, done


def _take_steps(
    trainer: Trainer,
    method: Reinforcement | Offline,
    done: int,
    folder: RunFolder,
    logs: Logs,
    progress: Progress,
) -> int:
    settings, saved = trainer.config.run, done

    def evaluate_if_due(step: int) -> None:
        due = step == settings.steps or step % (trainer.config.eval.every or settings.steps) == 0
        if method.evaluator is not None and due and not logs.evaluated_rows(step):
            result = method.evaluator(trainer.state.decoder, progress.doing)
            logs.evaluation(step, result)
            progress.evaluation(step, result)

    def save(step: int) -> int:
        progress.doing("saving")
        folder.checkpoints.save(step, trainer.state, settings.keep)
        return step

    try:
        evaluate_if_due(done)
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
            done = step
            # The checkpoint comes last: a step that has one is complete in every log.
            evaluate_if_due(step)
            if step == settings.steps or step % settings.save_every == 0:
                saved = save(step)
    except (ModelFailure, UserError):
        # Rewards come before updates, so the state is still that of the last whole step.
        if done > saved:
            progress.say(f"Saved step {save(done)}. The same command resumes from it.")
        raise
    return done
