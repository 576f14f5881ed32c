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
from cort_jax.engine.attention_kernel import gpu_generation
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices, Program
from cort_jax.engine.fused_attention import Spans, block_tokens
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import Stream, TokenGroup
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.quantized import is_quantized
from cort_jax.models.spec import Spec
from cort_jax.models.tensor_group import AXIS
from cort_jax.models.weights import abstract_decoder, is_trained
from cort_jax.training.fitting import Budget

_TILE = 128  # cuDNN computes whole tiles of queries x keys


def held(*trees: Any) -> int:
    """The bytes of these arrays on one device."""
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(trees))


@dataclass(frozen=True)
class Call:
    """A program, the arguments of its first call, and the settings that were compiled in."""

    name: str
    program: Any
    arguments: tuple[Any, ...]
    settings: EngineConfig

    @property
    def size(self) -> int:
        return sum(map(np.size, jax.tree.leaves(self.arguments)))

    @property
    def tokens(self) -> int:
        """Of its stream, if it has one."""
        return next((each.tokens.shape[1] for each in self.arguments if isinstance(each, Stream)), 0)


class Recording(Devices):
    """Counts each program's calls, and what the compiled programs do not show.

    Attributes:
        fused_page_bytes: What the fused kernel reads of the busiest device's cache.
        other_traffic: The weights and pages of one device's prefills, and the pages that it moves.
        pairs: By program, the queries x keys that all devices ask of cuDNN in one layer.
    """

    def __init__(self, devices: Sequence[Any], memory: float, settings: EngineConfig, **options: Any) -> None:
        super().__init__(devices, **options)
        self.calls: dict[Any, Call] = {}
        self.memory = memory
        self._settings = settings
        self.state_bytes = self.weight_bytes = self.cache_bytes = 0
        self._results: dict[Any, Any] = {}
        self.forget_uses()

    def forget_uses(self) -> None:
        self._uses: Counter[Any] = Counter()
        self.pairs: Counter[str] = Counter()
        self.fused_page_bytes = self.other_traffic = 0.0

    def used(self, name: str) -> list[tuple[Call, int]]:
        return [(self.calls[key], times) for key, times in self._uses.items() if key[0] == name]

    def free_bytes(self) -> int:
        return int(self.memory - self.state_bytes - self.weight_bytes)

    def fetch(self, tree: Any) -> Any:
        return tree

    def sharding(self, array: Any) -> NamedSharding:
        """Of a weight."""
        return self._replicated

    def shared(self, function: Program) -> Program:
        return self._recording(function, super().shared(function), lambda _: self._replicated)

    def placed(self, function: Program, **options: Any) -> Program:
        return self._recording(function, super().placed(function, **options), self.sharding)

    def each(self, function: Program, *counts: int, **settings: Any) -> Program:
        return self._recording(function, super().each(function, *counts, **settings), self._own)

    def reduce(self, function: Program) -> Program:
        return self._recording(function, super().reduce(function))

    def _own(self, _: Any) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(AXIS))

    def _recording(self, function: Any, program: Any, sharding: Any = None) -> Program:
        name = getattr(function, "func", function).__name__
        if isinstance(program, functools.partial):  # one method has called another
            return program
        return functools.partial(self._record, name, program, sharding)

    def _record(self, name: str, program: Any, sharding: Any, *arguments: Any) -> Any:
        key = name, *map(np.shape, jax.tree.leaves(arguments))
        self.calls.setdefault(key, Call(name, program, arguments, self._settings))
        self._uses[key] += 1
        if stand_in := getattr(self, f"_instead_of_{name}", None):
            return stand_in(*arguments)
        if key not in self._results:
            self._results[key] = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding(x)),
                program.lower(*arguments).out_info,
            )
        result = self._results[key]
        if name == "sampling_weights":
            self.weight_bytes = held(result)
        if name == "empty_cache":
            self.cache_bytes = held(result)
        return result

    def _instead_of_decode_burst(self, weights: Any, cache: Any, batch: decode.Batch, *_: Any) -> Any:
        if isinstance(spans := batch.tables, Spans):
            ends = (batch.position[:, None] + 1 - spans.first)[..., None] + np.arange(decode.BURST)
            tokens = np.minimum(ends, spans.filled[..., None]) * (spans.readers[..., None] > 0)
            pool = cache.pools[0][1]
            block = block_tokens(*pool.shape[3:], pool.dtype)
            pages = np.ceil(tokens / block).sum((1, 2, 3)).max() * block / pool.shape[3]
            self.fused_page_bytes += pages * self._page_bytes(cache.pools)
        drawn = decode.Drawn(*[np.zeros(batch.slots.shape, np.int32)] * 3)
        return cache, drawn, np.minimum(batch.room, decode.BURST)

    def _instead_of_prefill(self, decoder: Any, cache: Any, stream: Any, slots: Any, _: Any) -> Any:
        pages = slots[0].shape[1] / cache.pools[0][1].shape[3]
        self.other_traffic += self.weight_bytes + pages * self._page_bytes(cache.pools)
        self._count_pairs("prefill", stream)
        return cache

    def _instead_of_move_pages(self, pools: Any, sources: np.ndarray, _: Any) -> Any:
        self.other_traffic += 2 * sources.shape[1] * self._page_bytes(pools)
        return pools

    def _instead_of_score(self, decoder: Any, _: Any, stream: Any) -> Any:
        self._count_pairs("score", stream)
        return np.zeros(stream.tokens.shape, np.float32)

    def _instead_of_accumulate(self, decoder: Any, _: Any, grads: Any, stream: Any, __: Any) -> Any:
        self._count_pairs("accumulate", stream)
        return grads, {}

    def _instead_of_apply_gradients(self, state: Any, *_: Any) -> Any:
        return state, 0.0

    def _count_pairs(self, name: str, stream: Any) -> None:
        if stream.rows is not None:
            tiles = -(-np.concatenate(stream.rows.lengths, 1) // _TILE)
            self.pairs[name] += int(np.sum(tiles * (tiles + 1) // 2)) * _TILE**2

    def _page_bytes(self, pools: Any) -> float:
        return len(pools) * held(pools[0]) / pools[0][1].shape[1]


class RecordingMesh(Recording, MeshDevices):
    sharding = MeshDevices.sharding

    def on_weights(self, function: Program, shared: int, donated: int = 0) -> Program:
        return self._recording(function, super().on_weights(function, shared, donated), self._own)

    def accumulating(self, function: Program) -> Program:
        return self._recording(function, super().accumulating(function))


class DryRun:
    def __init__(self, config: Config, spec: Spec, devices: Sequence[Any], memory: float) -> None:
        """No kernel can be tried here, so `engine.kernels: auto` takes all on a card that has them."""
        budget = Budget(spec, (), len(devices), memory, "gpu", gpu_generation(devices[0]))
        if config.engine.remat == "auto":
            config = config.changed("engine", remat=budget.needs_remat(config))
        if config.engine.kernels == "auto":
            config = config.changed("engine", kernels="fused" if budget.generation >= 8 else "plain")
        self.config = config
        self.spec = config.applied_to(spec)
        tensor = config.parallel.tensor
        self.devices = (
            RecordingMesh(devices, memory, config.engine, sharded=True, tensor=tensor)
            if config.parallel.kind == "fsdp"
            else Recording(devices, memory, config.engine, tensor=tensor)
        )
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
        """Samples, replays and updates. Returns the groups of those two passes."""
        rollout = self.config.rollout
        sampling = Sampling(rollout.max_new_tokens, 0, 1.0, rollout.top_k, rollout.top_p, lengths=lengths)
        drawn = self.sampler.sample(
            self.state.decoder, list(map(_tokens, prompts)), len(lengths[0]), sampling, [0]
        )
        return self.train(
            prompts, [[len(each.tokens) for each in group[: rollout.group_size]] for group in drawn]
        )

    def train(
        self, prompts: Sequence[int], lengths: Sequence[Sequence[int]], stale: bool = False
    ) -> list[TokenGroup]:
        """Replays after half of each prompt, as CoRT does, and updates. Stale tokens take a second replay."""
        rollout = self.config.rollout
        decoder = self.state.decoder
        responses = [list(map(_tokens, own)) for own in lengths]
        replayed = [TokenGroup(_tokens(size // 2), own) for size, own in zip(prompts, responses, strict=True)]
        trained = [TokenGroup(_tokens(size), own) for size, own in zip(prompts, responses, strict=True)]
        self._passes.score(decoder, replayed, 1.0)
        if stale:
            self._passes.score(decoder, trained, 1.0)
        signals = dict.fromkeys(np.ndindex(len(prompts), rollout.group_size), LossInputs(1.0, 1.0))
        grads, _ = self._passes.gradients(decoder, trained, signals, LossSettings())
        self._passes.apply(self.state, self._rule, grads)
        return replayed + trained


def _tokens(count: int) -> np.ndarray:
    return np.zeros(count, int)
