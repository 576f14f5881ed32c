"""Opens a model or a run for use: evaluating and explaining it."""

import os
from collections.abc import Sequence

from cort_jax.data.writers import FilePath
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import open_model
from cort_jax.training.config import load_config
from cort_jax.training.policy import Policy
from cort_jax.training.restore import saved_weights, starting_weights
from cort_jax.training.run_folder import RunFolder


class SavedModel:
    """A Hub name or a model folder with the default config, or a run with its own."""

    def __init__(self, source: FilePath, overrides: Sequence[str] = (), step: int | None = None) -> None:
        self._folder = RunFolder(os.fspath(source))
        self._is_run, self.step = self._folder.is_run(), 0
        self.python_rewards = self._folder.python_rewards() if self._is_run else 0
        if self._is_run:
            self.step = self._folder.saved_step(step)
            # These were chosen for the run's own machine, held-out rows and votes.
            reset = [
                *("parallel.devices=null", "parallel.processes=1", "parallel.process=0"),
                "engine.attention=auto",
                "eval.limit=null",
                "data.eval=null",
                "rollout.votes=null",
            ]
            if self._folder.config().prompt.has_template_file:
                reset.append("prompt.chat_template=model")
            self.config = self._folder.config([*reset, *overrides])
        elif step is not None:
            raise UserError(f"{source} is not a run, so it has no step {step}. Leave the step out.")
        else:
            self.config = load_config({"model": {"name": os.fspath(source)}}, overrides)
        self.policy = Policy(
            open_model(os.fspath(self._folder.base if self._is_run else source)),
            self.config,
            self._folder.started,
        )

    def load(self) -> Decoder:
        if self._is_run:
            return saved_weights(self.config, self.policy, self._folder, self.step)
        return self.load_start()

    def load_start(self) -> Decoder:
        return starting_weights(self.config, self.policy, self._folder if self._is_run else None)
