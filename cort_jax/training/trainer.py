"""One training step: sample, reward, credit, update."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import optax

from cort_jax.engine.update import AdamW, State
from cort_jax.errors import TrainingError
from cort_jax.models.decoder import Decoder
from cort_jax.rewards.base import Reward
from cort_jax.training import signals
from cort_jax.training.batches import ScoredGroup, add_advantages, row_indices
from cort_jax.training.config import Config
from cort_jax.training.metrics import sampling_metrics, update_metrics
from cort_jax.training.policy import Example, Policy

_MOST_SKIPPED_IN_A_ROW = 5
_SAMPLING, _SHUFFLING = 1, 2  # keep the seed's uses apart; evaluation has 0


class Trainer:
    def __init__(
        self,
        config: Config,
        policy: Policy,
        examples: Sequence[Example],
        reward: Reward,
        state: State,
        reference: Decoder | None = None,
    ) -> None:
        self.config, self.policy, self.examples, self.reward = config, policy, examples, reward
        self.state, self.reference = state, reference
        self._seconds: dict[str, float] = {}
        self._skipped_in_a_row = 0

    def step(self, step: int) -> tuple[dict[str, float], list[ScoredGroup]]:
        """Takes a step, counted from 0. Returns its metrics and every group that it sampled."""
        self._seconds = dict.fromkeys(("sample", "reward", "replay", "update"), 0.0)
        started = time.perf_counter()
        batch, sampled = self._collect(step)
        metrics = sampling_metrics(sampled) | self._learn(batch, step)
        seconds = time.perf_counter() - started
        metrics |= {"seconds": seconds, "tokens_per_second": metrics["tokens"] / seconds}
        return metrics | {f"seconds/{phase}": spent for phase, spent in self._seconds.items()}, sampled

    def _collect(self, step: int) -> tuple[list[ScoredGroup], list[ScoredGroup]]:
        """The groups to train on, and all that were sampled to find them."""
        config, rollout = self.config, self.config.rollout
        rounds = config.loss.sampling_rounds or (10 if config.loss.kind == "dapo" else 1)
        sampling = self.policy.sampling(rollout.temperature, rollout.max_new_tokens)
        sampled: list[ScoredGroup] = []
        for round_ in range(rounds):
            indices = row_indices(len(self.examples), rollout.prompts, config.run.seed, step, round_)
            with self._timed("sample"):
                rollouts = self.policy.respond(
                    self.state.decoder,
                    [self.examples[index] for index in indices],
                    rollout.votes or rollout.group_size,
                    sampling,
                    (_SAMPLING, step, round_, config.run.seed),
                )
            with self._timed("reward"):
                sampled += add_advantages(rollouts, self.reward([each.group for each in rollouts]), config)
            batch = [group for group in sampled if rounds == 1 or not group.constant]
            if len(batch) >= rollout.prompts:
                break
        return batch[: rollout.prompts], sampled

    def _learn(self, batch: Sequence[ScoredGroup], step: int) -> dict[str, float]:
        config, optim, passes = self.config, self.config.optim, self.policy.passes
        objective, lr = signals.objective_at(config, step), learning_rate(config, step)
        max_norm = optim.max_grad_norm or math.inf
        adamw = AdamW(*map(np.float32, (lr, optim.b1, optim.b2, optim.eps, optim.weight_decay, max_norm)))
        with self._timed("replay"):
            replays = signals.replay(passes, self.state.decoder, self.reference, batch, config, step)
        updates: list[tuple[Counter[str], float]] = []
        with self._timed("update"):
            for epoch in range(optim.epochs):
                shuffler = np.random.default_rng([_SHUFFLING, step, epoch, config.run.seed])
                order = shuffler.permutation(len(batch))
                for indices in np.array_split(order, max(1, min(optim.mini_batches, len(batch)))):
                    groups, table = signals.mini_batch(batch, sorted(indices), replays, config)
                    self.state, sums, norm = passes.update(self.state, groups, table, objective, adamw)
                    updates.append((sums, norm))
                    self._check_finite(norm, step)
        return update_metrics(updates, config, objective.ramp) | {"lr": lr}

    def _check_finite(self, norm: float, step: int) -> None:
        self._skipped_in_a_row = 0 if math.isfinite(norm) else self._skipped_in_a_row + 1
        if self._skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
            raise TrainingError(
                f"Step {step + 1}: the gradient was not finite in {self._skipped_in_a_row} updates in a row. "
                "None reached the weights. Lower optim.lr or set engine.dtype=float32, and run again."
            )

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[phase] += time.perf_counter() - started


def learning_rate(config: Config, step: int) -> float:
    """The rate of a step counted from 0. Neither the first step nor the last has a rate of 0."""
    optim = config.optim
    if step < optim.warmup_steps:
        return optim.lr * (step + 1) / optim.warmup_steps
    length = max(1, config.run.steps - optim.warmup_steps)
    schedules = {
        "constant": optax.constant_schedule(optim.lr),
        "linear": optax.linear_schedule(optim.lr, 0, length),
        "cosine": optax.cosine_decay_schedule(optim.lr, length),
    }
    return float(schedules[optim.schedule](step - optim.warmup_steps))
