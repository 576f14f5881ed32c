"""A model behind an OpenAI-compatible server."""

import dataclasses
import functools
import json
import os
import re
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from queue import SimpleQueue
from typing import Any

import openai

from cort_jax.background import next_unless_abandoned
from cort_jax.errors import UserError
from cort_jax.judges.calls import Deliver, Reply, Request
from cort_jax.judges.completions import read_completion
from cort_jax.judges.config import ChatConfig
from cort_jax.judges.keys import read_key
from cort_jax.judges.secrets import NOT_STORED, secrets_in
from cort_jax.judges.server_errors import cause_to_check, failure_of, refused_field, seconds_to_wait
from cort_jax.judges.templates import defuse_control_tokens
from cort_jax.terminal import warn

_SECONDS_FOR_CALLS_IN_FLIGHT = 1.0


class ServerBackend:
    def __init__(self, config: ChatConfig) -> None:
        self._config, self._lock = config, threading.Lock()
        self._refused: set[str] = set()  # the fields that this model does not take
        self._key = read_key(config)
        secrets = secrets_in(config.request)
        if lost := [name for name, value in secrets.items() if value == NOT_STORED]:
            raise UserError(
                f"request.{lost[0]} of {config.model} is a secret, so it was not stored. "
                f"Give it again, as in reward.judge.request.{lost[0]}=VALUE."
            )
        self._secrets = [text for text in (self._key, *secrets.values()) if text]
        self.identity = json.dumps([config.url, config.model, config.request], sort_keys=True, default=str)
        # Left unset, these would be read from OPENAI_* variables and sent to whatever server this is.
        custom = re.findall(r"(?m)^\s*([^:\n]+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
        headers: Any = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key=self._key or "none",
            default_headers=headers | {"Authorization": f"Bearer {self._key or 'none'}"},
            timeout=config.timeout,
            max_retries=0,  # its own would retry a spent account, and not a reply whose JSON is cut
        )

    def write(self, requests: Sequence[Request], deliver: Deliver) -> None:
        self._run(requests, deliver, verdict=False)

    def decide(self, requests: Sequence[Request], deliver: Deliver) -> None:
        self._run(requests, deliver, verdict=True)

    def _run(self, requests: Sequence[Request], deliver: Deliver, *, verdict: bool) -> None:
        """Workers deliver, so that calls which end just after an error or a signal are kept too.

        They are daemon threads: Python would wait at exit for an executor's, and so for a stalled server.
        """
        waiting, stop = iter(range(len(requests))), threading.Event()
        endings: SimpleQueue[BaseException | None] = SimpleQueue()

        def work() -> None:
            try:
                while not stop.is_set() and (index := next(waiting, None)) is not None:
                    reply = self._call(requests[index], stop, verdict=verdict)
                    if not (stop.is_set() and reply.failure):
                        deliver({index: dataclasses.replace(reply, detail=self._safe(reply.detail))})
                endings.put(None)
            except BaseException as error:
                endings.put(error)
                stop.set()

        workers = []
        try:
            for _ in range(min(self._config.concurrency, len(requests))):
                (worker := threading.Thread(target=work, daemon=True)).start()
                workers.append(worker)
            for _ in workers:
                if error := next_unless_abandoned(endings):
                    raise error
        finally:
            stop.set()
            deadline = time.monotonic() + _SECONDS_FOR_CALLS_IN_FLIGHT
            for worker in workers:
                worker.join(max(0, deadline - time.monotonic()))

    def _call(self, request: Request, stop: threading.Event, *, verdict: bool) -> Reply:
        for retries in range(self._config.retries + 1):
            reply, headers = self._attempt(request, frozenset(self._refused), verdict=verdict)
            if reply.failure != "unavailable" or retries == self._config.retries:
                break
            if stop.wait(seconds_to_wait(headers, retries)):
                break
        return reply

    def _attempt(
        self, request: Request, refused: frozenset[str], *, verdict: bool
    ) -> tuple[Reply, Mapping[str, str]]:
        """The reply and its HTTP headers. If the model refuses a field of ours, it is asked again without."""
        config, fields = self._config, self._fields(request, refused, verdict=verdict)
        messages: Any = [{**m, "content": defuse_control_tokens(m["content"])} for m in request.messages]
        try:
            answer = self._client.chat.completions.with_raw_response.create(
                model=config.model, messages=messages, extra_body=fields
            )
        except openai.APIStatusError as error:
            status, said = error.status_code, f"HTTP {error.status_code}: {error.response.text}"
            if field := refused_field(status, said, fields.keys() - refused):
                return self._attempt(request, refused | {field}, verdict=verdict)
            self._stop_if_hopeless(status, said)
            return Reply(failure=failure_of(status, said), detail=said), error.response.headers
        except openai.APIConnectionError as error:
            return Reply(failure="unavailable", detail=f"{config.url}: {error.message}"), {}
        can_read_more = functools.partial(self._can_read_more, messages, fields)
        reply = read_completion(answer.content, request, verdict=verdict, can_read_more=can_read_more)
        if reply.failure == "unavailable":  # a gateway may pass an error on with status 200
            self._stop_if_hopeless(answer.status_code, reply.detail)
        else:
            self._remember(refused)
        return reply, answer.headers

    def _can_read_more(self, messages: Any, fields: dict[str, Any], count: int) -> bool:
        """Whether a few more words raise the prompt's `count` of tokens. If so, it was not cut."""
        longer: Any = [*messages[:-1], {**messages[-1], "content": messages[-1]["content"] + " and" * 16}]
        try:
            answer = self._client.chat.completions.with_raw_response.create(
                model=self._config.model, messages=longer, extra_body=fields | {"max_tokens": 1}
            )
        except openai.APIError:
            return False
        return read_completion(answer.content, Request(longer), verdict=False).prompt_tokens >= count + 8

    def _fields(self, request: Request, refused: Collection[str], *, verdict: bool) -> dict[str, Any]:
        """`top_p` is sent even when it is 1, since vLLM would otherwise use the model's own default."""
        own = self._config.request
        ours: dict[str, Any] = {"temperature": request.temperature, "top_p": request.top_p}
        if verdict and "logprobs" not in refused and own.get("logprobs", True):
            ours |= {"logprobs": True, "top_logprobs": 5}
        if own.get("max_completion_tokens") is None:
            ours["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = request.max_tokens
        fields = {name: value for name, value in ours.items() if name not in refused} | own
        return {name: value for name, value in fields.items() if value is not None}

    def _remember(self, refused: frozenset[str]) -> None:
        """Called once a request without these fields has worked, which shows that they were the cause."""
        with self._lock:
            new, self._refused = refused - self._refused, self._refused | refused
        for name in sorted(new & {"temperature", "top_p"} - self._config.request.keys()):
            warn(
                f"{self._config.model} refuses `{name}`, so it samples with its own default. "
                f"`request: {{{name}: null}}` accepts that."
            )

    def _stop_if_hopeless(self, status: int, said: str) -> None:
        if cause := cause_to_check(status, said, self._config.key_env):
            raise UserError(f"{self._config.url} answered {self._safe(said)}. Check {cause}.") from None

    def _safe(self, text: str) -> str:
        """A server's words, fit to print. Some servers repeat the key in their errors."""
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return ascii(text[:200])[1:-1]
