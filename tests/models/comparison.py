"""The same results from `transformers` and from the engine: a given response's log-probabilities, and a
greedy response with its own."""

from pathlib import Path

import jax
import numpy as np

from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import TokenGroup
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.hub import load_decoder, open_model

RECORDED = Path(__file__).with_name("reference.json")
PROMPT = [(37 * i * i + 11 * i + 5) % 256 for i in range(70)]
RESPONSE = [(53 * i * i + 7 * i + 3) % 256 for i in range(20)]


def transformers_results(folder, prompt=PROMPT, response=RESPONSE, decoding=True):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")

    @torch.no_grad()
    def after_prompt(tokens):
        return model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :].log_softmax(-1)

    def logp(tokens):
        return [round(row[token].item(), 6) for row, token in zip(after_prompt(tokens), tokens, strict=False)]

    if not decoding:
        return {"logp": logp(response)}
    greedy = []
    for _ in response:
        greedy.append(after_prompt(greedy)[-1].argmax().item())
    return {"logp": logp(response), "greedy": greedy, "greedy_logp": logp(greedy)}


def engine_results(folder, prompt=PROMPT, response=RESPONSE, decoding=True):
    files, devices, config = open_model(str(folder)), Devices(jax.devices()[:1]), EngineConfig()
    decoder = load_decoder(files, devices.place)
    passes = Passes(files.spec, files.vocabulary, config, devices)
    logp = passes.score(decoder, [TokenGroup(prompt, [response])], 1.0)[0, 0]
    if not decoding:
        return {"logp": logp}
    sampler = Sampler(files.vocabulary, (), config, devices)
    [[sample]] = sampler.sample(decoder, [prompt], 1, Sampling(len(response), temperature=0), [0])
    return {"logp": logp, "greedy": sample.tokens, "greedy_logp": sample.logp}


def largest_difference(found, expected):
    assert list(found.get("greedy", ())) == expected.get("greedy", [])
    return np.max([np.abs(np.subtract(found[name], expected[name])) for name in expected if "logp" in name])


def tolerance(variant):
    return 1e-4 if variant.startswith(("olmo3", "gpt_oss", "gemma4")) else 1e-3
