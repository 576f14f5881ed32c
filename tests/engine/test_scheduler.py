"""The scheduler against a cache of labels: every row must see its own tokens, once each, and nothing else."""

from collections import Counter
from dataclasses import replace
from operator import itemgetter

import numpy as np
import pytest

from cort_jax.bench.workload import SHAPES
from cort_jax.engine.cache_shapes import (
    CacheShape,
    Demand,
    Rung,
    accelerator_cache_tokens,
    cache_shape,
    token_bytes,
)
from cort_jax.engine.decode import BURST
from cort_jax.engine.micro_batches import MicroBatching
from cort_jax.engine.scheduler import Scheduler
from cort_jax.engine.trajectory import Trajectory
from cort_jax.models.spec import NO_WINDOW

PAGE, LIMIT, GROUP = 24, 200, 5


def seen_by(row, batch, cache):
    """The labels that the tables let a row read at its first step, by position."""
    found = []
    for table, pages in zip(batch.tables, (cache, cache[-len(batch.tables[1].first) :]), strict=True):
        for page in np.nonzero((table.readers == row).any(1))[0]:
            assert table.used[0] <= page < table.used[1]
            count = np.clip(min(table.filled[page], batch.position[row] - table.first[page]), 0, PAGE)
            found += enumerate(pages[page, :count].tolist(), table.first[page])
    return [label for _, label in sorted(found)]


@pytest.mark.parametrize(("pages", "rows"), [(13, 4), (30, 16), (400, 8), (400, 64)])
@pytest.mark.parametrize("seed", range(3))
def test_every_row_reads_its_own_tokens_through_waits_moves_and_preemption(pages, rows, seed):
    rng, labels = np.random.default_rng(seed), iter(range(1, 10**6))
    prompts = [[next(labels) for _ in range(size)] for size in (1, 97, *rng.integers(2, 90, 6))]
    samples = [
        (g, Trajectory(np.zeros(2), int(rng.integers(1, LIMIT + 1)))) for g in range(8) for _ in range(GROUP)
    ]
    rung = Rung(rows, pages, pages)
    scheduler = Scheduler(LIMIT, CacheShape(pages, pages, PAGE, GROUP, (rung,)))
    late = [(prompt, [each for g, each in samples if g == group]) for group, prompt in enumerate(prompts)]
    cancelled = set()
    flat, events = np.zeros(pages * PAGE + 1, int), Counter()
    cache = flat[:-1].reshape(pages, PAGE)
    while late or scheduler.load:
        for _ in range(min(len(late), 3)):
            scheduler.add(*late.pop(0), None)
        if len(cancelled) < 3 and len(scheduler.running) > 1:
            gone = {scheduler.running[0].trajectory, samples[-1][1] if not late else None} - {
                None,
                *cancelled,
            }
            scheduler.cancel(gone)
            cancelled |= {each for each in gone if not each.ended}
        for source, target in scheduler.make_room()[0]:
            cache[target] = cache[source]
            events["moved"] += 1
        prefills = scheduler.admit()
        events["resumed"] += sum(len(prefill.resumed) for prefill in prefills)
        for [packed] in MicroBatching(128, 16).own_rounds([list(map(scheduler.token_group, prefills))]):
            flat[scheduler.prefill_slots(prefills, packed)[0]] = packed.stream.tokens
        batch, steps = scheduler.batch(rung, 0), rng.integers(1, BURST + 1)
        assert scheduler.needs.response_pages + scheduler.needs.prompt_pages <= pages
        for row, (_, group, _, sample, _) in enumerate(scheduler.running):
            assert [*seen_by(row, batch, cache), batch.token[row]] == prompts[group] + sample.tokens
        for row, (_, _, _, sample, _) in enumerate(scheduler.running):
            new = [next(labels) for _ in range(BURST)]
            flat[batch.slots[row]] = [batch.token[row], *new[:-1]]  # the device writes on after a row's end
            sample.tokens += new[: min(steps, batch.room[row])]
        events["finished"] += len(scheduler.retire())
    assert cancelled and all((len(each.tokens) == each.limit) != (each in cancelled) for _, each in samples)
    assert events["finished"] == len(samples) - len(cancelled) and events["moved"]
    assert bool(events["resumed"]) == (pages < 400)


def test_layers_with_a_window_keep_only_its_pages_and_the_others_get_their_memory():
    """Gemma 3's pattern, for 32 responses of 4,096 tokens."""
    whole = SHAPES["qwen3-4b"]
    spec = replace(whole, windows=(*[1024] * 5, NO_WINDOW) * 6)
    demand = Demand(32, 8, 32, 16, 4, 128)
    budget = 500 * 128 * token_bytes(spec, "bfloat16")
    before, found = (cache_shape(each, demand, 500 * 128, "gpu") for each in (whole, spec))
    assert (before.usable, before.window_pages, before.bytes(whole, "bfloat16")) == (500, 0, budget)
    assert (found.window_pages, found.pages_in_window, found.usable) == (384, 10, 500 + 116 * 5)
    assert found.bytes(spec, "bfloat16") == budget


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "demand", [Demand(512, 8, 32, 150, 16, 128), Demand(3, 3, 1, 0, 0, 128), Demand(900, 1, 1, 9000, 40, 128)]
)
@pytest.mark.parametrize("tokens", [0, 50_000, 10**7])
def test_an_accelerators_ladder_is_short_and_its_top_holds_whatever_fits_the_cache(shape, demand, tokens):
    found = cache_shape(SHAPES[shape], demand, tokens, "gpu")
    rows, responses, prompts = found.rungs[-1]
    assert len({rung.response_pages for rung in found.rungs}) <= 16
    for needs in np.random.default_rng(0).integers(np.add(found.rungs[-1], 1), size=(5, 3)):
        roomy = [rung for rung in found.rungs if (needs <= rung).all()]
        assert found.rungs[found.place_of(needs)] == min(roomy, key=itemgetter(1, 2, 0))
    assert found.pages >= demand.response_pages + demand.longest_prompt_pages
    assert found.pages >= responses >= min(found.pages, rows * demand.response_pages)
    assert found.pages >= prompts >= min(found.pages, demand.prompt_pages)


def test_the_default_cache_takes_most_of_the_free_memory_and_no_more():
    token = 2 * 36 * 8 * 128 * 2
    for gib in (10, 33.3, 60):
        tokens = accelerator_cache_tokens(SHAPES["qwen3-4b"], "bfloat16", gib * 2**30, 2**30)
        assert 0.8 < tokens * token / ((gib - 1) * 2**30) < 1
    assert accelerator_cache_tokens(SHAPES["qwen3-4b"], "bfloat16", 2**29, 2**30) == 0
