"""Takes training steps with the real sampler and passes, on devices that record programs and run none."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.config import Config
from cort_jax.engine import decode
from cort_jax.engine.devices import Program
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.quantized import is_quantized
from cort_jax.models.spec import Spec
from cort_jax.models.tensor_group import AXIS
from cort_jax.models.weights import abstract_decoder, is_trained

_TILE = 128  # cuDNN computes whole tiles of queries x keys


def held(*trees: Any) -> int:
    """The bytes of these arrays on one device."""
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(trees))


@dataclass(frozen=True)
class Call:
    """A program, and the arguments of its first call."""

    name: str
    program: Any
    arguments: tuple[Any, ...]

    @property
    def size(self) -> int:
        return sum(map(np.size, jax.tree.leaves(self.arguments)))


class RecordingDevices(MeshDevices):
    """Counts one device's bytes read in sampling, and all devices' query-key pairs in the passes."""

    def __init__(self, devices: Sequence[Any], *, sharded: bool, tensor: int, memory: float) -> None:
        super().__init__(devices, sharded=sharded, tensor=tensor)
        self.calls: dict[Any, Call] = {}
        self.uses: Counter[Any] = Counter()  # by the same keys
        self.memory, self.state_bytes, self.weight_bytes, self.cache_bytes = memory, 0, 0, 0
        self.traffic = self.pairs = 0.0
        self._results: dict[Any, Any] = {}

    def free_bytes(self) -> int:
        return int(self.memory - self.state_bytes - self.weight_bytes)

    def fetch(self, tree: Any) -> Any:
        return tree

    def shared(self, function: Program) -> Program:
        return self._recording(function, super().shared(function), lambda _: self._replicated)

    def placed(self, function: Program, donated: Sequence[int] = ()) -> Program:
        return self._recording(function, super().placed(function, donated), self.sharding)

    def each(self, function: Program, shared: int, donated: int = 0, kept: int = 0) -> Program:
        return self._recording(function, super().each(function, shared, donated, kept), self._own)

    def on_weights(self, function: Program, shared: int, donated: int = 0) -> Program:
        return self._recording(function, super().on_weights(function, shared, donated), self._own)

    def accumulating(self, function: Program) -> Program:
        return self._recording(function, super().accumulating(function))

    def _own(self, _: Any) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    def _recording(self, function: Any, program: Any, sharding: Any = None) -> Program:
        name = getattr(function, "func", function).__name__

        def record(*arguments: Any) -> Any:
            varying = (
                arguments[1:] if name == "decode_burst" else arguments
            )  # the weights are slow to flatten
            key = name, *map(np.shape, jax.tree.leaves(varying))
            self.calls.setdefault(key, Call(name, program, arguments))
            self.uses[key] += 1
            if stand_in := getattr(self, f"_instead_of_{name}", None):
                return stand_in(*arguments)
            if key not in self._results:
                self._results[key] = jax.tree.map(
                    lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding(x)),
                    program.eval_shape(*arguments),
                )
            result = self._results[key]
            if name == "sampling_weights":
                self.weight_bytes = held(result)
            if name == "empty_cache":
                self.cache_bytes = held(result)
            return (result[0], 0.0) if name == "apply_gradients" else result

        return record

    def _instead_of_decode_burst(self, weights: Any, cache: Any, batch: decode.Batch, *_: Any) -> Any:
        pages = sum(table.first.shape[1] for table in batch.tables)
        self.traffic += decode.BURST * (self.weight_bytes + pages * self._page_bytes(cache.pools))
        drawn = decode.Drawn(*[np.zeros(batch.slots.shape, np.int32)] * 3)
        return cache, drawn, np.minimum(batch.room, decode.BURST)

    def _instead_of_prefill(self, decoder: Any, cache: Any, stream: Any, slots: np.ndarray, _: Any) -> Any:
        pages = slots.shape[1] / cache.pools[0][1].shape[3]
        self.traffic += self.weight_bytes + pages * self._page_bytes(cache.pools)
        return cache

    def _instead_of_move_pages(self, pools: Any, sources: np.ndarray, _: Any) -> Any:
        self.traffic += 2 * sources.shape[1] * self._page_bytes(pools)
        return pools

    def _instead_of_score(self, decoder: Any, _: Any, stream: Any) -> Any:
        self._count_pairs(stream)
        return np.zeros(stream.tokens.shape, np.float32)

    def _instead_of_accumulate(self, decoder: Any, _: Any, grads: Any, stream: Any, __: Any) -> Any:
        self._count_pairs(stream)
        return grads, {}

    def _count_pairs(self, stream: Any) -> None:
        if stream.rows is None:  # only cuDNN's pairs are counted
            return
        tiles = -(-np.concatenate(stream.rows.lengths, 1) // _TILE)
        self.pairs += float(np.sum(tiles * (tiles + 1) / 2)) * _TILE**2

    def _page_bytes(self, pools: Any) -> float:
        return len(pools) * held(pools[0]) / pools[0][1].shape[1]


class DryRun:
    def __init__(self, config: Config, spec: Spec, devices: Sequence[Any], memory: float) -> None:
        self.config, self.spec = config, config.applied_to(spec)
        sharded, tensor = config.parallel.kind == "fsdp", config.parallel.tensor
        self.devices = RecordingDevices(devices, sharded=sharded, tensor=tensor, memory=memory)
        self.sampler = Sampler(spec.vocabulary, (1,), config.engine, self.devices)
        self._passes = Passes(self.spec, spec.vocabulary, config.engine, self.devices)

        def placed(x: Any, dtype: Any = None) -> Any:
            return jax.ShapeDtypeStruct(x.shape, dtype or x.dtype, sharding=self.devices.sharding(x))

        def weight(path: Any, x: Any) -> Any:
            if is_quantized(x):
                return jax.tree.map(placed, x)
            frozen = not is_trained(jax.tree_util.keystr(path), self.spec)
            return placed(x, config.engine.on("gpu").compute_type if frozen else "float32")

        self._rule = Optimizer(config.optim, config.run.steps).rule()
        self.state = self._passes.new_state(
            jax.tree.map_with_path(weight, abstract_decoder(self.spec), is_leaf=is_quantized), self._rule
        )
        reference = held(self.state.decoder) // 2 if config.loss.kl_coef and not self.spec.lora else 0
        self.devices.state_bytes = held(self.state) + reference

    def step(self, prompts: Sequence[int], lengths: Sequence[Sequence[int]]) -> list[TokenGroup]:
        """Samples, replays after half of each prompt, and updates. Returns the groups of those two passes."""
        rollout, decoder, tokens = (
            self.config.rollout,
            self.state.decoder,
            functools.partial(np.zeros, dtype=int),
        )
        sampling = Sampling(rollout.max_new_tokens, 0, 1.0, rollout.top_k, rollout.top_p, lengths=lengths)
        drawn = self.sampler.sample(decoder, list(map(tokens, prompts)), len(lengths[0]), sampling, [0])
        responses = [
            [tokens(len(sample.tokens)) for sample in group[: rollout.group_size]] for group in drawn
        ]
        replayed = [TokenGroup(tokens(size // 2), own) for size, own in zip(prompts, responses, strict=True)]
        trained = [TokenGroup(tokens(size), own) for size, own in zip(prompts, responses, strict=True)]
        self._passes.score(decoder, replayed, 1.0)
        signals = dict.fromkeys(np.ndindex(len(prompts), rollout.group_size), LossInputs(1.0, 1.0))
        grads, _ = self._passes.gradients(decoder, trained, signals, LossSettings())
        self._passes.apply(self.state, self._rule, grads)
        return replayed + trained
