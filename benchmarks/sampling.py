"""Sampling alone beside llama.cpp on the CPU: one shared prompt, and float32 weights and cache for both.

It needs `pip install gguf`, and `llama-batched-bench` from llama.cpp, which conda-forge has. That program
computes logits but draws no token, and its weights are loaded beforehand. Our time includes drawing the
tokens and copying the trainer's weights.
"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import parser, report

from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.startup import cache_compiles
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import load_decoder, open_model
from cort_jax.models.weights import named_tensors

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORK = [(134, 16, 64), (512, 8, 64)]  # prompt tokens, responses, and tokens in each


def write_gguf(decoder: Decoder, path: Path) -> None:
    """Without a tokenizer, and without llama.cpp's reordering for RoPE. Neither changes the work."""
    import gguf

    spec, writer = decoder.spec, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(spec.layers)
    writer.add_context_length(spec.max_positions)
    writer.add_embedding_length(spec.width)
    writer.add_feed_forward_length(spec.mlp_width)
    writer.add_head_count(spec.heads)
    writer.add_head_count_kv(spec.kv_heads)
    writer.add_layer_norm_rms_eps(spec.norm_eps)
    writer.add_vocab_size(spec.vocabulary)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, spec.layers)
    for name, tensor in named_tensors(decoder):
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_seconds(program: str, model: Path, work: tuple[int, int, int], flash: str) -> float:
    prompt, count, tokens = work
    settings = {"-m": model, "-npp": prompt, "-npl": count, "-ntg": tokens, "-c": prompt + count * tokens}
    settings |= {"-t": len(os.sched_getaffinity(0)), "-ctk": "f32", "-ctv": "f32", "-fa": flash}
    command = [program, "-pps", "-kvu", "--output-format", "jsonl"]
    command += [str(part) for pair in settings.items() for part in pair]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    [line] = [line for line in done.stdout.splitlines() if line.startswith("{")]
    return json.loads(line)["t"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--llama", default="llama-batched-bench", help="that program's path")
    options.add_argument("--repeats", type=int, default=3)
    arguments = options.parse_args()
    if not shutil.which(arguments.llama):
        options.error(f"{arguments.llama} was not found. Install llama.cpp, or give --llama")
    cache_compiles()
    files, devices, rows = open_model(MODEL), Devices(), []
    decoder = load_decoder(files, devices.place)
    sampler = Sampler(files.vocabulary, (), EngineConfig(dtype="float32"), devices)

    def our_seconds(prompt: int, count: int, tokens: int) -> float:
        started = time.perf_counter()
        sampler.sample(decoder, [np.arange(prompt) + 100], count, Sampling(tokens), [0])
        return time.perf_counter() - started

    with tempfile.TemporaryDirectory() as folder:
        write_gguf(decoder, model := Path(folder) / "model.gguf")
        for work in WORK:
            our_seconds(*work)
            turns = [
                [
                    our_seconds(*work),
                    *(llama_seconds(arguments.llama, model, work, flash) for flash in ("on", "off")),
                ]
                for _ in range(arguments.repeats)
            ]
            ours, flash, plain = map(statistics.median, zip(*turns, strict=True))
            row = dict(zip(("prompt", "responses", "tokens"), work, strict=True))
            rows.append(
                row | {"ours": ours, "llama_flash": flash, "llama": plain, "speed": min(flash, plain) / ours}
            )
    report({"seconds": rows}, as_json=arguments.json)


if __name__ == "__main__":
    main()
