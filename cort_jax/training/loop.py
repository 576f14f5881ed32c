"""The training loop: take a step, log it, and evaluate, call back and save when those are due."""

import functools
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.algorithms.step_record import StepRecord
from cort_jax.data.writers import to_json
from cort_jax.engine.weight_checks import Diverged, RunDiverged
from cort_jax.exiting import abandoning_workers
from cort_jax.reports.symptoms import SymptomWatch
from cort_jax.runs import hosts
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.logs import Logs
from cort_jax.runs.saving import Saver
from cort_jax.stopping import Stopped, Stopping
from cort_jax.time_limit import TimeLimit
from cort_jax.training.held_out import HeldOutSets
from cort_jax.training.metrics import update_metrics
from cort_jax.training.setup import Setup
from cort_jax.user_code import function_name, reporting_errors


def take_step(setup: Setup, model: Model, optimizer: Optimizer) -> tuple[dict[str, float], StepRecord]:
    """The step's metrics, and its record. The caller advances `model.step`, once the step is logged."""
    started = time.perf_counter()
    record = setup.objective.step(model, optimizer)
    seconds = time.perf_counter() - started
    metrics = {**update_metrics(record.updates), **record.metrics, **optimizer.metrics(model.step)}
    return metrics | {"seconds": seconds, "tokens_per_second": metrics["tokens"] / seconds}, record


class Loop:
    def __init__(
        self, setup: Setup, model: Model, optimizer: Optimizer, folder: RunFolder, logs: Logs
    ) -> None:
        self._setup, self._config, self._model, self._optimizer = setup, setup.config, model, optimizer
        self._folder, self._logs, self._progress = folder, logs, setup.progress
        self.saver = Saver(
            setup.config, model, optimizer, folder, logs, setup.progress, setup.objective.batches
        )
        self._stopping = Stopping(self.saver.save_early, before_exit=setup.progress.close)
        self._held_out = HeldOutSets(setup, model, logs, folder.path)
        self._symptoms = SymptomWatch(logs.history(), logs.evaluations(), setup.config.run.steps)
        self._callback_limit = TimeLimit(setup.config.run.callback_seconds, "run.callback_seconds")
        self._tell_rewards(logs.history())

    def run(self) -> None:
        """If a signal or an error ends it, the last whole step is saved first."""
        try:
            with abandoning_workers(), self._stopping:
                self._take_steps()
        except Diverged as error:
            raise RunDiverged(self.saver.explain(error)) from None
        finally:
            self._folder.checkpoints.finish()  # the folder's lock is held until no write is left

    def _take_steps(self) -> None:
        model, settings = self._model, self._config.run
        self._evaluate_if_due()
        last = model.step >= settings.steps
        while not last:
            metrics = self._step()
            means = self._evaluate_if_due()
            last = self._call_back(metrics | means) or model.step == settings.steps
            if due := last or model.step % settings.save_every == 0 or (means and self.saver.is_new_best()):
                self.saver.check_weights(last=last)
            with self._uninterrupted():
                if due:
                    self.saver.save(settings.keep)
                self.saver.finish(wait=last)
        with self._uninterrupted():
            hosts.gather(self._folder.storage.publish)

    def _step(self) -> dict[str, float]:
        progress, step = self._progress, self._model.step + 1
        progress.doing(f"step {step}", announce=False)
        compiles, seconds = progress.compiles, progress.compile_seconds
        metrics, record = take_step(self._setup, self._model, self._optimizer)
        sampled = record.sampled
        metrics["compiles"] = progress.compiles - compiles
        metrics["compile_seconds"] = progress.compile_seconds - seconds
        count = self._config.run.logged_groups
        notable = [each for each in sampled[count:] if each.scores.notable]
        logged = sampled[:count] + notable if count else []
        advantages = [record.advantages.get(each) for each in logged]
        with self._uninterrupted():
            hosts.gather(lambda: self._folder.record_settings(step))
            hosts.gather(lambda: self._logs.step(step, metrics, logged, advantages))
            self._model.step = step
            progress.step(step, self._config.run.steps, metrics)
        if metrics["skipped_updates"]:
            progress.warn([f"Step {step} skipped an update, because its gradient was not finite."])
        line = to_json({"step": step, **metrics})
        self._tell_rewards([line])
        progress.warn(self._symptoms.after_step(line))
        return {"step": step, **metrics}

    def _evaluate_if_due(self) -> dict[str, float]:
        """The means, each under `eval/`; none if no evaluation was due."""
        step, last, evaluators = self._model.step, self._config.run.steps, self._setup.evaluators
        due = step == last or step % (self._config.eval.every or last) == 0
        if not (evaluators and due) or any(line["step"] == step for line in self._logs.evaluations()):
            return {}
        self.saver.check_weights(last=step == last)
        start = self._held_out.new_start()
        results = self._held_out.evaluate()
        with self._uninterrupted():
            means = hosts.gather(lambda: self._logs.evaluation(step, results, start))[0]
            self._progress.evaluation(step, results)
        self._progress.warn(self._symptoms.after_evaluation(self._logs.evaluations()))
        return {f"eval/{name}": mean for name, mean in means.items()}

    def _call_back(self, metrics: dict[str, float]) -> bool:
        """Calls every callback, and returns whether one of them, on any host, has ended the run."""

        def ending() -> list[str]:
            names = []
            for callback in self._setup.given.callbacks:
                with reporting_errors(f"Callback '{function_name(callback)}' after step {self._model.step}"):
                    call = functools.partial(callback, dict(metrics), self._model)
                    result = self._callback_limit.call(call, f"callback '{function_name(callback)}'")
                # Only a boolean counts: a callback that ends in `file.write` returns a number.
                if result is True or (getattr(result, "dtype", None) == np.bool_ and result.all()):
                    names.append(function_name(callback))
            return names

        names = [name for own in hosts.gather(ending) for name in own] if self._setup.given.callbacks else []
        if names:
            self._progress.say(f"Callback '{names[0]}' ends the run after step {self._model.step}.")
        return bool(names)

    @contextmanager
    def _uninterrupted(self) -> Iterator[None]:
        """A signal takes effect after the block, on all hosts at once."""
        self._stopping.hold()
        yield
        self._stopping.release()
        if number := max(hosts.gather(lambda: self._stopping.signal)):
            raise Stopped(number)

    def _tell_rewards(self, new_lines: Sequence[dict[str, Any]]) -> None:
        """Keeps up the `trainer_state` that reward functions get, as they do from TRL."""
        state, config, step = self._setup.rewards.state, self._config, self._model.step
        objective = self._setup.objective
        epochs_a_step = config.rollout.prompts / len(objective.examples)
        state.global_step = step
        state.epoch = objective.order.rows_before(step) / len(objective.examples)
        state.max_steps = config.run.steps
        state.num_train_epochs = math.ceil(config.run.steps * epochs_a_step)
        state.eval_steps, state.save_steps = config.eval.every or config.run.steps, config.run.save_every
        state.is_world_process_zero = hosts.is_first()
        state.log_history += new_lines
