"""The optimiser of a run: its state, its learning rate, and its guard against divergence."""

import math
from collections import Counter
from typing import Any

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from cort_jax import stopping
from cort_jax.algorithms.config import OptimConfig
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer_kinds import KINDS, Hyperparameters
from cort_jax.algorithms.own_optimizer import injected_settings
from cort_jax.algorithms.step_record import Update
from cort_jax.engine.update import State, UpdateRule, initial_state
from cort_jax.engine.weight_checks import Diverged, check_weights
from cort_jax.models.decoder import Decoder
from cort_jax.models.spec import Spec
from cort_jax.models.weights import abstract_decoder

_MOST_SKIPPED_IN_A_ROW = 5


class Optimizer:
    """That of `optim.kind`, or a user's `own` in its place. `steps` is the length of the run.

    Attributes:
        state: Optax's. It is set once the weights are loaded.
        updates: How many were not skipped since the run began.
        last_step: The latest step, from 1, that has begun an update.
    """

    def __init__(
        self, config: OptimConfig, steps: int, own: optax.GradientTransformation | None = None
    ) -> None:
        self._config, self._steps = config, steps
        self._own = None if own is None else Partial(lambda: own)
        self.kind = config.kind if own is None else None
        self.state: Any = None
        self.updates = self.last_step = self.skipped_in_a_row = 0

    def update(self, model: Model, grads: Decoder, sums: Counter[str]) -> Update:
        """Clips the gradient and changes the model's weights. A gradient that is not finite is skipped."""
        passes, rule = model.policy.passes, self.rule(model.step)
        stopping.hold()  # half a step cannot be saved, so a signal now waits for the step to end
        self.last_step = model.step + 1
        (model.decoder, self.state), norm = passes.apply(
            State(model.reusable_decoder(), self.state), rule, grads
        )

        self.updates += math.isfinite(norm)
        self.skipped_in_a_row = 0 if math.isfinite(norm) else self.skipped_in_a_row + 1
        if self.skipped_in_a_row:
            check_weights(passes, model.decoder)  # if they are sound, one bad batch need not end the run
        elif not math.isfinite(sums["loss"]):
            raise Diverged("The loss is not finite.")
        if self.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
            raise Diverged(f"The gradient was not finite in {self.skipped_in_a_row} updates in a row.")
        return Update(sums, norm)

    def rule(self, step: int = 0) -> UpdateRule:
        config = self._config
        values = self.learning_rate(step), config.b1, config.b2, config.eps, config.weight_decay
        built_in = Partial(KINDS[config.kind], Hyperparameters(*map(np.float32, values)))
        return UpdateRule(self._own or built_in, np.float32(config.max_grad_norm or math.inf))

    def abstract_state(self, spec: Spec) -> Any:
        """The state's shapes and types, which take no weights to work out."""
        return jax.eval_shape(initial_state, self.rule(), abstract_decoder(spec))

    def metrics(self, step: int) -> dict[str, float]:
        """`lr`, after that step. A user's optimiser shows it only through `optax.inject_hyperparams`."""
        if not self._own:
            return {"lr": self.learning_rate(step)}
        settings = injected_settings(self.state.state).items()
        rates = [value for place, value in settings if place.endswith("['learning_rate']")]
        return {"lr": float(rates[0])} if len(rates) == 1 and not np.ndim(rates[0]) else {}

    def learning_rate(self, step: int) -> float:
        """The config's rate in a step counted from 0. It is 0 in neither the first step nor the last."""
        config = self._config
        peak = 0.0 if config.lr == "auto" else config.lr  # still `auto` only where shapes are all that counts
        if step < config.warmup_steps:
            return peak * (step + 1) / config.warmup_steps
        length = max(1, self._steps - config.warmup_steps)
        schedules = {
            "constant": optax.constant_schedule(peak),
            "linear": optax.linear_schedule(peak, 0, length),
            "cosine": optax.cosine_decay_schedule(peak, length),
        }
        return float(schedules[config.schedule](step - config.warmup_steps))
