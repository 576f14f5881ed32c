"""A model that runs in this process, on the trainer's own engine."""

import functools
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy.special import softmax

from cort_jax.data.prompts import PromptRenderer
from cort_jax.data.rows import Message
from cort_jax.data.wording import PromptConfig
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.startup import cache_compiles, claim_gpu_memory
from cort_jax.engine.stream import Tokens, share_prefix
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.errors import UserError
from cort_jax.judges.calls import Deliver, Reply, Request
from cort_jax.judges.config import ChatConfig
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import load_decoder, open_model
from cort_jax.models.spec import Spec
from cort_jax.verifiers.thinking import visible_text

T = TypeVar("T")

_PASSES_IN_A_DELIVERY = 4


class LocalBackend:
    """Reads the tokenizer at once, and the weights when the first call misses the cache."""

    def __init__(self, config: ChatConfig, engine: EngineConfig) -> None:
        claim_gpu_memory()
        cache_compiles()
        files = open_model(config.model)
        self.files = files = replace(files, spec=replace(files.spec, quantize=config.quantize))
        self._engine = engine
        self._devices, self.passes, self._sampler = _programs(
            files.spec, files.vocabulary, files.stop_ids, engine
        )
        self.renderer = PromptRenderer(
            files.tokenizer, PromptConfig(chat_template_args=config.chat_template_args)
        )
        settings = [config.chat_template_args, engine.compute_type.name]
        settings += [config.quantize] if config.quantize else []
        self.version = _version(config.model, files.folder)
        self.identity = json.dumps([self.version, *settings], default=str)

    @functools.cached_property
    def decoder(self) -> Decoder:
        return load_decoder(self.files, self._devices.place, self._engine.compute_type)

    def write(self, requests: Sequence[Request], deliver: Deliver) -> None:
        draws: dict[Sampling, dict[Tokens, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, prompt in self._fitting(requests, deliver, writing=True).items():
            request = requests[index]
            draws[Sampling(request.max_tokens, 0, request.temperature, 0, request.top_p)][prompt].append(
                index
            )
        for sampling, by_prompt in draws.items():
            prompts = list(by_prompt)
            seeds = [
                [(zlib.crc32(np.asarray(prompt).tobytes()), requests[index].sample) for index in indices]
                for prompt, indices in by_prompt.items()
            ]
            for place, samples in self._sampler.as_finished(self.decoder, prompts, seeds, sampling):
                prompt, indices = prompts[place], by_prompt[prompts[place]]
                deliver(
                    {
                        index: self._reply(prompt, sample, paid=index == indices[0])
                        for index, sample in zip(indices, samples, strict=True)
                    }
                )

    def decide(self, requests: Sequence[Request], deliver: Deliver) -> None:
        yes, no = self._first_tokens
        prompts = self._fitting(requests, deliver, writing=False)
        families: dict[Hashable, list[int]] = defaultdict(list)
        for index in prompts:
            families[requests[index].family or (index,), prompts[index][0]].append(index)
        groups = [(indices, share_prefix([prompts[i] for i in indices])) for indices in families.values()]
        sizes = (len(group.prompt) + sum(map(len, group.responses)) for _, group in groups)
        for part in _chunks(
            groups, sizes, _PASSES_IN_A_DELIVERY * self._engine.pass_budget * self._devices.count
        ):
            logits = self.passes.next_logits(self.decoder, [group for _, group in part], [*yes, *no])
            deliver(
                {
                    index: _verdict(
                        logits[place, member], len(yes), len(ending) + len(group.prompt) * (not member)
                    )
                    for place, (indices, group) in enumerate(part)
                    for member, (index, ending) in enumerate(zip(indices, group.responses, strict=True))
                }
            )

    def refuse_thinking(self) -> None:
        if (
            self.renderer.text([{"role": "user", "content": "?"}], self.files.name)
            .rstrip()
            .endswith("<think>")
        ):
            raise UserError(
                f"{self.files.name} thinks before it answers, but a verdict is read from a reply's start. "
                "Turn that off in chat_template_args. A judge of criteria can also run on a server."
            )

    def encode(self, conversations: Sequence[Sequence[Message]]) -> list[Tokens | None]:
        """Each conversation's prompt; None where no tokenisation could fit, without the cost of trying."""
        most = self.files.spec.max_positions * self.renderer.longest_token
        texts = [self.renderer.text(list(messages), self.files.name) for messages in conversations]
        encoded = iter(self.renderer.encode([(text, None, None) for text in texts if len(text) <= most]))
        return [next(encoded).sampled if len(text) <= most else None for text in texts]

    def _fitting(self, requests: Sequence[Request], deliver: Deliver, *, writing: bool) -> dict[int, Tokens]:
        """The prompts that fit the model, by index. The others are answered as too long."""
        positions = self.files.spec.max_positions
        # Before its answer, gpt-oss writes the header of its final channel.
        opening = () if writing else tuple(self.renderer.encode_replies([""])[0])
        prompts: dict[int, Tokens] = {
            index: (*prompt, *opening)
            for index, prompt in enumerate(self.encode([request.messages for request in requests]))
            if prompt
            and len(prompt) + (requests[index].max_tokens if writing else len(opening) + 1) <= positions
        }
        if len(prompts) < len(requests):
            reply = Reply(failure="too_long", detail=f"prompt and reply are over {positions:,} positions")
            deliver({index: reply for index in range(len(requests)) if index not in prompts})
        return prompts

    def _reply(self, prompt: Tokens, sample: Trajectory, *, paid: bool) -> Reply:
        decode = functools.partial(self.files.tokenizer.decode, clean_up_tokenization_spaces=False)
        opening = "<think>" if decode(prompt[-16:]).rstrip().endswith("<think>") else ""
        written = sample.tokens[: -1 if sample.stopped else None]
        text = visible_text(opening + self.renderer.template.controls.decode(written))
        failure: Any = "cut_off" if not sample.stopped else None if text.strip() else "empty"
        return Reply(text, None, failure, "", len(prompt) * paid, len(sample.tokens))

    @functools.cached_property
    def _first_tokens(self) -> tuple[list[int], list[int]]:
        """The ids that begin a yes and those that begin a no. A lone space, which begins both, is neither."""
        self.refuse_thinking()
        yes, no = (
            {
                self.files.tokenizer.encode(space + spelling, add_special_tokens=False)[0]
                for spelling in (word, word.title(), word.upper())
                for space in ("", " ")
            }
            for word in ("yes", "no")
        )
        return sorted(yes - no), sorted(no - yes)


@functools.cache
def _programs(
    spec: Spec, vocabulary: int, stop_ids: tuple[int, ...], engine: EngineConfig
) -> tuple[Devices, Passes, Sampler]:
    """Models of one shape share their compiled programs."""
    devices = Devices()
    return devices, Passes(spec, vocabulary, engine, devices), Sampler(vocabulary, stop_ids, engine, devices)


def _verdict(logits: np.ndarray, yes_ids: int, prompt_tokens: int) -> Reply:
    yes = float(softmax(logits.astype(float))[:yes_ids].sum())
    if math.isnan(yes):
        return Reply(failure="unreadable", detail="the logits are not finite")
    return Reply(yes=yes, prompt_tokens=prompt_tokens)


def _chunks(items: Sequence[T], sizes: Iterable[int], budget: int) -> Iterator[list[T]]:
    chunk: list[T] = []
    used = 0
    for item, size in zip(items, sizes, strict=True):
        if chunk and used + size > budget:
            yield chunk
            chunk, used = [], 0
        chunk.append(item)
        used += size
    if chunk:
        yield chunk


def _version(name: str, folder: Path) -> list[Any]:
    """A Hub model's commit, or the sizes and times of a folder's files."""
    if not Path(name).expanduser().is_dir():
        return [name, folder.name]
    files = (path for path in sorted(folder.iterdir()) if path.suffix in (".json", ".jinja", ".safetensors"))
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
