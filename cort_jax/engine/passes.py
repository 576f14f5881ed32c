"""Teacher-forced passes over groups: scoring, gradients and the optimiser's update."""

import functools
import gc
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cort_jax.engine import forward
from cort_jax.engine.attention_kernel import announce_attention
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices, stack
from cort_jax.engine.fused_kernels import compute_for
from cort_jax.engine.hardware import announce_hardware
from cort_jax.engine.micro_batches import MicroBatching
from cort_jax.engine.stream import Packed, ResponseId, TokenGroup
from cort_jax.engine.stream_loss import FIRST_NOT_FINITE, LossInputs, LossSettings
from cort_jax.engine.update import State, UpdateRule, accumulate, apply_gradients, initial_state
from cort_jax.models.decoder import Decoder
from cort_jax.models.spec import Spec
from cort_jax.models.weights import trained, with_trained


class LossNotFinite(Exception):
    """A user's loss failed on a token. The arguments are its response's id, and its index in the response."""


class Passes:
    """Cuts groups into micro-batches, and runs one on each device at a time."""

    def __init__(self, spec: Spec, vocabulary: int, config: EngineConfig, devices: Devices) -> None:
        gc.collect()  # an earlier model's programs and weights lie in cycles, which Python is slow to collect
        self.compute = compute = compute_for(config, vocabulary, devices)
        announce_attention(config, spec, devices)
        compute.fused("experts", spec)  # now, since it cannot be chosen while a program is traced
        announce_hardware(config, devices.devices[0])
        self._devices, self._batching = devices, MicroBatching.of(config, spec, compute)
        self._score = devices.on_weights(functools.partial(forward.score, compute=compute), shared=2)
        self._logits = devices.on_weights(functools.partial(forward.logits_of, compute=compute), shared=2)
        self._accumulate = devices.accumulating(functools.partial(accumulate, compute=compute))
        self._zeros = devices.zeros()
        self._zero_weights = devices.placed(functools.partial(jax.tree.map, jnp.zeros_like))
        self._initial_state = devices.placed(initial_state)
        self._apply = devices.reduce(functools.partial(apply_gradients, platform=compute.platform))
        self._total = devices.reduce(lambda _, __, total: (total, optax.tree.norm(total)))

    def use_remat(self) -> None:
        """For `engine.remat: auto`, once the run knows that it needs it."""
        compute = replace(self.compute, remat=True)
        self._accumulate = self._devices.accumulating(functools.partial(accumulate, compute=compute))

    def new_state(self, decoder: Decoder, rule: UpdateRule) -> State:
        return State(decoder, self._initial_state(rule, trained(decoder)))

    def without_adapter(self, decoder: Decoder) -> Decoder:
        """The base model. It shares the frozen weights and, with an adapter of zeros, the programs."""
        return with_trained(decoder, self._zero_weights(trained(decoder)))

    def score(
        self, decoder: Decoder, groups: Sequence[TokenGroup], temperature: float
    ) -> dict[ResponseId, np.ndarray]:
        """Each non-empty response's `[T]` log-probabilities."""
        return self.by_response(functools.partial(self._score, decoder, np.float32(temperature)), groups)

    def next_logits(
        self, decoder: Decoder, groups: Sequence[TokenGroup], ids: Sequence[int]
    ) -> dict[ResponseId, np.ndarray]:
        """The `[K]` logits of `ids` after each response, which may be empty."""
        extended = [
            TokenGroup(group.prompt, [[*tokens, 0] for tokens in group.responses]) for group in groups
        ]
        # With room for two prompts, a long one is not computed again for each of its short responses.
        budget = max(self._batching.budget, *(2 * len(group.prompt) for group in groups))
        run = functools.partial(self._logits, decoder, np.asarray(ids, np.int32))
        return {response: logits[-1] for response, logits in self.by_response(run, extended, budget).items()}

    def gradients(
        self,
        decoder: Decoder,
        groups: Sequence[TokenGroup],
        inputs: Mapping[ResponseId, LossInputs],
        settings: LossSettings,
    ) -> tuple[Decoder, Counter[str]]:
        """Gradients for `total` or `apply`, not yet summed over devices; and the sums for the logs."""
        grads, sums = self._zeros(trained(decoder)), []
        settings = jax.tree.map(np.float32, settings)
        rounds = []
        for streams in self._batching.rounds(groups, self._devices.count):
            batch = stack([(packed.stream, _lay_out(packed, inputs)) for packed in streams])
            grads, part = self._accumulate(decoder, settings, grads, *batch)
            sums.append(part)
            rounds.append([packed.responses for packed in streams])
        totals: Counter[str] = Counter()
        for spans, part in zip(rounds, self._devices.fetch(sums), strict=True):
            for own, place in zip(spans, part.pop(FIRST_NOT_FINITE, ()), strict=False):
                for response, span in own.items():
                    if span.start <= place < span.stop:
                        raise LossNotFinite(response, place - span.start)
            totals.update({name: values.sum(dtype=float).item() for name, values in part.items()})
        return grads, totals

    def total(self, grads: Decoder) -> tuple[Decoder, float]:
        """The devices' gradients added up and sharded like the weights, and their norm."""
        total, norm = self._total(None, None, grads)
        return total, float(norm)

    def apply(self, state: State, rule: UpdateRule, grads: Decoder) -> tuple[State, float]:
        """One optimiser update, which reuses the memory of `state`. Also returns the gradient's norm."""
        (part, optimizer), norm = self._apply(State(trained(state.decoder), state.optimizer), rule, grads)
        return State(with_trained(state.decoder, part), optimizer), float(norm)

    def by_response(
        self, run: Callable[[Any], Any], groups: Sequence[TokenGroup], most: int | None = None
    ) -> dict[ResponseId, np.ndarray]:
        """Runs a program on each micro-batch, and cuts its `[N, ...]` results into responses."""
        running = [
            (streams, run(stack([packed.stream for packed in streams])))
            for streams in self._batching.rounds(groups, self._devices.count, most)
        ]
        return {
            response: values[span]
            for streams, result in running
            for packed, values in zip(streams, self._devices.fetch(result), strict=True)
            for response, span in packed.responses.items()
        }


def _lay_out(packed: Packed, inputs: Mapping[ResponseId, LossInputs]) -> LossInputs:
    """Spreads each response's loss inputs over its tokens in the stream."""
    table = np.zeros((len(LossInputs._fields), len(packed.stream.tokens)), np.float32)
    for response, span in packed.responses.items():
        for row, value in zip(table, inputs[response], strict=True):
            row[span] = value
    return LossInputs(*table)
