"""What can be checked of the GPU and TPU path without either."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from cort_jax.engine import cudnn, decode, forward, update
from cort_jax.engine.attention import blockwise_attention, find_blocks
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.objective import Objective, Signals
from cort_jax.engine.stream import Slice, Stream, TokenGroup, pack
from cort_jax.errors import UserError
from cort_jax.models.spec import NO_WINDOW, read_spec
from cort_jax.models.weights import abstract_decoder
from tests.tiny_models import write_config

GROUPS = [
    TokenGroup(range(20), [range(9), range(1), range(30)]),
    TokenGroup([5], [range(7)]),
    TokenGroup(range(11), [range(17), range(4)]),
]
SLICES = [Slice(0, (0, 1, 2)), Slice(1, (0,)), Slice(2, (0, 1))]


@pytest.fixture
def spec(tmp_path):
    sizes = {"hidden_size": 896, "num_attention_heads": 14, "intermediate_size": 4864, "vocab_size": 151_936}
    return read_spec(write_config(tmp_path, "qwen3", head_dim=64, **sizes))


def shaped(*shape, dtype=jnp.int32):
    return jax.ShapeDtypeStruct(shape, dtype)


def programs(spec, rows=None):
    """Each step function with abstract arguments, under the defaults of whatever backend JAX names."""
    config = EngineConfig()
    compute = forward.Compute(config.compute_type, 151_665, config.block)
    decoder, length = abstract_decoder(spec), config.pass_budget
    stream, signals = Stream(*[shaped(length)] * 6, rows), Signals(*[shaped(length, dtype=jnp.float32)] * 6)
    state = update.State(decoder, jax.eval_shape(optax.scale_by_adam().init, decoder))
    weights, prefill, score, accumulate = (
        functools.partial(function, compute=compute)
        for function in (decode.sampling_weights, decode.prefill, forward.score, update.accumulate)
    )
    prompts = jax.eval_shape(prefill, decoder, stream._replace(rows=None), shaped(16, 512))
    responses = jax.eval_shape(decode.empty_cache, prompts, shaped(16, 8, 512))
    inputs = decode.Rows(
        shaped(16), shaped(16, 8), shaped(16, 8, dtype=bool), shaped(16, 8, 2, dtype="uint32")
    )
    burst = functools.partial(decode.decode_burst, rule=decode.Rule(False, 50, 0.99, (1, 2)), compute=compute)
    return {
        "prefill": (prefill, decoder, stream, shaped(16, 512)),
        "decode": (
            burst,
            jax.eval_shape(weights, decoder),
            decode.Clock(0, 16, 0, 1.0),
            responses,
            prompts,
            inputs,
        ),
        "replay": (score, decoder, 1.0, stream),
        "gradient": (accumulate, decoder, Objective(), decoder, stream, signals),
        "dpo": (accumulate, decoder, Objective(kind="dpo"), decoder, stream, signals),
        "apply": (update.apply_gradients, state, update.AdamW(1e-6), decoder),
    }


def lowered(program, platform, **options):
    function, *arguments = program
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*structure.unflatten(leaves))))
    return jax.export.export(flat, platforms=[platform], **options)(*leaves).mlir_module()


@pytest.mark.parametrize(("platform", "backend"), [("cuda", "gpu"), ("tpu", "tpu")])
def test_every_program_lowers_in_bfloat16_and_holds_no_whole_logits_or_scores(
    spec, monkeypatch, platform, backend
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    for name, program in programs(spec).items():
        text = lowered(program, platform)
        assert ("xbf16>" in text) == (name != "apply"), name
        assert "8192x151" not in text, name
        assert "8192x8192" not in text, name


def test_replay_and_gradient_lower_to_cudnn(spec, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91_200)
    targets = ["__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"]
    checks = [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]
    found = programs(spec, cudnn.Rows(shaped(16, 1024), shaped(8192)))
    assert targets[0] in lowered(found["replay"], "cuda", disabled_checks=checks)
    assert targets[1] in lowered(found["gradient"], "cuda", disabled_checks=checks)


@pytest.mark.parametrize("window", [NO_WINDOW, 6])
def test_cudnns_rows_give_the_blockwise_values_and_gradients(monkeypatch, window):
    monkeypatch.setattr(cudnn, "IMPLEMENTATION", "xla")
    [packed] = cudnn.with_rows([pack(GROUPS, SLICES, 112)])
    stream, rng = jax.tree.map(jnp.asarray, packed.stream), np.random.default_rng(0)
    q, k, v, cotangent = (rng.standard_normal((112, heads, 8), np.float32) for heads in (4, 2, 2, 4))
    used = max(span.stop for span in packed.prompts.values())

    def run(attend):
        mixed, backward = jax.vjp(lambda *inputs: attend(*inputs)[:used], q, k, v)
        return mixed, *backward(cotangent[:used])

    by_rows = jax.jit(lambda: run(lambda *x: cudnn.row_attention(*x, stream.rows, window)))()
    by_blocks = jax.jit(lambda: run(lambda *x: blockwise_attention(*x, find_blocks(stream, 16), window)))()
    for ours, expected in zip(by_rows, by_blocks, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_rows_that_would_be_mostly_padding_are_not_used():
    groups = [TokenGroup(range(600), [[1]]), TokenGroup([1, 2], [[1]] * 40)]
    [packed] = cudnn.with_rows([pack(groups, [Slice(0, (0,)), Slice(1, tuple(range(40)))], 704)])
    assert packed.stream.rows is None


def test_cudnn_is_refused_where_it_cannot_run(spec):
    assert not cudnn.use_cudnn(EngineConfig(dtype="bfloat16"), spec)
    with pytest.raises(UserError, match="NVIDIA GPU"):
        cudnn.use_cudnn(EngineConfig(dtype="bfloat16", attention="cudnn"), spec)


def test_attentions_memory_grows_linearly_with_length():
    def temporary(length):
        def total(q, k, v, stream):
            return blockwise_attention(q, k, v, find_blocks(stream, 512), NO_WINDOW).sum()

        q, k = shaped(length, 4, 64, dtype=jnp.float32), shaped(length, 2, 64, dtype=jnp.float32)
        program = jax.jit(jax.grad(total, (0, 1, 2))).lower(q, k, k, Stream(*[shaped(length)] * 6))
        return program.compile().memory_analysis().temp_size_in_bytes

    assert temporary(32_768) < 4.2 * temporary(8192)
