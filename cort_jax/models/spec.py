"""The shape of a decoder: everything about a model but its weights."""

from dataclasses import dataclass, replace
from typing import Literal

NO_WINDOW = 2**30
# How a Pallas kernel runs. Tests interpret it on a CPU.
Kernel = Literal["compiled", "interpreted"]

Quantization = Literal["int8", "int4"]
# What attention has projections for. With "qk", the keys before their norm are the values too.
Projected = Literal["qkv", "qk", "q"]


@dataclass(frozen=True)
class Lora:
    """Each projection in `targets` gains `alpha / rank · B A`."""

    rank: int
    alpha: float
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Rope:
    """Radians per position for each pair of features that turns, and a factor on those features."""

    frequencies: tuple[float, ...]
    scale: float = 1.0


@dataclass(frozen=True)
class ClampedSwiglu:
    """gpt-oss's activation: `gate · sigmoid(alpha · gate) · (up + 1)`, with both inputs cut at `limit`."""

    alpha: float
    limit: float


@dataclass(frozen=True)
class Routing:
    """Each token passes through `active` of the `experts`, and through a shared one if that has a width."""

    experts: int
    active: int
    renormalize: bool
    shared_width: int = 0
    swiglu: ClampedSwiglu | None = None  # gpt-oss's experts, which also have biases
    beside_mlp: bool = False  # Gemma 4's, whose shared expert is the layer's MLP, with norms of its own


@dataclass(frozen=True)
class Recurrence:
    """The Gated DeltaNet layers, of which `run` come before each attention layer."""

    run: int
    key_heads: int
    value_heads: int
    key_width: int
    value_width: int
    taps: int  # of the causal convolution

    @property
    def channels(self) -> int:
        """Those of all queries, keys and values."""
        return 2 * self.key_heads * self.key_width + self.value_heads * self.value_width


@dataclass(frozen=True)
class LayerShape:
    """The settings of a `Spec` in which Gemma 4's layers differ."""

    kv_heads: int
    head_width: int
    mlp_width: int
    query_scale: float
    projected: Projected
    source: int | None = None  # the earlier layer whose keys and values it reads, if it makes none


@dataclass(frozen=True)
class Spec:
    """The defaults are Llama's.

    Dimension letters: L attention layers, D width, H query heads, K key-value heads, E head width,
    V vocabulary.
    """

    vocabulary: int
    width: int
    mlp_width: int  # under `routing`, of one expert
    heads: int
    kv_heads: int
    head_width: int
    windows: tuple[int, ...]  # how many tokens each attention layer sees, its own included
    ropes: tuple[Rope, ...]  # the distinct ones
    norm_eps: float
    max_positions: int
    tied: bool
    rope_of_layer: tuple[int, ...] = ()  # indices into `ropes`, if there are several
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    qk_norm: Literal["head", "all_heads"] | None = None
    value_norm: bool = False  # it has no weights
    projected: Projected = "qkv"
    gated_attention: bool = False
    sinks: bool = False  # each head has a score that takes part in its softmax, and has no value
    block_norms: Literal["before", "after", "both"] = "before"
    norm_offset: float = 0.0  # added to the norms' weights
    activation: Literal["silu", "gelu"] = "silu"
    fused_mlp: bool = False
    embedding_scale: float = 1.0
    query_scale: float = 1.0  # on top of 1 / √E
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    logit_cap: float | None = None  # the logits become cap · tanh(logits / cap)
    layer_scalar: bool = False  # a stored factor on each layer's output
    per_layer_width: int = 0  # P, of an embedding of the token that each layer has to itself
    shapes: tuple[LayerShape, ...] = ()  # of each layer, if they differ
    routing: Routing | None = None
    recurrence: Recurrence | None = None
    classifier: bool = False  # its head gives one score, and no logits
    lora: Lora | None = None
    quantize: Quantization | None = None  # of the layers' large matrices, which are then frozen

    @property
    def attention_layers(self) -> int:
        return len(self.windows)

    @property
    def period(self) -> int:
        """The layers from one attention layer to the next."""
        return 1 + (self.recurrence.run if self.recurrence else 0)

    @property
    def layers(self) -> int:
        return self.attention_layers * self.period

    @property
    def cached_layers(self) -> int:
        """The attention layers that make their own keys and values. They come first."""
        return self.attention_layers - sum(shape.source is not None for shape in self.shapes)

    @property
    def window_period(self) -> int:
        """The layers up to the first that has no window, in a model with `shapes`."""
        return self.windows.index(NO_WINDOW) + 1

    @property
    def stacks(self) -> tuple[tuple[int, ...], ...]:
        """The layers whose weights are stacked together, to be scanned over."""
        kinds: list[object] = [layer % self.period for layer in range(self.layers)]
        if self.shapes:
            kinds = [(shape, layer % self.window_period) for layer, shape in enumerate(self.shapes)]
        return tuple(
            tuple(layer for layer, own in enumerate(kinds) if own == kind) for kind in dict.fromkeys(kinds)
        )

    def of_layer(self, layer: int) -> "Spec":
        """That of a model whose layers all have the shape of this one."""
        if not self.shapes:
            return self
        own = {name: value for name, value in vars(self.shapes[layer]).items() if name != "source"}
        return replace(self, shapes=(), **own)

    @property
    def of_stacks(self) -> list["Spec"]:
        return [self.of_layer(layers[0]) for layers in self.stacks]
