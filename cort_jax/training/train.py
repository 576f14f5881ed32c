"""`cort_jax.train`: a whole run, from its config to its last words."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import optax

from cort_jax.config import Config, load_config
from cort_jax.config_files import ConfigSource
from cort_jax.engine.startup import claim_gpu_memory
from cort_jax.errors import TrainingError, UserError
from cort_jax.reports.verdict import failure
from cort_jax.runs import hosts
from cort_jax.runs.before_after import before_and_after
from cort_jax.runs.folder import RunFolder, changed_settings
from cort_jax.runs.logs import Logs, first_and_last_records
from cort_jax.runs.progress import Progress
from cort_jax.training.default_folder import with_folder
from cort_jax.training.from_python import FromPython
from cort_jax.training.holdout import Split
from cort_jax.training.loop import Loop
from cort_jax.training.memory import explaining_memory_errors
from cort_jax.training.resuming import resumed
from cort_jax.training.setup import Setup

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def train(
    config: ConfigSource | Config,
    *,
    overrides: Sequence[str] = (),
    rows: Iterable[Mapping[str, Any]] | None = None,
    reward_functions: Sequence[Callable[..., Any]] | None = None,
    eval_rows: Iterable[Mapping[str, Any]] | None = None,
    credit: Callable[..., Any] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    callbacks: Sequence[Callable[..., Any]] = (),
    tools: Sequence[Callable[..., Any]] | None = None,
    environment_factory: Callable[[], Any] | Mapping[str, Callable[[], Any]] | None = None,
    agent: Callable[..., Any] | None = None,
) -> Path:
    """Trains, or resumes the run in `run.dir`, and returns that folder.

    A run stores no code. To resume one, pass the same rows, functions and optimiser again.

    Args:
        config: The path of a YAML config, or the same as a dict.
        overrides: Config settings, such as `["optim.lr=1e-5"]`.
        rows: Training rows as dicts, in place of `data.train`.
        reward_functions: Functions with TRL's or verl's signature. They imply `reward.kind: function`.
        eval_rows: Held-out rows as dicts, in place of `data.eval`.
        credit: `credit(rollouts, model)`, in place of `credit.kind`. It returns advantages as
            `Model.gradients` takes them.
        optimizer: Any Optax transformation that needs no loss value, in place of `optim.kind` and its
            learning rate. It sees a dict like `Model.params`, after `optim.max_grad_norm` has clipped the
            gradient. Its state is saved and resumed.
        callbacks: Each is called as `callback(metrics, model)` after every step. `metrics` has `step`, that
            step's logged values and, after an evaluation, its means under `eval/`. Returning `True` saves
            and ends the run.
        tools: Functions that the model may call, plain or `async`, with type hints and a docstring.
        environment_factory: Makes an `Environment`, of which each roll-out gets its own. Any other class is
            read as TRL reads it: its public methods are tools, and `get_reward()` is added to the reward. A
            dict of factories is chosen from by the rows' `environment`.
        agent: `agent(row, base_url, api_key)`, plain or `async`. It calls the policy with any OpenAI client,
            and returns the roll-out's reward, or None.
    """
    config = config if isinstance(config, Config) else load_config(config, overrides)
    functions = reward_functions or (), credit, optimizer, callbacks, tools or (), environment_factory
    given = FromPython(rows, eval_rows, *functions, agent)
    config = with_folder(config, given)
    claim_gpu_memory()
    hosts.connect(config.parallel)
    with Progress() as progress, _explaining_file_errors(config), ExitStack() as stack:
        folder = RunFolder(config.run.dir)
        stack.callback(folder.storage.release)
        stack.enter_context(explaining_memory_errors(config))
        config = resumed(config, given, folder, progress.say)
        setup = Setup(config, given, lambda: folder.started, progress, Split.stored_in(folder))
        stack.callback(setup.objective.close)
        model, optimizer = setup.load(folder)
        if hosts.gather(lambda: _is_finished(setup, folder, model.step))[0]:
            progress.say(_describe_finished(setup.config, folder, model.step))
            return folder.home
        _announce_restart(setup.config, folder, model.step, progress)
        hosts.gather(folder.storage.take_over)
        if not model.step:
            setup.split.store(folder)
        logs = Logs(folder.path, model.step, setup.config, folder.started.isoformat())
        stack.callback(logs.close)
        loop = Loop(setup, model, optimizer, folder, logs)
        loop.run()

        if 0 < (evaluated := max(folder.logged_steps("eval"), default=0)) < model.step:
            progress.say(f"The last evaluation, which the figures below are from, was at step {evaluated}.")
        for line in before_and_after(*first_and_last_records(folder.path)):
            progress.say(line)
        progress.usage(setup.rewards.chats)
        for line in _last_words(folder, model.step, failure(logs.evaluations()), loop.saver.best_step()):
            progress.say(line)
        return folder.home


def _last_words(folder: RunFolder, step: int, failed: str | None, best: int | None) -> Iterator[str]:
    if failed:
        yield failed
    if best not in (None, step):
        among = ", of those whose answers held," if failed else ""
        yield f"The checkpoint with the best held-out reward{among} is that of step {best}."
    elif failed and best is None:
        yield "No checkpoint is known to have kept the answers. Set eval.every to find one that does."
    advice = "" if failed else " `cort export` makes it a model folder."
    yield f"The run is in {folder.home}, saved at step {step}.{advice}"


def _is_finished(setup: Setup, folder: RunFolder, done: int) -> bool:
    """A run that was stopped in its last evaluation still has that to do."""
    if done != setup.config.run.steps:
        return done > setup.config.run.steps
    had_held_out_rows = folder.had_held_out_rows() or setup.split.held_back
    return not (setup.evaluators and had_held_out_rows) or done in folder.logged_steps("eval")


def _describe_finished(config: Config, folder: RunFolder, done: int) -> str:
    text = f"The run in {folder.home} has already reached step {done}, and is left as it is."
    if changes := changed_settings(folder.config(), config):
        text += f" These changes had no effect: {'; '.join(changes.values())}."
    return f"{text} To train more, raise run.steps or set another run.dir."


def _announce_restart(config: Config, folder: RunFolder, done: int, progress: Progress) -> None:
    progress.say(f"The run's folder is {folder.home}.")
    if done:
        changes = changed_settings(folder.config(), config)
        progress.say("; ".join([f"Resuming after step {done}", *changes.values()]) + ".")
    elif steps := folder.logged_steps():
        progress.say(f"An earlier start ended at step {steps[-1]} with no checkpoint. Its logs are replaced.")


@contextmanager
def _explaining_file_errors(config: Config) -> Iterator[None]:
    advice = (
        f"Any checkpoints in {config.run.dir} are untouched. "
        "If the disk is full, free some space and run the same command again."
    )
    try:
        yield
    except OSError as error:
        raise TrainingError(f"A file cannot be written or read ({error}). {advice}") from error
    except UserError as error:
        if getattr(error.__context__, "errno", None) not in _NO_ROOM:
            raise
        raise TrainingError(f"{error} {advice}") from error  # a full disk is no mistake in the input
