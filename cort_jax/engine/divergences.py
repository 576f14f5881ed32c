"""Compares what the model predicts for the same responses after two prompts."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from cort_jax.engine import forward
from cort_jax.engine.devices import Devices
from cort_jax.engine.passes import Passes
from cort_jax.engine.stream import TokenGroup, Tokens
from cort_jax.models.decoder import Decoder

Comparison = tuple[Tokens, Tokens, Sequence[Tokens]]  # two prompts, and the responses

_HELD_TOKENS = 32_768  # for each device: about as many final states wait on the host at a time


class Divergences:
    """Each distinct prompt and response is computed once. `rows` tokens are compared in one program."""

    def __init__(self, passes: Passes, devices: Devices, rows: int) -> None:
        compute = passes.compute
        self._passes, self._devices, self._rows = passes, devices, rows
        self._states = devices.on_weights(functools.partial(forward.final_states, compute=compute), shared=1)
        self._compare = devices.on_weights(functools.partial(forward.divergence, compute=compute), shared=2)

    def __call__(
        self, decoder: Decoder, comparisons: Sequence[Comparison], temperature: float
    ) -> list[list[np.ndarray]]:
        """`[comparison][response]` of `[T, 2]`: the divergence, and the first side's entropy, in nats."""
        return [own for part in self._parts(comparisons) for own in self._run(decoder, part, temperature)]

    def _parts(self, comparisons: Sequence[Comparison]) -> Iterator[list[Comparison]]:
        """Neighbours that share their responses stay together, since they often share a prompt too."""
        part: list[Comparison] = []
        tokens = 0
        for comparison in comparisons:
            if tokens >= _HELD_TOKENS * self._devices.count and comparison[2] is not part[-1][2]:
                yield part
                part, tokens = [], 0
            part.append(comparison)
            tokens += sum(map(len, comparison[2]))
        yield part

    def _run(
        self, decoder: Decoder, comparisons: Sequence[Comparison], temperature: float
    ) -> list[list[np.ndarray]]:
        distinct = {
            (tuple(prompt), id(responses)): TokenGroup(prompt, responses)
            for *prompts, responses in comparisons
            for prompt in prompts
        }
        places = {key: place for place, key in enumerate(distinct)}
        states = self._passes.by_response(functools.partial(self._states, decoder), list(distinct.values()))
        pairs = [
            [states[places[tuple(prompt), id(responses)], member] for prompt in prompts]
            for *prompts, responses in comparisons
            for member, tokens in enumerate(responses)
            if len(tokens)
        ]
        flat = np.zeros((0, 2))
        if pairs:
            first, second = map(np.concatenate, zip(*pairs, strict=True))
            flat = self._compared(decoder, first, second, temperature)
        lengths = [len(tokens) for *_, responses in comparisons for tokens in responses]
        pieces = iter(np.split(flat, np.cumsum(lengths, dtype=int)))
        return [[next(pieces) for _ in responses] for *_, responses in comparisons]

    def _compared(
        self, decoder: Decoder, first: np.ndarray, second: np.ndarray, temperature: float
    ) -> np.ndarray:
        shape = (-1, self._devices.count, self._rows, first.shape[1])
        padding = (0, -len(first) % (self._devices.count * self._rows)), (0, 0)
        rounds = zip(
            np.pad(first, padding).reshape(shape), np.pad(second, padding).reshape(shape), strict=True
        )
        results = [self._compare(decoder, np.float32(temperature), *pair) for pair in rounds]
        return np.reshape(self._devices.fetch(results), (-1, 2))[: len(first)]
