"""What the engine promises of Llama, for the families that have blocks of their own."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cort_jax
from cort_jax.engine import cache_shapes, cudnn, forward
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.micro_batches import MicroBatching
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.stream_loss import LossInputs, LossSettings
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.families import read_spec
from cort_jax.models.grouped import expert_outputs
from cort_jax.models.hub import load_decoder, open_model, write_model
from cort_jax.models.lora import remarks_on_targets
from cort_jax.models.spec import Lora
from cort_jax.models.stored_names import as_stored
from cort_jax.models.weights import build_decoder, named_tensors
from tests.engine import plain
from tests.models.comparison import PROMPT, RESPONSE, tolerance
from tests.tiny_models import TOKENS, VARIANTS, random_tensors, write_config, write_tiny_model
from tests.tiny_runs import Runs, column, lengths

NEW = ["smollm3", "olmo2", "granite4", "gemma3", "qwen3_moe", "qwen3_5", "qwen3_5_moe"]
NEW += ["olmo3", "gpt_oss", "gemma4_shared_keys", "gemma4_moe"]
GROUPS = [
    TokenGroup(PROMPT[:40], [RESPONSE, RESPONSE[:1], (RESPONSE * 2)[3:]]),
    TokenGroup([7], [RESPONSE[:5], RESPONSE[5:7]]),
    TokenGroup(PROMPT[:3], [RESPONSE[9:], RESPONSE[:2]]),
]
INPUTS = {
    (index, member): LossInputs(1 - index + 0.7 * member, 1.0)
    for index, group in enumerate(GROUPS)
    for member in range(len(group.responses))
}
PROMPTS = [PROMPT[:37], [7], PROMPT[5:8]]
STOPS = tuple(range(0, 256, 25))
LORA = Lora(2, 4.0, ("down_proj", "gate_proj", "k_proj", "o_proj", "q_proj", "up_proj", "v_proj"))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def gradients(spec, groups=GROUPS, inputs=INPUTS, **layout):
    passes, place = plain.engine(spec, **layout)
    return plain.summed(passes.gradients(place(random_tensors(spec)), groups, inputs, LossSettings())[0])


def samples(spec, devices, stops=(), limit=20, **settings):
    sampler = Sampler(TOKENS, stops, EngineConfig(micro_batch_tokens=128, buckets=1, **settings), devices)
    decoder = build_decoder(spec, random_tensors(spec).get, devices.place)
    return sampler.sample(decoder, PROMPTS, 4, Sampling(limit), [0])


def tokens(groups):
    return [[each.tokens for each in group] for group in groups]


@pytest.mark.slow
def test_a_recurrent_state_forks_with_the_gradient_of_responses_that_share_nothing(tmp_path):
    spec = read_spec(write_config(tmp_path, "qwen3_5_moe"))
    apart = [TokenGroup(GROUPS[index].prompt, [GROUPS[index].responses[member]]) for index, member in INPUTS]
    expected = gradients(spec, apart, {(index, 0): each for index, each in enumerate(INPUTS.values())})
    assert plain.relative_error(gradients(spec), expected) < 1e-4


@pytest.mark.peers
@pytest.mark.parametrize("variant", NEW)
def test_sharded_gradients_with_shared_prompts_are_those_of_a_plain_batch_in_torch(variant, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    folder = write_tiny_model(tmp_path, variant, pad_token_id=None)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    for (index, member), given in INPUTS.items():
        prompt, response = GROUPS[index].prompt, GROUPS[index].responses[member]
        logp = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        (-given.advantage * logp[range(len(response)), response].sum()).backward()
    expected = {name: weight.grad.numpy() for name, weight in model.named_parameters()}
    found = gradients(read_spec(folder), devices=2, tokens=96, kind="fsdp")
    if variant == "gpt_oss":
        found = dict(as_stored(read_spec(folder), found.items()))
    for name in [name for name in found if name.endswith("layer_scalar")]:  # torch holds it as a constant
        assert not found.pop(name).any()
    assert plain.relative_error(found, expected) < tolerance(variant)


@pytest.mark.parametrize(
    ("variant", "platform", "kernels"),
    [
        ("gemma3", "cpu", "plain"),
        slow("mistral_window", "gpu", "plain"),
        slow("gemma4_shared_keys", "cpu", "plain"),
        slow("gemma3", "gpu", "fused"),
    ],
)
def test_windowed_layers_reuse_their_pages_through_moves_and_preemption(
    tmp_path, monkeypatch, variant, platform, kernels
):
    monkeypatch.setattr("cort_jax.engine.fused_kernels.fast_kernels_lack", lambda *_: None)
    monkeypatch.setattr(cache_shapes, "page_tokens", lambda *_: 16)
    shapes = []
    cache_shape = cache_shapes.cache_shape
    monkeypatch.setattr(cache_shapes, "cache_shape", lambda *x: shapes.append(cache_shape(*x)) or shapes[-1])
    spec = read_spec(write_config(tmp_path, variant, sliding_window=19))
    devices = plain.on(1)
    devices.platform = platform
    config = EngineConfig(dtype="float32", micro_batch_tokens=512, cache_tokens=33 * 16, kernels=kernels)
    prompts, lengths = [list(range(150)), [7, 8]], [[290, 40], [300, 280]]
    decoder = build_decoder(spec, random_tensors(spec).get, devices.place)
    drawn = Sampler(TOKENS, (), config, devices).sample(
        decoder, prompts, 2, Sampling(300, lengths=lengths), [0]
    )
    assert shapes[0].window_pages == 32 < shapes[0].usable and shapes[0].pages_in_window == 4
    passes, place = plain.engine(spec, tokens=512)
    forced = passes.score(place(random_tensors(spec)), list(map(TokenGroup, prompts, tokens(drawn))), 1.0)
    for (index, member), logp in forced.items():
        np.testing.assert_allclose(drawn[index][member].logp, logp, atol=1e-3)


@pytest.mark.slow
def test_recurrent_decoding_equals_teacher_forcing_through_waits_moves_and_preemption(tmp_path):
    spec = read_spec(write_config(tmp_path, "qwen3_5"))
    drawn = samples(spec, plain.on(1), STOPS, 70, cache_tokens=256)
    passes, place = plain.engine(spec)
    forced = passes.score(place(random_tensors(spec)), list(map(TokenGroup, PROMPTS, tokens(drawn))), 1.0)
    assert len({len(each) for each in forced.values()}) > 4 and max(map(len, forced.values())) > 64
    for (index, member), logp in forced.items():
        np.testing.assert_allclose(drawn[index][member].logp, logp, atol=2e-4)


@pytest.mark.parametrize(
    ("variant", "lora", "kind", "tensor"),
    [
        ("llama_biases_linear_rope", LORA, "fsdp", 2),
        slow("gemma3", None, "pmap", 4),
        slow("olmo2", None, "fsdp", 4),
        slow("granite4", LORA, "pmap", 2),
        slow("qwen3_5_moe", LORA, "fsdp", 4),
        slow("gpt_oss", LORA, "fsdp", 4),
        slow("gemma4_shared_keys", LORA, "fsdp", 2),
        slow("gemma4_moe", None, "pmap", 2),
    ],
)
def test_devices_that_share_a_model_draw_the_samples_of_one_device(variant, lora, kind, tensor, tmp_path):
    spec = replace(read_spec(write_config(tmp_path, variant)), lora=lora)
    alone, shared = samples(spec, plain.on(1)), samples(spec, plain.on(4, kind, tensor))
    assert tokens(shared) == tokens(alone)
    for ours, expected in zip(sum(shared, []), sum(alone, []), strict=True):  # noqa: RUF017
        np.testing.assert_allclose(ours.logp, expected.logp, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "kernel"), [("gemma3", "cudnn"), ("gemma3", "splash"), ("gpt_oss", "splash")]
)
def test_layers_with_different_windows_keep_the_fast_kernels(variant, kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(cudnn, "IMPLEMENTATION", "xla")
    spec = read_spec(write_config(tmp_path, variant))
    decoder = build_decoder(spec, random_tensors(spec).get)

    def gradient(kernel):
        compute = forward.Compute(np.dtype("float32"), TOKENS, 128, attention=kernel)
        [[packed]] = MicroBatching(128, 128, compute.kernel(spec) == "cudnn").rounds(GROUPS[:1], 1)
        total = jax.grad(lambda weights, stream: forward.score(weights, 1.0, stream, compute=compute).sum())
        return dict(named_tensors(jax.jit(total)(decoder, packed.stream)))

    expected = gradient("blockwise")
    monkeypatch.setattr(forward, "blockwise_attention", None)
    assert plain.relative_error(gradient(kernel), expected) < 1e-4


@pytest.mark.parametrize("count", [slow(5), 300])
def test_an_accelerators_experts_give_the_plain_sum_when_one_takes_most_tokens(count, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    rng = np.random.default_rng(0)
    x, shares, first, last = map(rng.standard_normal, [(count, 8), (count, 2), (5, 6, 8), (5, 8, 6)])
    chosen = np.stack([np.full(count, 3), rng.choice([0, 4], count)], 1)
    biases = rng.standard_normal((5, 6)), rng.standard_normal((5, 8))
    inner = np.tanh(np.einsum("nd,nafd->naf", x, first[chosen]) + biases[0][chosen])
    outputs = np.einsum("naf,nadf->nad", inner, last[chosen]) + biases[1][chosen]
    expected = np.einsum("nad,na->nd", outputs, shares)
    weights = first, last, *biases
    found = jax.jit(expert_outputs, static_argnums=(4, 5))(x, chosen, shares, weights, jax.numpy.tanh, None)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_an_adapter_that_cannot_follow_its_targets_says_so(tmp_path):
    def remarks(variant, *targets):
        spec = replace(read_spec(write_config(tmp_path, variant)), lora=Lora(2, 4.0, targets))
        return " ".join(remarks_on_targets(spec))

    assert "changes up_proj too" in remarks("granite4", "gate_proj")
    assert not remarks("granite4", *LORA.targets)
    assert "so up_proj in lora.targets" in remarks("qwen3_moe", "q_proj", "up_proj")
    with pytest.raises(cort_jax.UserError, match="nothing to train"):
        remarks("qwen3_moe", "up_proj")


@pytest.mark.parametrize("variant", ["llama_biases_linear_rope", slow("granite4"), slow("qwen3_5_moe")])
def test_saving_a_model_with_a_new_adapter_changes_no_tensor(variant, tmp_path):
    folder = write_tiny_model(tmp_path / "in", variant)
    cort_jax.load(folder, overrides=["lora.rank=4"]).save(tmp_path / "out")
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("in", "out"))
    np.testing.assert_equal(after, before)


def test_a_multiplier_is_not_rounded_to_bfloat16(tmp_path):
    spec = replace(read_spec(write_config(tmp_path)), embedding_scale=1152**0.5)  # Gemma 3 1B's
    x = jax.numpy.linspace(1, 2, 100).astype("bfloat16")
    found = build_decoder(spec, random_tensors(spec).get).first_state(x)
    np.testing.assert_array_equal(found, (np.asarray(x, np.float64) * 1152**0.5).astype(x.dtype))


def multimodal(folder, variant, prefix):
    """The tiny model inside a folder that also has a vision tower."""
    text = json.loads((write_tiny_model(folder, variant) / "config.json").read_text())
    config = {"model_type": text["model_type"].removesuffix("_text"), "text_config": text}
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    tensors = load_file(folder / "model.safetensors")
    renamed = {prefix(name): tensor for name, tensor in tensors.items()}
    if variant == "gemma4_shared_keys":  # a layer that reads the keys of another
        renamed[prefix("model.layers.6.self_attn.k_norm.weight")] = np.ones(8)
    save_file(renamed | {"model.visual.norm.weight": np.ones(3)}, folder / "model.safetensors")
    return tensors


@pytest.mark.parametrize(
    ("variant", "prefix"),
    [
        ("gemma3", "language_model.{}".format),
        ("gemma4_shared_keys", lambda name: name.replace("model.", "model.language_model.")),
        ("qwen3_5_moe", lambda name: name.replace("model.", "model.language_model.")),
    ],
)
def test_a_multimodal_folder_gives_its_text_model(variant, prefix, tmp_path, caplog):
    tensors, files = multimodal(tmp_path / "in", variant, prefix), open_model(str(tmp_path / "in"))
    write_model(files, named_tensors(load_decoder(files, np.asarray)), tmp_path / "out")
    assert ["only the text model" in message for message in caplog.messages] == [True]
    assert plain.relative_error(load_file(tmp_path / "out" / "model.safetensors"), tensors) == 0
    assert read_spec(tmp_path / "out") == files.spec == read_spec(write_config(tmp_path, variant))
    exported = json.loads((tmp_path / "out" / "config.json").read_text())
    assert exported.get("rope_scaling") == VARIANTS[variant].get("rope_scaling")  # for `transformers` 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ["optim.kind=muon", "parallel.kind=fsdp", "parallel.devices=2", "parallel.tensor=2"],
        ["objective=dpo", "optim.kind=adafactor"],
    ],
)
def test_the_family_with_the_most_new_blocks_trains_and_resumes(settings, tmp_path, traced_once):
    shape = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    runs = Runs(write_tiny_model(tmp_path / "model", "qwen3_5_moe", **shape), tmp_path)
    rows = [{"prompt": "Say.", "chosen": "12", "rejected": "=="}] * 2
    given = {"rows": rows, "functions": None if "objective=dpo" in settings else [lengths]}
    whole = runs.train(*settings, name="whole", **given)
    runs.train(*settings, "run.steps=1", **given)
    assert column(runs.train(*settings, **given), "grad_norm") == column(whole, "grad_norm")
    assert min(column(whole, "grad_norm")) > 0


@pytest.mark.peers
@pytest.mark.parametrize("variant", ["granite4", "gemma3", "qwen3_5_moe", "gpt_oss", "gemma4_shared_keys"])
def test_peft_loads_an_adapter_with_the_logits_of_the_merged_export(variant, tmp_path):
    import torch
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM

    runs = Runs(write_tiny_model(tmp_path / "model", variant), tmp_path)
    rows = [{"prompt": "Say.", "response": "12"}]
    run = runs.train("objective=sft", "lora.rank=2", "optim.lr=0.02", rows=rows)
    models = [
        AutoPeftModelForCausalLM.from_pretrained(cort_jax.export(run, tmp_path / "a", adapter=True)),
        AutoModelForCausalLM.from_pretrained(cort_jax.export(run, tmp_path / "m")),
        AutoModelForCausalLM.from_pretrained(runs.model),
    ]
    with torch.no_grad():
        adapter, merged, base = (model(torch.tensor([PROMPT])).logits for model in models)
    np.testing.assert_allclose(adapter, merged, atol=1e-3)
    assert (merged - base).abs().max() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "settings"),
    [("gemma4_moe", ["optim.kind=muon"]), ("gpt_oss", ["lora.rank=2", "model.quantize=int4"])],
)
def test_a_run_exports_what_it_trained_and_leaves_constants_alone(variant, settings, tmp_path):
    runs = Runs(write_tiny_model(tmp_path / "model", variant), tmp_path)
    rows = [{"prompt": "Say.", "response": "12"}]
    run = runs.train("objective=sft", "optim.lr=0.02", "optim.weight_decay=0.1", *settings, rows=rows)
    before = load_file(tmp_path / "model" / "model.safetensors")
    after = load_file(cort_jax.export(run, tmp_path / "out") / "model.safetensors")
    assert column(run, "loss")[-1] < column(run, "loss")[0]
    assert {name: x.shape for name, x in after.items()} == {name: x.shape for name, x in before.items()}
    unchanged = {name for name in before if np.array_equal(before[name], after[name])}
    if variant == "gemma4_moe":
        assert unchanged == {name for name in before if name.endswith("layer_scalar")}
    else:
        assert "model.layers.0.self_attn.sinks" in unchanged
