"""When a run saves a checkpoint, and which ones it keeps."""

from dataclasses import dataclass

import jax

from cort_jax.algorithms.batches import Batches
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.config import Config
from cort_jax.engine.weight_checks import Diverged, check_weights
from cort_jax.errors import TrainingError, UserError
from cort_jax.models.weights import trained
from cort_jax.reports.verdict import best_step, stretches
from cort_jax.runs import hosts
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.logs import Logs
from cort_jax.runs.optimizer_state import optimizer_parts
from cort_jax.runs.progress import Progress
from cort_jax.stopping import Stopped


@dataclass
class Saver:
    config: Config
    model: Model
    optimizer: Optimizer
    folder: RunFolder
    logs: Logs
    progress: Progress
    batches: Batches | None

    def __post_init__(self) -> None:
        self._saved_step, self._saved_updates = self.model.step, self.optimizer.updates
        self._checked, self._saving = self.model.weights_id, False

    def check_weights(self, *, last: bool = False) -> None:
        """Raises `Diverged` if the weights must not be evaluated or saved. `last` marks the last step."""
        if self.optimizer.skipped_in_a_row and last:
            raise Diverged("The gradient of the last update was not finite.")
        if self._checked is not self.model.weights_id:
            check_weights(self.model.policy.passes, self.model.decoder)
            self._checked = self.model.weights_id

    def save(self, keep: int) -> None:
        """Starts a save in the background. The logs are published first, so they hold every saved step."""
        step, optimizer = self.model.step, self.optimizer
        if optimizer.skipped_in_a_row:
            self.progress.say(f"Step {step} is not saved, because its gradient was not finite.")
            return
        self.progress.doing("saving")
        self.finish()
        self._saving = True
        hosts.gather(self.folder.storage.publish)
        self._saved_step, self._saved_updates = step, optimizer.updates
        spared = hosts.gather(self._best_steps)[0] if self.config.run.keep_best else []
        parts = {"weights": trained(self.model.decoder), **optimizer_parts(optimizer, self.model.decoder)}
        if sampled := self.batches and self.batches.to_save(step):
            parts["sampled"] = sampled
        self.folder.checkpoints.save(step, parts, optimizer.updates, keep, spared)
        self._saving = False

    def finish(self, *, wait: bool = True) -> None:
        """Raises if the save in the background has failed."""
        self._saving = True  # it stays so after a failed save, which is not tried again
        hosts.gather(lambda: self.folder.finish_save(wait=wait))
        self._saving = False

    def save_early(self, cause: BaseException) -> None:
        """Saves the last whole step of a run that a signal or an error has ended."""
        self.progress.ignores_lost_output = True  # Ctrl-C also ends the `tee` that reads it
        # A save needs every host, and only these errors are raised on all of them.
        together = jax.process_count() == 1 or isinstance(cause, TrainingError | UserError | Stopped)
        if self._saving or not together:
            return
        step, diverged = self.model.step, isinstance(cause, Diverged)
        if step > self._saved_step and self.optimizer.last_step <= step and not diverged:
            # There is no time to check these weights, so the checkpoint before them stays.
            self.save(max(self.config.run.keep, 2))
        self.finish()
        if self._saved_step and not diverged:
            hosts.gather(self.folder.storage.publish)
            self.progress.say(f"Saved step {self._saved_step}. The same command resumes from it.")

    def best_step(self) -> int | None:
        """Of the steps that have a checkpoint, the best by `verdict.best_step`."""
        return best_step(self.logs.evaluations(), self._saved_steps())

    def is_new_best(self) -> bool:
        """Whether `run.keep_best` wants the step that has just been evaluated. All hosts must ask."""

        def beats_the_saved() -> bool:
            lines, step = self.logs.evaluations(), self.model.step
            rewards = {line["step"]: line.get("reward") for line in lines}
            earlier = self.best_step()
            is_best = best_step(lines, {*self._saved_steps(), step}) == step
            return is_best and (earlier is None or rewards[earlier] != rewards[step])

        return self.config.run.keep_best and hosts.gather(beats_the_saved)[0]

    def _best_steps(self) -> list[int]:
        """The best under each reward that the run has had, since their scores cannot be compared."""
        saved = self._saved_steps()
        found = (best_step(lines, saved) for lines in stretches(self.logs.evaluations()))
        return [step for step in found if step]

    def _saved_steps(self) -> set[int]:
        return {*self.folder.checkpoints.steps(), self._saved_step}

    def explain(self, error: Diverged) -> str:
        """What went wrong, what to change, and where the run will resume."""
        config, optimizer, saved = self.config, self.optimizer, self._saved_step
        if not optimizer.updates:
            return (
                f"{error} No update has changed the weights, so look for the cause in {config.model.name}, "
                "or in extreme settings such as rollout.temperature. engine.dtype=float32 may help."
            )
        home = self.folder.home
        if not saved:
            outlook = "Nothing was saved, so the run starts from the beginning."
        elif self._saved_updates < optimizer.updates:
            outlook = (
                f"These weights were not saved, so with run.dir={home} the run resumes from step {saved}."
            )
        else:
            outlook = f"checkpoints/{saved} has these weights. Delete it to resume run.dir={home} earlier."
        rate = f"optim.lr from {config.optim.lr:g}" if optimizer.kind else "the learning rate of `optimizer`"
        return (
            f"Step {max(self.model.step, optimizer.last_step)}: training has diverged. {error} "
            f"Lower {rate} or set engine.dtype=float32, and run again. {outlook}"
        )
