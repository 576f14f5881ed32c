"""PEFT's adapters as models to start from, and what an exported adapter holds."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from transformers import AutoTokenizer

import cort_jax
from cort_jax import UserError
from cort_jax.models.hub import open_model, open_weights
from cort_jax.runs.checkpoints import Checkpoints
from tests.tiny_models import EOS, write_tiny_model
from tests.tiny_runs import Runs
from tests.tiny_tokenizer import CHATML, make_tokenizer

QUERY = "model.layers.0.self_attn.q_proj"
ROWS = [{"prompt": "Say.", "response": "12"}]


def write_peft(folder, base, module=QUERY, more=None, **settings):
    """An adapter of rank 2 on one projection. Returns B A."""
    outputs, inputs = load_file(base / "model.safetensors")[f"{QUERY}.weight"].shape
    rng = np.random.default_rng(0)
    a = rng.standard_normal((2, inputs), np.float32) / 10
    b = rng.standard_normal((outputs, 2), np.float32) / 10
    tensors = {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b, **(more or {})}
    folder.mkdir(exist_ok=True)
    save_file({f"base_model.model.{k}": v for k, v in tensors.items()}, folder / "adapter_model.safetensors")
    usual = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 2, "lora_alpha": 6}
    (folder / "adapter_config.json").write_text(json.dumps(usual | settings))
    return b @ a


def weights_of(model, names):
    with open_weights(str(model), open_model(str(model)).spec) as weights:
        return {name: weights.read(name) for name in names}


@pytest.fixture
def base(tmp_path):
    return write_tiny_model(tmp_path / "base")


@pytest.mark.parametrize(
    ("place", "settings", "scale"),
    [
        ("adapter", {}, 3),
        ("base", {"base_model_name_or_path": "gone"}, 3),
        ("adapter", {"use_rslora": True}, 6 / 2**0.5),
        ("adapter", {"alpha_pattern": {"proj": 100, "q_proj": 1}}, 0.5),
    ],
)
def test_an_adapter_is_added_to_its_base(base, place, settings, scale):
    expected = load_file(base / "model.safetensors")
    saved = {"model.norm.weight": expected["model.norm.weight"] + 1}
    expected[f"{QUERY}.weight"] += scale * write_peft(base.parent / place, base, more=saved, **settings)
    for name, tensor in weights_of(base.parent / place, expected).items():
        np.testing.assert_allclose(tensor, (expected | saved)[name], atol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"use_dora": True}, "use_dora=True"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa'"),
        ({"peft_type": "IA3"}, "peft_type='IA3'"),
        ({"base_model_name_or_path": None}, "base_model_name_or_path is empty"),
        ({"module": "model.layers.9.self_attn.q_proj"}, "fits no weight"),
        ({"more": {"lm_head.weight": np.ones((2, 2))}}, "ties its embeddings"),
    ],
)
def test_an_adapter_that_would_be_computed_wrongly_is_refused(base, given, message):
    write_peft(base.parent / "adapter", base, **given)
    with pytest.raises(UserError, match=message):
        weights_of(base.parent / "adapter", [])


def test_training_goes_on_from_an_adapter_and_the_export_holds_both(base, tmp_path, capsys):
    start = load_file(base / "model.safetensors")
    first = 3 * write_peft(tmp_path / "first", base)
    make_tokenizer(None, eos="<s>").save_pretrained(tmp_path / "first")
    (tmp_path / "mine.jinja").write_text(CHATML)
    settings = ["objective=sft", "lora.rank=3", "lora.targets=[v_proj]", "run.steps=1", "optim.lr=0.02"]
    template = f"prompt.chat_template={tmp_path / 'mine.jinja'}"
    run = Runs(tmp_path / "first", tmp_path).train(*settings, template, rows=ROWS)
    capsys.readouterr()
    whole = load_file(cort_jax.export(run, tmp_path / "whole") / "model.safetensors")
    assert "step 1" in capsys.readouterr().out
    np.testing.assert_allclose(whole[f"{QUERY}.weight"], start[f"{QUERY}.weight"] + first, atol=1e-6)
    value = QUERY.replace("q_proj", "v_proj.weight")
    assert abs(whole[value] - start[value]).max() > 1e-3

    both = cort_jax.export(run, tmp_path / "both", adapter=True)
    shutil.rmtree(tmp_path / "first")
    config = json.loads((both / "adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["r"]) == (str(base), 5)
    for name, tensor in weights_of(both, whole).items():
        np.testing.assert_allclose(tensor, whole[name], atol=1e-6)
    assert AutoTokenizer.from_pretrained(both).chat_template == CHATML
    assert json.loads((both / "generation_config.json").read_text())["eos_token_id"] == [256, EOS]
    assert not (both / "config.json").exists()


def test_an_export_names_its_step_and_a_better_one_and_keeps_the_runs_own_start(base, tmp_path, capsys):
    settings = ["objective=sft", "lora.rank=3", "lora.targets=[v_proj]", "run.save_every=1", "run.keep=2"]
    run = Runs(base, tmp_path).train(*settings, rows=ROWS)
    lines = [{"step": step, "reward": reward, "intervals": {}} for step, reward in enumerate([0, 0.9, 0.1])]
    (run / "eval.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    write_peft(base, base)  # the run never had it
    capsys.readouterr()
    exported = load_file(cort_jax.export(run, tmp_path / "out") / "model.safetensors")
    assert "step 2, the newest. Step 1 did best" in capsys.readouterr().out
    name = f"{QUERY}.weight"
    np.testing.assert_equal(exported[name], load_file(base / "model.safetensors")[name])


def test_an_adapter_of_qwen3_5_has_the_names_of_both_its_model_classes(runs, tmp_path):
    """vLLM maps only `model.language_model.` onto its layers, and Qwen3_5ForCausalLM has `model.layers.`."""
    run = runs.train("objective=sft", "lora.rank=3", "lora.targets=[v_proj]", "run.steps=1", rows=ROWS)
    trained = Checkpoints(run / "checkpoints").tensors(1)
    # Exporting an adapter reads only the base's type, so Qwen3.5 need not be compiled.
    text = json.loads((write_tiny_model(tmp_path / "qwen", "qwen3_5") / "config.json").read_text())
    (run / "base" / "config.json").write_text(json.dumps({"model_type": "qwen3_5", "text_config": text}))
    written = load_file(cort_jax.export(run, tmp_path / "a", adapter=True) / "adapter_model.safetensors")
    for name, tensor in trained.items():
        for prefix in ("model.", "model.language_model."):
            np.testing.assert_equal(
                written[f"base_model.model.{prefix}{name.removeprefix('model.')}"], tensor
            )
