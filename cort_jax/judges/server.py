"""A model behind an OpenAI-compatible server."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import openai

from cort_jax.errors import UserError
from cort_jax.judges.calls import Deliver, Reply, Request
from cort_jax.judges.completions import read_completion
from cort_jax.judges.config import ChatConfig
from cort_jax.judges.templates import defuse_control_tokens

_TOO_LONG = re.compile(
    r"context.(length|window|size)|maximum (context|model)|^(?!.*max_\w*tokens).*too (long|large)", re.I
)
_NO_LOGPROBS = re.compile(r"log.?prob", re.I)


class ServerBackend:
    def __init__(self, config: ChatConfig) -> None:
        self._config, self._has_logprobs = config, True
        self._key = os.environ.get(config.key_env or "", "").strip()
        if not self._key and config.key_env not in (None, ChatConfig.model_fields["key_env"].default):
            raise UserError(
                f"key_env names {config.key_env}, which is not set. Export the key under that name."
            )
        if not re.fullmatch(r"[!-~]*", self._key):  # the HTTP library's own error would print it
            raise UserError(f"{config.key_env} holds a space or a character that no key has. Set it again.")
        self.identity = json.dumps([config.url, config.model, config.request], sort_keys=True, default=str)
        # Left unset, these would be read from OPENAI_* variables and sent to whatever server this is.
        custom = re.findall(r"(?m)^\s*([^:\n]+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
        headers: Any = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key=self._key or "none",
            default_headers=headers | {"Authorization": f"Bearer {self._key or 'none'}"},
            timeout=config.timeout,
            max_retries=config.retries,
        )

    def write(self, requests: Sequence[Request], deliver: Deliver) -> None:
        self._run(lambda request: self._call(request, verdict=False), requests, deliver)

    def decide(self, requests: Sequence[Request], deliver: Deliver) -> None:
        self._run(lambda request: self._call(request, verdict=True), requests, deliver)

    def _run(self, call: Callable[[Request], Reply], requests: Sequence[Request], deliver: Deliver) -> None:
        """Workers deliver, so that calls still in flight at an error or a Ctrl-C are kept too."""

        def work(index: int) -> None:
            reply = call(requests[index])
            deliver({index: dataclasses.replace(reply, detail=self._safe(reply.detail))})

        pool = ThreadPoolExecutor(self._config.concurrency)
        try:
            for future in as_completed([pool.submit(work, index) for index in range(len(requests))]):
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _call(self, request: Request, *, verdict: bool) -> Reply:
        config = self._config
        fields: dict[str, Any] = {"max_tokens": request.max_tokens, "temperature": request.temperature}
        if request.top_p < 1:
            fields["top_p"] = request.top_p
        if asks_logprobs := verdict and self._has_logprobs:
            fields |= {"logprobs": True, "top_logprobs": 5}
        messages: Any = [{**m, "content": defuse_control_tokens(m["content"])} for m in request.messages]
        try:
            answer = self._client.chat.completions.with_raw_response.create(
                model=config.model,
                messages=messages,
                extra_body={
                    name: value for name, value in (fields | config.request).items() if value is not None
                },
            )
        except openai.APIStatusError as error:
            status, said = error.status_code, f"HTTP {error.status_code}: {error.response.text}"
            if status in (400, 403, 422) and asks_logprobs and _NO_LOGPROBS.search(said):
                self._has_logprobs = False
                return self._call(request, verdict=verdict)
            if status in (401, 402, 403, 404, 405):
                cure = (
                    f"the key in {config.key_env or 'key_env'}"
                    if status < 404
                    else "the model's name, and the URL's /v1"
                )
                raise UserError(f"{config.url} answered {self._safe(said)}. Check {cure}.") from None
            if status in (408, 409, 429) or status >= 500:
                return Reply(failure="unavailable", detail=said)
            return Reply(
                failure="too_long" if status == 413 or _TOO_LONG.search(said) else "rejected", detail=said
            )
        except openai.APIConnectionError as error:
            return Reply(failure="unavailable", detail=f"{config.url}: {error.message}")
        return read_completion(answer.content, verdict=verdict)

    def _safe(self, text: str) -> str:
        """A server's words, fit to print. Some servers repeat the key in their errors."""
        return ascii(text.replace(self._key, "[key]")[:200] if self._key else text[:200])[1:-1]
