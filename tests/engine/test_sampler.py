import functools
import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.special import softmax

from cort_jax.engine.choose import choose_token
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.decode import move_pages
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.weights import build_decoder
from cort_jax.runs.progress import Progress
from tests.engine import plain
from tests.tiny_models import TOKENS, random_tensors

PROMPTS = ((5, 6, 7, 8, 9, 10, 11), (200,), tuple(range(30, 55)))
STOPS = (3, 25, 50, 75, 120, 170, 230, 258)
LONG = Sampling(96, temperature=0.9)


@functools.cache
def sampler(stops, devices, **settings):
    return Sampler(TOKENS, stops, EngineConfig(**settings), plain.on(devices))


def sample(spec, sampling, prompts=PROMPTS, count=5, *, seed=(0,), stops=STOPS, devices=1, **settings):
    decoder = build_decoder(spec, random_tensors(spec).get, plain.on(devices).place)
    groups = sampler(stops, devices, **settings).sample(decoder, prompts, count, sampling, seed)
    assert [len(group) for group in groups] == [count] * len(prompts)
    return [each for group in groups for each in group]


def tokens(samples):
    return [list(each.tokens) for each in samples]


def up_to(response, ends):
    return next((response[:n] for n in range(1, len(response) + 1) if ends(response[:n])), response)


def plain_distributions(spec, samples, sampling):
    pairs = [(PROMPTS[index // 5], each.tokens) for index, each in enumerate(samples)]
    inputs, places, *_ = plain.padded(pairs, 96)
    rows = np.asarray(plain.distributions(random_tensors(spec), inputs, places, sampling.temperature))
    return [row[: len(each.tokens)] for row, each in zip(rows, samples, strict=True)]


@pytest.fixture(scope="module")
def endless(spec):
    """Responses from a sampler that never stops, and so retires no row."""
    return tokens(sample(spec, LONG, stops=()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout", [{}, {"devices": 4}, {"cache_tokens": 320}], ids=["all_at_once", "four_devices", "small_cache"]
)
def test_samples_do_not_depend_on_devices_the_caches_size_or_retired_rows(spec, endless, layout):
    expected = [up_to(response, lambda start: start[-1] in STOPS) for response in endless]
    lengths = sorted(map(len, expected))
    assert lengths[0] < 16 and lengths[7] < 48 and lengths[-1] > 64  # rows retire, and the cache grows
    samples = sample(spec, LONG, **layout)
    assert tokens(samples) == expected
    assert [each.stopped for each in samples] == [response[-1] in STOPS for response in expected]
    for each, logp in zip(samples, plain_distributions(spec, samples, LONG), strict=True):
        np.testing.assert_allclose(each.logp, logp[np.arange(len(logp)), each.tokens], atol=1e-4)
        np.testing.assert_allclose(each.entropy, -(np.exp(logp) * logp).sum(1), atol=1e-4)


def test_ids_past_the_tokenizer_are_never_drawn(endless):
    assert 250 < np.max(endless) < TOKENS


def test_no_two_rows_devices_or_steps_share_their_randomness(spec):
    first, again, second = (
        tokens(sample(spec, LONG, PROMPTS[2:] * 3, seed=(step, 0), stops=())) for step in (0, 0, 1)
    )
    assert first == again
    assert len({tuple(response[:8]) for response in first + second}) == 30


def test_no_stop_token_comes_before_min_new_tokens(spec):
    stops = tuple(range(2, TOKENS))
    samples = sample(spec, Sampling(16, min_new_tokens=5), stops=stops)
    assert min(len(each.tokens) for each in samples) == 6
    assert {token for each in samples for token in each.tokens[:5]} == {0, 1}


def test_a_stop_string_ends_a_response_at_the_token_that_completes_it(spec, endless):
    wanted = [tuple(endless[0][15:17]), tuple(endless[7][2:4])]  # the first spans two bursts

    def holds_one(response):
        return any(pair in wanted for pair in itertools.pairwise(response))

    samples = sample(spec, Sampling(96, temperature=0.9, stops_at=holds_one), stops=())
    assert tokens(samples) == [up_to(response, holds_one) for response in endless]
    assert [each.stopped for each in samples] == list(map(holds_one, endless))


def truncated(probabilities, top_k, top_p):
    """The textbook way, by sorting."""
    order = np.argsort(-probabilities)[: top_k or None]
    kept = probabilities[order] / probabilities[order].sum()
    order = order[np.cumsum(kept) - kept < top_p]
    result = np.zeros_like(probabilities)
    result[order] = probabilities[order]
    return result / result.sum()


def assert_frequencies(drawn, probabilities):
    counts, expected = np.bincount(drawn, minlength=len(probabilities)), len(drawn) * probabilities
    assert not counts[expected == 0].any()
    assert np.all(np.abs(counts - expected) <= 4.5 * np.sqrt(expected) + 2)


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (5, 1), (0, 0.8), (20, 0.5), (0, 1e-6), (9999, 0.99)])
def test_top_k_and_top_p_frequencies_match_a_sorted_reference(top_k, top_p):
    logits = 2 * np.random.default_rng(0).standard_normal(700, np.float32)
    logits[::7], logits[-1] = -np.inf, 6
    draw = jax.jit(jax.vmap(lambda key: choose_token(key, jax.numpy.asarray(logits), top_k, top_p)))
    drawn = draw(jax.random.split(jax.random.key(0), 8000))
    assert_frequencies(np.asarray(drawn), truncated(softmax(logits.astype(float)), top_k, top_p))


def test_the_sampler_truncates_after_the_temperature_and_reports_untruncated_log_probabilities(spec):
    sampling = Sampling(1, temperature=0.5, top_k=12, top_p=0.8)
    samples = sample(spec, sampling, PROMPTS[:1], 2000)
    logp = plain_distributions(spec, samples[:15], sampling)[0][0]
    drawn = np.ravel(tokens(samples))
    assert_frequencies(drawn, truncated(np.exp(logp), 12, 0.8))
    np.testing.assert_allclose([each.logp[0] for each in samples], logp[drawn], atol=1e-4)


def test_bfloat16_decoding_stays_near_float32(spec):
    sampling = Sampling(16)
    samples = sample(spec, sampling, dtype="bfloat16")
    errors = [
        np.abs(each.logp - logp[np.arange(len(logp)), each.tokens]).max()
        for each, logp in zip(samples, plain_distributions(spec, samples, sampling), strict=True)
    ]
    assert 1e-4 < np.max(errors) < 0.15


def test_groups_are_handed_back_as_they_finish_with_the_same_samples(spec, endless):
    decoder = build_decoder(spec, random_tensors(spec).get, plain.on(1).place)
    lengths = [[96, 3, 3, 3, 3], [2] * 5, [40] * 5]
    seeds = [[(0, index, member) for member in range(5)] for index in range(3)]
    found = list(sampler((), 1).as_finished(decoder, PROMPTS, seeds, replace(LONG, lengths=lengths)))
    assert [index for index, _ in found] == [1, 2, 0]
    for index, samples in found:
        assert tokens(samples) == [endless[5 * index + m][:n] for m, n in enumerate(lengths[index])]


def test_a_cache_too_small_for_one_response_grows_and_says_so(spec, endless, caplog):
    samples = sample(spec, LONG, PROMPTS[:1], 1, stops=(), cache_tokens=10)
    assert tokens(samples) == endless[:1]
    assert "cache_tokens=10 cannot hold" in caplog.text


def test_uneven_lengths_compile_a_short_ladder_of_programs(spec):
    counts, lengths = [], set()
    with Progress() as progress:
        for step in range(20):
            before = progress.compiles
            lengths |= {len(each.tokens) for each in sample(spec, LONG, seed=(step,))}
            counts.append(progress.compiles - before)
    assert min(lengths) < 16 and max(lengths) > 64
    assert sum(counts) <= 8  # 4 row counts, the weights, the empty cache, prefill and moving pages
    assert not any(counts[3:])


def test_pages_move_in_a_cache_of_one_layer():
    """Its four arrays are as many as the arguments of `pmap`, which can mislead JAX."""
    keys = np.arange(3.0).reshape(1, 3, 1)
    move = plain.on(1).each(move_pages, shared=0, donated=1)
    [moved] = move([(keys, -keys)], np.array([[2]]), np.array([[0]]))
    assert [pool.tolist() for pool in moved] == [[[[2], [1], [2]]], [[[-2], [-1], [-2]]]]
