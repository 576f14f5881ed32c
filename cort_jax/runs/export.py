"""Writes a run's weights in Hugging Face's forms."""

import os
from pathlib import Path

import jax.numpy as jnp

from cort_jax.config import Config
from cort_jax.data.writers import FilePath
from cort_jax.engine.startup import claim_gpu_memory
from cort_jax.errors import UserError
from cort_jax.models.adapters import joined, write_adapter
from cort_jax.models.families import read_json
from cort_jax.models.hub import has_adapter, open_model, write_adapter_files, write_model
from cort_jax.models.lora import merged
from cort_jax.models.saving import check_new_folder, replacing_folder
from cort_jax.models.weights import as_loaded, tensor_shapes
from cort_jax.reports.verdict import best_step
from cort_jax.runs.folder import RunFolder, StepChoice
from cort_jax.runs.logs import read_log
from cort_jax.runs.model_card import ModelCard, describe_quantized_base
from cort_jax.runs.prompting import FILE, Prompting, Shared
from cort_jax.runs.publishable import public_text
from cort_jax.terminal import say, warn


def export(
    run: FilePath, folder: FilePath, *, step: StepChoice = None, dtype: str = "float32", adapter: bool = False
) -> Path:
    """Writes a run's checkpoint as a folder that `transformers` loads, with a model card, and returns it.

    Args:
        run: A run's folder.
        folder: A new or empty folder.
        step: The checkpoint, or `"best"`; the newest by default. The step that is taken is printed.
        dtype: `float32` keeps every digit. `bfloat16` is half the size, but rounds small updates away.
        adapter: For a LoRA run, write the adapter and the tokenizer, as PEFT loads them, and not the base.
    """
    claim_gpu_memory()  # Orbax opens the devices, which fixes the share of a model that is loaded later
    source = RunFolder(os.fspath(run))
    if dtype not in ("float32", "bfloat16"):
        raise UserError(f"'{dtype}' is not an export type. Use float32 or bfloat16.")
    chosen_as_best = step == "best"
    step = source.saved_step(step)
    target = check_new_folder(folder)
    config, files = source.config(), open_model(str(source.base))
    if (lora := config.lora.adapter) is None and adapter:
        raise UserError(f"{run} was trained without lora.rank, so it has no adapter. Export the whole model.")
    trained_under = source.stretches(config, step)[-2].config  # a resumed run may have changed it since
    prompting = _prompting(source, trained_under)
    card = ModelCard(source, trained_under, step).text(
        prompting, adapter=adapter, chosen_as_best=chosen_as_best
    )
    tensors = source.checkpoints.tensors(step)
    say(_describe_step(source, step))
    if config.model.quantize:
        say(describe_quantized_base(config.model.quantize, adapter=adapter))
    if lora and adapter:
        base_name = config.model.name
        if _began_from_adapter(source):  # the export must hold that one too
            with source.open_weights(base_name, files.spec) as base:
                assert base.adapter is not None
                tensors, lora = joined(base.adapter, tensors, lora, tensor_shapes(files.spec))
                base_name = base.adapter.base
    elif lora:
        with source.open_weights(config.model.name, files.spec) as base:
            read = as_loaded(config.applied_to(files.spec), base.read)
            whole = merged(files.spec, read, tensors, lora.alpha / lora.rank)
            tensors = {name: tensor.astype(jnp.dtype(dtype), copy=False) for name, tensor in whole}
    tensors = {name: tensors.pop(name).astype(jnp.dtype(dtype), copy=False) for name in list(tensors)}
    with replacing_folder(target) as scratch:
        if lora and adapter:
            model_type = read_json(source.base / "config.json")["model_type"]
            write_adapter(tensors, lora, base_name, scratch, model_type=model_type)
            write_adapter_files(files, scratch)
        else:
            write_model(files, tensors.items(), scratch)
        prompting.write(scratch)
        (scratch / "README.md").write_text(card, "utf-8")
    return target


def _prompting(run: RunFolder, config: Config) -> Prompting:
    prompting = Prompting.of(config, run.shared_by_rows() or Shared(), run.hub_name())
    texts = [prompting.system or "", prompting.template, *(rule.text for rule in prompting.rules)]
    if any(public_text(text) != text for text in texts):
        warn(
            f"The prompt seems to hold a path or a key. The model card leaves it out, but {FILE} has the "
            "whole prompt, so read that file before you share the export."
        )
    return prompting


def _describe_step(run: RunFolder, step: int) -> str:
    steps = run.checkpoints.steps()
    text = f"Exporting step {step}" + (", the newest." if step == steps[-1] else ".")
    best = best_step(read_log(run.path / "eval.jsonl"), steps)
    if best not in (None, step):
        text += f" Step {best} did best on the held-out rows; `--step best` exports that one."
    return text


def _began_from_adapter(run: RunFolder) -> bool:
    path = run.base / "weights.json"
    return path.exists() and has_adapter(read_json(path)["fingerprint"])
