"""The one way to ask a model: through the cache, with counts, and with a limit on failures."""

import dataclasses
import hashlib
import json
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from cort_jax.data.writers import FilePath
from cort_jax.engine.config import EngineConfig
from cort_jax.errors import TrainingError
from cort_jax.judges.cache import CACHE_FILE, ReplyCache
from cort_jax.judges.calls import Backend, Deliver, Reply, Request, Usage
from cort_jax.judges.config import AUTO_CACHE, ChatConfig
from cort_jax.judges.truncation import cut_prompt
from cort_jax.judges.yes_no import find_verdict


class ModelFailure(TrainingError):
    """A model that is asked keeps failing."""


def open_backend(config: ChatConfig, engine: EngineConfig | None = None) -> Backend:
    if config.url is not None:
        from cort_jax.judges.server import ServerBackend

        return ServerBackend(config)
    from cort_jax.judges.local import LocalBackend

    return LocalBackend(config, engine or EngineConfig())


class Chat:
    """`report` is told how far a batch of calls has come."""

    def __init__(self, config: ChatConfig, backend: Backend) -> None:
        self.config, self.backend, self.usage = config, backend, Usage()
        self.report: Callable[[str], None] = lambda _: None
        self._cache = ReplyCache(str(config.cache)) if config.cache not in (None, AUTO_CACHE) else None
        self._recent: deque[bool] = deque(maxlen=2 * config.patience)
        self._lock = threading.Lock()

    def cache_in(self, path: Path) -> None:
        """Gives the file that `cache: auto` stands for. Until then, that keeps no replies."""
        if self.config.cache == AUTO_CACHE:
            self._cache = ReplyCache(path)

    def write(self, requests: Sequence[Request]) -> list[Reply]:
        """Text. A reply that is cut off, empty or refused is still the model's reply, and is kept."""
        return self.ask("write", self.backend.write, requests, keep=("cut_off", "empty", "refused"))

    def decide(self, requests: Sequence[Request], *, needs_probabilities: bool = False) -> list[Reply]:
        """Verdicts. One that failed, or that lacks a needed probability, is asked for again on a rerun."""

        def readable(index: int, text: str) -> bool:  # a verdict that is read from logits has no text
            return not text or find_verdict(text, requests[index].graded) is not None

        return self.ask(
            "decide",
            self.backend.decide,
            requests,
            readable=readable,
            needs_probabilities=needs_probabilities,
        )

    def write_in_form(self, requests: Sequence[Request], readable: Callable[[int, str], bool]) -> list[Reply]:
        """Text that counts as a failed verdict unless `readable(index, text)`."""
        return self.ask("form", self.backend.write, requests, readable=readable)

    def ask(
        self,
        kind: str,
        run: Callable[[Sequence[Request], Deliver], None],
        requests: Sequence[Request],
        keep: Sequence[str] = (),
        readable: Callable[[int, str], bool] = lambda *_: True,
        needs_probabilities: bool = False,
    ) -> list[Reply]:
        """Has `run` answer what the cache lacks. `keep` lists the failures that count as replies."""

        def check(index: int, reply: Reply) -> Reply:
            if needs_probabilities and reply.word_only:
                detail = "a verdict came with no log-probabilities"
                return dataclasses.replace(reply, yes=None, failure="unreadable", detail=detail)
            if reply.failure or readable(index, reply.text):
                return reply
            return dataclasses.replace(reply, yes=None, failure="unreadable", detail=f"{reply.text!r:.80}")

        keys = [self._key(kind, request) for request in requests]
        replies = self._cache.find(set(keys)) if self._cache else {}
        # The release that stored a reply may have misread it, so it is checked like a new one.
        for key, index in {key: index for index, key in enumerate(keys) if key in replies}.items():
            was_cut = self.config.url and cut_prompt(requests[index].messages, replies[key].prompt_tokens)
            if was_cut or check(index, replies[key]) != replies[key]:
                del replies[key]
        missing = list({key: index for index, key in enumerate(keys) if key not in replies}.values())
        self.usage.cached += len(keys) - len(missing)
        known, total = len(replies), len(replies) + len(missing)
        failed: set[bytes] = set()
        counted: set[tuple[Hashable, bool]] = set()

        def deliver(arrived: dict[int, Reply]) -> None:
            new = {keys[missing[place]]: check(missing[place], reply) for place, reply in arrived.items()}
            with self._lock:
                replies.update(new)
                if self._cache:
                    self._cache.store({k: r for k, r in new.items() if r.failure in (None, *keep)})
                for place, (key, reply) in zip(arrived, new.items(), strict=True):
                    self._count(reply)
                    if reply.failure not in (None, "too_long", *keep):
                        failed.add(key)
                    # One response that upsets the model fails on all its criteria, and counts once.
                    if (outcome := (requests[missing[place]].family or key, key in failed)) not in counted:
                        counted.add(outcome)
                        self._recent.append(key in failed)
                self.report(f"{len(replies):,} of {total:,} replies from {self.config.model}")
                # A rerun asks only for what failed before, which says little about the model.
                if sum(self._recent) >= self.config.patience and len(failed) > known:
                    raise ModelFailure(
                        f"{self.config.model} failed on {sum(self._recent)} of the last {len(self._recent)} "
                        f"cases: {self.usage}. Check the model and its settings, and run again."
                    )

        if missing:
            run([requests[index] for index in missing], deliver)
        return [replies[key] for key in keys]

    def _key(self, kind: str, request: Request) -> bytes:
        fields = [request.messages, request.max_tokens, request.temperature, request.top_p, request.sample]
        return hashlib.sha256(
            json.dumps([self.backend.identity, kind, fields], default=str).encode()
        ).digest()

    def _count(self, reply: Reply) -> None:
        usage = self.usage
        usage.calls += 1
        usage.prompt_tokens += reply.prompt_tokens
        usage.reply_tokens += reply.reply_tokens
        if reply.failure:
            usage.failures[reply.failure] += 1
            usage.last_failure = reply.detail or usage.last_failure


def cache_beside(out: FilePath | None, chats: Iterable[Chat]) -> None:
    """Keeps the replies behind a command's output next to it. Without an output, none are kept."""
    if out is not None:
        for chat in chats:
            chat.cache_in(Path(f"{out}.{CACHE_FILE}"))
