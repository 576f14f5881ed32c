"""The training benchmark's workloads, and models with random weights that need no download."""

import json
import math
import random
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Workload:
    """Without `prompt_tokens`, prompts are real instructions and responses stop by themselves.

    With `median_tokens`, the responses have log-normal lengths that every trainer is made to keep.
    """

    prompts: int
    new_tokens: int
    prompt_tokens: int | None = None
    criteria_tokens: int = 0
    trl_micro_batch: int = 8
    group_size: int = 8
    median_tokens: int | None = None

    def lengths(self, step: int) -> list[list[int]]:
        """A step's response lengths, by prompt and member."""
        rng, median = random.Random(step), math.log(self.median_tokens or self.new_tokens)
        spread = 0.7 if self.median_tokens else 0

        def draw() -> int:
            return min(self.new_tokens, max(8, round(rng.lognormvariate(median, spread))))

        return [[draw() for _ in range(self.group_size)] for _ in range(self.prompts)]


WORKLOADS = {
    "short": Workload(2, 64, prompt_tokens=134, criteria_tokens=48),
    "long": Workload(2, 64, prompt_tokens=512, criteria_tokens=448, trl_micro_batch=4),
    "natural": Workload(2, 256),
    "long-tailed": Workload(2, 512, prompt_tokens=134, criteria_tokens=48, median_tokens=48),
    "accelerator": Workload(16, 512, prompt_tokens=512, criteria_tokens=256, trl_micro_batch=16),
}


def make_rows(workload: Workload, count: int, instructions: Path | None) -> list[dict[str, Any]]:
    if workload.prompt_tokens is None:
        from cort_jax.data.sources import load_rows

        source = f"builtin:constraints?level=full&size={count}&instructions={instructions}&column=instruction"
        return [dict(row.columns) for row in load_rows(source)]
    rng, rows = random.Random(0), []
    for _ in range(count):
        words = [
            f" {rng.choice(string.ascii_lowercase)}" for _ in range(workload.prompt_tokens)
        ]  # a token each
        rows.append({"prompt": "".join(words), "base_prompt": "".join(words[: -workload.criteria_tokens])})
    return rows


def trl_rows(workload: Workload, records: list[dict[str, Any]], steps: int) -> list[dict[str, Any]]:
    """The prompts that our steps sample from, in their order, each with its row's index."""
    from cort_jax.data.sources import load_rows
    from cort_jax.data.wording import PromptConfig, as_messages, prompt_forms
    from cort_jax.training.data_order import DataOrder

    rows = load_rows(records)
    prompts, schedule = (
        [prompt_forms(row, PromptConfig())[0] for row in rows],
        DataOrder(rows, {}, workload.prompts, 0),
    )
    order = [i for step in range(steps) for i in schedule.rows(step)]
    return [
        {"prompt": prompts[i] if workload.prompt_tokens else as_messages(prompts[i]), "index": i}
        for i in order
    ]


def random_rewards(completions: list[Any], **_: Any) -> list[float]:
    return [random.random() for _ in completions]


def qwen_config(spec: Any) -> dict[str, Any]:
    """Hugging Face's config for one of `cort bench`'s shapes."""
    family, experts = "Qwen3" if spec.qk_norm else "Qwen2", {}
    if spec.routing:
        family, experts = "Qwen3Moe", {"moe_intermediate_size": spec.mlp_width, "norm_topk_prob": True}
        experts |= {"num_experts": spec.routing.experts, "num_experts_per_tok": spec.routing.active}
    return experts | {
        "model_type": family.lower().replace("moe", "_moe"),
        "architectures": [f"{family}ForCausalLM"],
        "vocab_size": spec.vocabulary,
        "hidden_size": spec.width,
        "intermediate_size": spec.mlp_width,
        "num_hidden_layers": spec.layers,
        "num_attention_heads": spec.heads,
        "num_key_value_heads": spec.kv_heads,
        "head_dim": spec.head_width,
        "rope_theta": 1e6,
        "tie_word_embeddings": spec.tied,
        "max_position_embeddings": spec.max_positions,
        "eos_token_id": 0,
    }


def write_random_model(spec: Any, folder: Path) -> None:
    """A Hugging Face folder with seeded weights, and a byte-level tokenizer as large as the vocabulary."""
    import jax.numpy as jnp
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    from cort_jax.models.weights import random_tensor, tensor_shapes

    config = qwen_config(spec)
    merges = [("Ġ", letter) for letter in string.ascii_lowercase]
    tokens = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokens += [f"Ġ{index}" for index in range(config["vocab_size"] - len(tokens))]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=tokens[0], pad_token=tokens[0]
    ).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    shapes = tensor_shapes(spec)
    tensors = {name: random_tensor(name, shape).astype(jnp.bfloat16) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
