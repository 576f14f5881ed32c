"""Each family on a real GPU, against float32 on the CPU.

In bfloat16, these sharp random models lose up to a third of their gradient to rounding, in `transformers`
too. So there the GPU is held to the CPU's own error in that type, and the tight check is in float32.

CORT_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false pytest -n 4 tests/engine/test_on_a_gpu.py
"""

import os
from dataclasses import replace

import jax
import numpy as np
import pytest

from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.families import read_spec
from cort_jax.models.spec import Lora
from cort_jax.models.weights import build_decoder
from tests.engine import plain
from tests.tiny_models import TOKENS, random_tensors, write_config

pytestmark = pytest.mark.skipif(not os.environ.get("CORT_TEST_GPU"), reason="set CORT_TEST_GPU on a GPU")

PROMPTS = [list(range(150)), [7], list(range(9, 40))]
LENGTHS = [[200, 9, 140], [1, 60, 33], [17, 130, 5]]
WIDE = {"hidden_size": 128, "head_dim": 32}
# Every expert is chosen, since rounding would change a choice between near ties.
EXPERTS = {"moe_intermediate_size": 64, "num_experts_per_tok": 6}
LORA = Lora(4, 8.0, ("down_proj", "q_proj", "v_proj"))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize(
    ("variant", "changes", "of_spec", "kind"),
    [
        ("qwen3", {}, {"lora": LORA, "quantize": "int4"}, "pmap"),
        ("gemma3", {"head_dim": 256, "query_pre_attn_scalar": 256}, {}, "fsdp"),
        ("qwen3_5_moe", EXPERTS, {}, "pmap"),
        ("gpt_oss", EXPERTS, {}, "fsdp"),
        ("gemma4_shared_keys", {"global_head_dim": 64}, {}, "pmap"),
    ],
)
def test_samples_scores_and_gradients_are_those_of_the_cpu(tmp_path, variant, changes, of_spec, kind, dtype):
    spec = replace(read_spec(write_config(tmp_path, variant, **WIDE | changes)), **of_spec)
    config = EngineConfig(micro_batch_tokens=1024, buckets=1, cache_tokens=1024, dtype=dtype)
    gpu = (
        Devices(jax.devices("gpu")[:1])
        if kind == "pmap"
        else MeshDevices(jax.devices("gpu")[:1], sharded=True)
    )
    cpu = Devices(jax.devices("cpu")[:1])
    decoders = {each: build_decoder(spec, random_tensors(spec).get, each.place) for each in (gpu, cpu)}
    kernels = "fused" if dtype == "bfloat16" else "plain"
    sampler = Sampler(TOKENS, (), config.model_copy(update={"kernels": kernels}), gpu)
    precision = "highest" if dtype == "float32" else None
    with jax.default_matmul_precision(precision):
        drawn = sampler.sample(decoders[gpu], PROMPTS, 3, Sampling(200, lengths=LENGTHS), [0])
    groups = [
        TokenGroup(prompt, [each.tokens for each in own]) for prompt, own in zip(PROMPTS, drawn, strict=True)
    ]
    inputs = {key: LossInputs(key[1] - 0.7, 1.0) for key in np.ndindex(3, 3)}

    def results(devices, dtype):
        passes = Passes(spec, TOKENS, config.model_copy(update={"dtype": dtype}), devices)
        with jax.default_matmul_precision(precision):
            logp = passes.score(decoders[devices], groups, 1.0)
            grads = plain.summed(passes.gradients(decoders[devices], groups, inputs, LossSettings())[0])
        return np.concatenate([logp[key] for key in inputs]), np.concatenate(
            [x.ravel() for x in grads.values()]
        )

    expected_logp, expected_grads = results(cpu, "float32")

    def errors(logp, grads):
        relative = np.linalg.norm(grads - expected_grads) / np.linalg.norm(expected_grads)
        return np.array([abs(logp - expected_logp).mean(), relative])

    limits = 1.5 * errors(*results(cpu, dtype)) if dtype == "bfloat16" else np.array([1e-4, 1e-3])
    found = errors(*results(gpu, dtype))
    sampled = abs(np.concatenate([each.logp for own in drawn for each in own]) - expected_logp).mean()
    print(f"sampled {sampled}, scored and gradients {found}, limits {limits}")
    assert sampled < limits[0] and all(found < limits)
