"""Takes a run's steps, and logs, evaluates and saves between them."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from cort_jax.data.writers import to_json
from cort_jax.errors import TrainingError, UserError
from cort_jax.judges.chat import ModelFailure
from cort_jax.training import hosts
from cort_jax.training.logs import Logs
from cort_jax.training.methods import Setup
from cort_jax.training.progress import Progress
from cort_jax.training.run_folder import RunFolder
from cort_jax.training.stopping import Stopped, Stopping
from cort_jax.training.trainer import Trainer


class Stepper:
    def __init__(
        self, trainer: Trainer, setup: Setup, done: int, folder: RunFolder, logs: Logs, progress: Progress
    ) -> None:
        self._trainer, self._folder, self._logs, self._progress = trainer, folder, logs, progress
        self._setup, self._settings, self._saving = setup, trainer.config.run, False
        self.done = self._saved = done
        self._tell_rewards(logs.history())

    def run(self) -> None:
        try:
            with Stopping(lambda: not (self._trainer.mid_step or self._saving)) as stopping:
                self._run_or_save(stopping)
        except Stopped as stop:
            raise stop.as_usual() from None
        except OSError as error:
            raise TrainingError(
                f"A file cannot be written or read ({error}). The checkpoints in {self._folder.home} "
                "are untouched. If the disk is full, free some space and run the same command again."
            ) from error
        finally:
            self._folder.checkpoints.finish()  # the folder's lock is held until no write is left

    def best(self) -> int | None:
        """Of the steps that have a checkpoint, the one with the highest held-out reward."""
        rewards = self._logs.held_out_rewards()
        steps = rewards.keys() & {*self._folder.checkpoints.steps(), self._saved} - {0}
        return max(steps, key=lambda step: (rewards[step], step), default=None)

    def _run_or_save(self, stopping: Stopping) -> None:
        try:
            self._evaluate_if_due()
            while self.done < self._settings.steps:
                stopping.check()
                self._step()
                stopping.check()
                self._evaluate_if_due()
                if self.done == self._settings.steps or self.done % self._settings.save_every == 0:
                    self._save()
                self._finish(wait=False)
        except (Exception, Stopped) as error:
            # A save needs every host, and only these errors are raised on all of them.
            together = jax.process_count() == 1 or isinstance(error, ModelFailure | UserError | Stopped)
            if self._saving or not together:
                raise
            if self.done > self._saved and not self._trainer.mid_step:
                self._save()
            self._finish()
            if self._saved:
                self._progress.say(f"Saved step {self._saved}. The same command resumes from it.")
            raise
        self._finish()
        hosts.gather(self._folder.storage.publish)
        stopping.check()

    def _step(self) -> None:
        progress, step = self._progress, self.done + 1
        progress.doing(f"step {step}", announce=False)
        compiles, seconds = progress.compiles, progress.compile_seconds
        metrics, groups = self._trainer.step(step - 1)
        metrics |= {
            "compiles": progress.compiles - compiles,
            "compile_seconds": progress.compile_seconds - seconds,
        }
        count = self._settings.logged_groups
        overturned = [group for group in groups[count:] if any(group.scores.metrics.get("label_differs", ()))]
        hosts.gather(lambda: self._logs.step(step, metrics, groups[:count] + overturned if count else []))
        self.done, self._trainer.mid_step = step, False
        self._tell_rewards([to_json({"step": step, **metrics})])
        progress.step(step, self._settings.steps, metrics)

    def _tell_rewards(self, new_lines: Sequence[dict[str, Any]]) -> None:
        state, config = self._setup.rewards.state, self._trainer.config
        epochs_a_step = config.rollout.prompts / len(self._setup.method.examples)
        state.global_step, state.epoch = self.done, self.done * epochs_a_step
        state.max_steps, state.num_train_epochs = (
            config.run.steps,
            math.ceil(config.run.steps * epochs_a_step),
        )
        state.eval_steps, state.save_steps = config.eval.every or config.run.steps, config.run.save_every
        state.is_world_process_zero = hosts.is_first()
        state.log_history += new_lines

    def _evaluate_if_due(self) -> None:
        trainer, step, last = self._trainer, self.done, self._settings.steps
        due = step == last or step % (trainer.config.eval.every or last) == 0
        if (evaluators := self._setup.evaluators) and due and step not in self._logs.held_out_rewards():
            results = {
                name: each(trainer.state.decoder, self._progress.doing) for name, each in evaluators.items()
            }
            hosts.gather(lambda: self._logs.evaluation(step, results))
            self._progress.evaluation(step, results)

    def _save(self) -> None:
        """The logs are published first, so a step that has a checkpoint is in them."""
        self._progress.doing("saving")
        self._finish()
        self._saving = True
        hosts.gather(self._folder.storage.publish)
        self._saved = self.done
        best = hosts.gather(self.best)[0] if self._settings.keep_best else None
        self._folder.checkpoints.save(
            self.done, self._trainer.state, self._settings.keep, [best] if best else []
        )
        self._saving = False

    def _finish(self, *, wait: bool = True) -> None:
        self._saving = True  # it stays so after a failed save, which is not tried again
        hosts.gather(lambda: self._folder.checkpoints.finish(wait=wait))
        self._saving = False
