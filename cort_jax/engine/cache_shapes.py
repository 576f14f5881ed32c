"""How large a device's KV cache is, and the ladder of shapes in which decoding is compiled.

Both follow from the settings, the memory and one batch's sizes, never from earlier batches, so that a resumed
run repeats them.
"""

import math
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cort_jax.engine.decode import BURST
from cort_jax.engine.fused_attention import most_readers
from cort_jax.engine.paged_attention import CPU_CHUNK, pool_type
from cort_jax.engine.stream import power_of_two, round_up
from cort_jax.models.spec import NO_WINDOW, LayerShape, Spec
from cort_jax.models.split import part_of_spec
from cort_jax.models.weights import parameter_count

_CPU_CACHE_TOKENS = 16_384  # more would cost time to clear, and feed no more rows than a CPU can use
_CPU_ROWS = (1, 4, 8, 16, 32, 64)
_ACCELERATOR_ROWS = (16, 64, 128, 256)
_MOST_COUNTS = 16
_RESPONSES_RATIO = 1.08
_PROMPTS_RATIO = 1.05
# On the plain path, by the H100's compiler: a page's traffic with its intermediates, over the page's size.
_RESPONSE_PAGE_COST = 1.2
_PROMPT_PAGE_COST = 2.8
_LAUNCH_BYTES = 200e6  # what a GPU could read in the time that it takes to launch a layer's kernels
_SPARE = 0.04  # of an accelerator's free memory, for fragmentation and libraries' workspaces


class Rung(NamedTuple):
    """One compiled shape: its rows, and how many pages at each end of the pool it can read."""

    rows: int
    response_pages: int
    prompt_pages: int


class Demand(NamedTuple):
    """The most that a device's share of a batch could ask for."""

    rows: int
    group_size: int
    response_pages: int  # of one response at the limit
    prompt_pages: int  # of all prompts
    longest_prompt_pages: int
    page_tokens: int


@dataclass(frozen=True)
class CacheShape:
    """The pool has `pages`, of which `usable` may hold tokens. The last of `rungs` holds all.

    In a `recurrent` model, each row of the top rung also has a slot for its states. With `shared_readers`,
    attention is fused, and reads a prompt for that many rows at once. With `window_pages`, the layers that
    have a sliding window have pools of that size, in which a prompt or a response keeps `pages_in_window`.
    """

    pages: int
    usable: int
    page_tokens: int
    group_size: int
    rungs: tuple[Rung, ...]
    recurrent: bool = False
    shared_readers: int = 0
    window_pages: int = 0
    pages_in_window: int = 0

    def bytes(self, spec: Spec, dtype: Any) -> int:
        saved = (self.pages - (self.window_pages or self.pages)) * _windowed_token_bytes(spec, dtype)
        return self.page_tokens * (self.pages * token_bytes(spec, dtype) - saved)

    def place_of(self, needs: Sequence[int]) -> int:
        """That of the first rung with room for these rows and pages. Smaller rungs come first."""
        return next(place for place, rung in enumerate(self.rungs) if all(map(operator.le, needs, rung)))


def page_tokens(platform: str, max_new_tokens: int) -> int:
    """A CPU is faster on fewer, longer pages, as long as responses can fill them."""
    return min(64, max(32, power_of_two(max_new_tokens))) if platform == "cpu" else 128


def token_bytes(spec: Spec, dtype: Any) -> int:
    """One token's keys and values in all layers."""
    return _bytes_in(spec.shapes[: spec.cached_layers] or [spec] * spec.attention_layers, dtype)


def _windowed_token_bytes(spec: Spec, dtype: Any) -> int:
    """The part of `token_bytes` that lies in layers with a sliding window."""
    layers = [spec.of_layer(n) for n in range(spec.cached_layers) if spec.windows[n] < NO_WINDOW]
    return _bytes_in(layers, dtype)


def _bytes_in(layers: Sequence[Spec | LayerShape], dtype: Any) -> int:
    return 2 * sum(each.kv_heads * each.head_width for each in layers) * np.dtype(dtype).itemsize


def pages_in_window(window: int, page_tokens: int) -> int:
    """The most pages that a burst's tokens and their windows can touch."""
    return -(-(window + BURST - 2) // page_tokens) + 1


def state_bytes(spec: Spec, dtype: Any) -> int:
    """One row's states in all recurrent layers."""
    if not (shape := spec.recurrence):
        return 0
    memory = shape.value_heads * shape.key_width * shape.value_width
    recent = (shape.taps - 1) * shape.channels
    return (spec.layers - spec.attention_layers) * (4 * memory + np.dtype(dtype).itemsize * recent)


def rows_with_states(rows: int, spec: Spec, dtype: Any, free_bytes: float) -> int:
    """`rows`, or a power of two whose recurrent states take at most a third of the free memory."""
    fitting = int(free_bytes / 3 // state_bytes(spec, dtype)) if spec.recurrence else rows * 2
    return min(rows, 1 << max(0, fitting.bit_length() - 1))


def most_forks(stream_tokens: int) -> int:
    """How many recurrent states one prefill on an accelerator may hand to rows. It is a power of two."""
    return max(4, power_of_two(stream_tokens // 128 + 1) // 2)


def most_rows(rows: int, platform: str) -> int:
    """How many of `rows` are decoded at once. Past these counts, more rows are no faster for each token."""
    return min(power_of_two(rows), 128 if platform == "cpu" else 512)


def cpu_cache_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4


def cpu_cache_tokens(spec: Spec, dtype: Any) -> int:
    return min(_CPU_CACHE_TOKENS, cpu_cache_bytes() // token_bytes(spec, pool_type(dtype, "cpu")))


def widens(dtype: Any, generation: int) -> bool:
    """Whether this generation of NVIDIA GPU converts each product's operands to float32, as a T4 does."""
    return np.dtype(dtype).itemsize == 2 and 0 < generation < 8


def working_bytes(
    spec: Spec, dtype: Any, stream_tokens: int, rows: int, tensor: int = 1, generation: int = 0
) -> float:
    """What sampling needs on an accelerator, besides the weights and the pages.

    `spec` is the whole model's, of which a device has one part in `tensor`.
    """
    size, part = np.dtype(dtype).itemsize, part_of_spec(spec, tensor)
    activations = size * max(
        3 * each.mlp_width + 10 * each.heads * each.head_width for each in part.of_stacks
    )
    activations += size * 3 * spec.layers * spec.per_layer_width
    activations += size * 4 * spec.routing.active * spec.width if spec.routing else 0
    activations += 4 * 10 * part.recurrence.channels if part.recurrence else 0
    prefill = stream_tokens * (token_bytes(part, dtype) + activations) + size * spec.vocabulary * spec.width
    if (
        tensor > 1 or spec.routing
    ):  # the whole layer that a prefill has gathered is then large beside the rest
        prefill += 2 * size * parameter_count(spec) / spec.layers
    # A prefill holds the states that it forks beside those of the rows.
    states = (rows + min(rows, most_forks(stream_tokens))) * state_bytes(part, dtype)
    head = 4 * part.vocabulary * spec.width if widens(dtype, generation) else 0
    return states + max(prefill, head + 3 * 4 * rows * spec.vocabulary)


def accelerator_cache_tokens(spec: Spec, dtype: Any, free_bytes: float, working: float) -> int:
    """Rounded down to four binary digits, so that a small change in free memory compiles nothing."""
    tokens = max(0, int((free_bytes * (1 - _SPARE) - working) // token_bytes(spec, dtype)))
    return tokens - tokens % (1 << max(0, tokens.bit_length() - 4))


def least_pages(demand: Demand) -> int:
    """Room for one response with its prompt."""
    return demand.response_pages + power_of_two(demand.longest_prompt_pages)


def cache_shape(
    spec: Spec, demand: Demand, most_tokens: int, platform: str, fused: bool = False
) -> CacheShape:
    """No larger than the demand could fill, and no smaller than one response with its prompt.

    It takes at most the memory that `most_tokens` would take in all layers.
    """
    size, rows = demand.page_tokens, most_rows(demand.rows, platform)
    # Prompts count as at least half a page a row, so that most batches of a run agree on their shapes.
    prompts, responses = max(power_of_two(demand.prompt_pages), rows // 2), rows * demand.response_pages
    budget = max(most_tokens // size, least_pages(demand))
    chunk = CPU_CHUNK if platform == "cpu" else 1
    usable = min(budget, _coarse(prompts + responses))
    kept = pages_in_window(max((each for each in spec.windows if each < NO_WINDOW), default=NO_WINDOW), size)
    window_pages = round_up(_coarse(min(prompts, rows * kept) + min(responses, rows * kept)), chunk)
    if window_pages < usable:  # the other layers get the memory that those with a window do not need
        windowed = _windowed_token_bytes(spec, np.int8)
        others = token_bytes(spec, np.int8) - windowed
        spare = (budget - window_pages) * windowed // others if others else math.inf
        usable = int(min(budget + spare, _coarse(prompts + responses)))
    else:
        window_pages = kept = 0
    pages = round_up(usable, chunk)
    if platform == "cpu" or fused:  # both read only the used pages, so their shapes differ only in rows
        counts = [count for count in (_ACCELERATOR_ROWS if fused else _CPU_ROWS) if count < rows] + [rows]
        rungs = tuple(Rung(count, pages, pages) for count in counts)
    else:
        top = Rung(rows, min(responses, usable), min(prompts, usable))
        rungs = _ladder(top, spec, token_bytes(spec, np.float16) * size)
    readers = min(most_readers(each.heads, each.kv_heads) for each in spec.of_stacks) if fused else 0
    return CacheShape(
        pages, usable, size, demand.group_size, rungs, bool(spec.recurrence), readers, window_pages, kept
    )


def _coarse(pages: int) -> int:
    """Rounds up to 2, 3, 4, 6, 8, 12..."""
    return round_up(pages, max(1, power_of_two(pages) // 4))


def _ladder(top: Rung, spec: Spec, page_bytes: int) -> tuple[Rung, ...]:
    """Every mix of a few counts of response pages, of prompt pages and of rows. Only some get compiled."""
    fixed_pages = (2 * parameter_count(spec) + _LAUNCH_BYTES * spec.layers) / page_bytes
    all_rows = [count for count in _ACCELERATOR_ROWS if count < top.rows] + [top.rows]
    rungs = []
    for responses in _spaced(top.response_pages, fixed_pages / _RESPONSE_PAGE_COST, _RESPONSES_RATIO):
        others = fixed_pages + responses * _RESPONSE_PAGE_COST
        for prompts in _spaced(top.prompt_pages, others / _PROMPT_PAGE_COST, _PROMPTS_RATIO):
            rungs += [Rung(rows, responses, prompts) for rows in all_rows]
    return tuple(rungs)


def _spaced(most: int, others: float, least_ratio: float) -> list[int]:
    """Counts of pages up to `most`, from each of which to the next a token's time grows by one ratio.

    All its other work takes as long as `others` pages.
    """
    span = 1 + most / others
    steps = int(np.clip(math.log(span, least_ratio), 1, _MOST_COUNTS))
    return sorted({most, *(math.ceil(others * (span ** (step / steps) - 1)) for step in range(1, steps))})
