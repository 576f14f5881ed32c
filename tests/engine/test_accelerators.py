"""What can be checked of the GPU and TPU path without either. `benchmarks/h100.py` also compiles it."""

import functools
import os
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cort_jax.algorithms.config import OptimConfig
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.bench.workload import SHAPES
from cort_jax.engine import cudnn, decode, forward, startup, update
from cort_jax.engine.attention import blockwise_attention, find_blocks
from cort_jax.engine.attention_kernel import announce_attention, device_kernel, model_kernel, widest_head
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.paged_attention import PageTable
from cort_jax.engine.splash import splash_attention
from cort_jax.engine.stream import Slice, Stream, TokenGroup, pack
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.errors import UserError
from cort_jax.models.spec import NO_WINDOW
from cort_jax.models.weights import abstract_decoder

GROUPS = [
    TokenGroup(range(120), [range(9), range(1), range(130)]),
    TokenGroup([5], [range(7)]),
    TokenGroup(range(11), [range(67), range(4)]),
]
SLICES = [Slice(0, (0, 1, 2)), Slice(1, (0,)), Slice(2, (0, 1))]
SPEC = replace(SHAPES["qwen2.5-0.5b"], windows=(NO_WINDOW,) * 2)
LAYOUT = ((1, 4096), (16, 1024))


def shaped(*shape, dtype=jnp.int32):
    return jax.ShapeDtypeStruct(shape, dtype)


def programs(platform, kernel):
    """Each step function with abstract arguments."""
    compute = forward.Compute(jnp.dtype("bfloat16"), 151_665, 512, platform=platform, attention=kernel)
    decoder, packed = abstract_decoder(SPEC), pack(GROUPS, SLICES, 8192)
    stream = (cudnn.with_rows(packed, LAYOUT) if kernel == "cudnn" else packed).stream
    signals = LossInputs(*[shaped(8192, dtype=jnp.float32)] * 4)
    adamw = Optimizer(OptimConfig(), 1)
    state = update.State(decoder, adamw.abstract_state(SPEC))
    weights, prefill, score, accumulate = (
        functools.partial(function, compute=compute)
        for function in (decode.sampling_weights, decode.prefill, forward.score, update.accumulate)
    )
    cache = jax.eval_shape(
        functools.partial(decode.empty_cache, spec=SPEC, compute=compute), [shaped(500, 128)], shaped(64)
    )
    tables = tuple(PageTable(shaped(n, q), shaped(n), shaped(n), shaped(2)) for n, q in ((300, 1), (40, 8)))
    batch = decode.Batch(*[shaped(64)] * 4, shaped(64, 2, dtype="uint32"), shaped(64, 16), tables, 0)
    burst = functools.partial(
        decode.decode_burst, choice=decode.TokenChoice(False, 50, 0.99, (1, 2)), compute=compute
    )
    return {
        "prefill": (prefill, decoder, cache, stream, [shaped(8192)]),
        "decode": (burst, jax.eval_shape(weights, decoder), cache, batch, 1.0, 0),
        "replay": (score, decoder, 1.0, stream),
        "gradient": (accumulate, decoder, LossSettings(), decoder, stream, signals),
        "dpo": (accumulate, decoder, LossSettings(kind="dpo"), decoder, stream, signals),
        "apply": (functools.partial(update.apply_gradients, platform=platform), state, adamw.rule(), decoder),
    }


def lowered(program, platform):
    function, *arguments = program
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def test_every_program_lowers_for_a_gpu_and_cudnn_runs_forward_once(monkeypatch):
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91_200)
    texts = {name: lowered(program, "cuda") for name, program in programs("gpu", "cudnn").items()}
    for name, text in texts.items():
        assert ("xbf16>" in text) == (name != "apply"), name
        assert "8192x151" not in text and "8192x8192" not in text, name
    for name, calls in {"prefill": 2, "replay": 2, "gradient": 4}.items():
        assert texts[name].count("fmhaSoftmax") == calls, name
    assert "stablehlo.case" not in texts["apply"]


def test_adamw_copies_none_of_its_state_on_a_cpu():
    function, state, *others = programs("cpu", "blockwise")["apply"]
    memory = jax.jit(function, donate_argnums=0).lower(state, *others).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 0.01 * memory.alias_size_in_bytes


def live_kernels(text):
    """JAX leaves in a kernel whose results nothing reads, and XLA removes it."""
    assert not re.search(r"tpu_custom_call.*has_side_effect = true", text)
    return sum(
        f"{name}#" in function
        for function in text.split("func.func")
        for name in re.findall(r"(%\d+):\d+ = stablehlo.custom_call @tpu_custom_call", function)
    )


def test_every_program_lowers_for_a_tpu_and_splash_runs_forward_once():
    calls = {name: live_kernels(lowered(each, "tpu")) for name, each in programs("tpu", "splash").items()}
    assert calls == {"prefill": 1, "decode": 0, "replay": 1, "gradient": 3, "dpo": 3, "apply": 0}


@pytest.mark.parametrize("window", [NO_WINDOW, 6])
@pytest.mark.parametrize("kernel", ["cudnn", "splash"])
def test_the_kernels_give_the_blockwise_values_and_gradients(monkeypatch, kernel, window):
    monkeypatch.setattr(cudnn, "IMPLEMENTATION", "xla")
    packed, rng = pack(GROUPS, SLICES, 384), np.random.default_rng(0)
    rows = cudnn.with_rows(packed, ((1, 256), (2, 128), (4, 120))).stream.rows
    q, k, v, cotangent = (rng.standard_normal((384, heads, 8), np.float32) for heads in (4, 2, 2, 4))
    used = max(span.stop for span in packed.prompts.values())

    def run(attend):
        mixed, backward = jax.vjp(lambda *inputs: attend(*inputs)[:used], q, k, v)
        return mixed, *backward(cotangent[:used])

    def fast(stream, rows):
        if kernel == "splash":
            return run(splash_attention(stream, window, 128, interpret=True))
        return run(lambda *x: cudnn.row_attention(*x, rows, window))

    blocks = jax.jit(lambda stream: run(lambda *x: blockwise_attention(*x, find_blocks(stream, 16), window)))
    for ours, expected in zip(jax.jit(fast)(packed.stream, rows), blocks(packed.stream), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-5)


@pytest.mark.parametrize(
    ("platform", "capability", "settings", "changes", "kernel", "lack"),
    [
        ("cpu", None, {}, {}, "blockwise", None),
        ("gpu", "9.0", {}, {}, "cudnn", None),
        ("gpu", "10.0", {"attention": "blockwise"}, {}, "blockwise", None),
        ("gpu", "7.5", {}, {}, "blockwise", "Ampere"),
        ("gpu", "gfx942", {}, {}, "blockwise", "NVIDIA"),
        ("gpu", "8.0", {"dtype": "float32"}, {}, "blockwise", "bfloat16"),
        ("gpu", "8.0", {}, {"head_width": 256}, "blockwise", "head width"),
        ("gpu", "10.0", {}, {"head_width": 256}, "blockwise", "head width"),
        ("gpu", "12.0", {}, {"head_width": 256}, "blockwise", "head width"),
        ("gpu", "12.0", {}, {"head_width": 128}, "cudnn", None),
        ("gpu", "9.0", {}, {"sinks": True}, "blockwise", "sinks"),
        ("gpu", "9.0", {}, {"head_width": 256, "windows": (8, NO_WINDOW)}, "cudnn", None),
        ("tpu", None, {}, {}, "splash", None),
        ("tpu", None, {}, {"windows": (8, NO_WINDOW)}, "splash", None),
    ],
)
def test_no_fallback_is_silent(caplog, platform, capability, settings, changes, kernel, lack):
    device, spec = SimpleNamespace(platform=platform, compute_capability=capability), replace(SPEC, **changes)
    config, devices = EngineConfig(**settings), SimpleNamespace(devices=[device])
    assert model_kernel(device_kernel(config, device), spec, widest_head(device)) == kernel
    announce_attention(config, spec, devices)
    assert [lack in message for message in caplog.messages] == [True] * bool(lack)
    if lack:
        with pytest.raises(UserError, match=lack):
            asked = EngineConfig(**settings, attention="cudnn" if platform == "gpu" else "splash")
            announce_attention(asked, spec, devices)


@pytest.mark.parametrize("given", [None, "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"])
def test_jax_gets_the_share_of_a_gpu_that_the_plan_counts_on(monkeypatch, given):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    monkeypatch.setattr(os, "environ", {given: "0.5"} if given else {})
    startup.claim_gpu_memory()
    assert (
        generate_pjrt_gpu_plugin_options()["memory_fraction"]
        == startup.gpu_share()
        == (0.5 if given else 0.9)
    )


def test_several_hosts_share_a_compile_cache_unless_the_user_placed_it(tmp_path):
    script = (
        "import jax; from cort_jax.engine.startup import cache_compiles as c; c(); c('shared'); c();"
        "print(jax.config.jax_compilation_cache_dir); jax.config.update('jax_compilation_cache_dir', 'mine');"
        "c('shared'); print(jax.config.jax_compilation_cache_dir)"
    )
    environment = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [
        b"shared",
        b"mine",
    ]


def test_attentions_memory_grows_linearly_with_length():
    def temporary(length):
        def total(q, k, v, stream):
            return blockwise_attention(q, k, v, find_blocks(stream, 512), NO_WINDOW).sum()

        q, k = shaped(length, 4, 64, dtype=jnp.float32), shaped(length, 2, 64, dtype=jnp.float32)
        program = jax.jit(jax.grad(total, (0, 1, 2))).lower(q, k, k, Stream(*[shaped(length)] * 6))
        return program.compile().memory_analysis().temp_size_in_bytes

    assert temporary(32_768) < 4.2 * temporary(8192)
