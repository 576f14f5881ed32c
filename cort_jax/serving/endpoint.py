"""Answers the OpenAI protocol's three routes."""

import asyncio
import json
import secrets
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from cort_jax.engine.detokenizer import Detokenizer
from cort_jax.engine.stream import Tokens
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.serving.prompts import Prompts
from cort_jax.serving.protocol import MOST_CHOICES, ApiError, Body, ChatBody, CompletionBody, parsed
from cort_jax.serving.replies import ChatChoice, Choice, Json, TextChoice
from cort_jax.serving.service import Service, Task

_LEAST_BODY_LIMIT = 2**20
_BODY_BYTES_A_TOKEN = 32
_MOST_LOGPROBS = 2**18  # in one reply. Writing them holds up the other requests
_GREEDY_BELOW = 1e-5  # a lower temperature would overflow the logits
_LEAST_TOP_P = 1e-6  # leaves the likeliest token


class Caller:
    """Whoever holds a key. An agent in training is a caller whose settings are fixed and calls recorded."""

    def begin(self, body: Body, usual: Sampling, limit: int | None) -> tuple[Sampling, Sequence[int]]:
        """A request's settings and seed. `limit` is the most tokens that it asked for."""
        temperature = usual.temperature if body.temperature is None else body.temperature
        sampling = replace(
            usual,
            max_new_tokens=limit or usual.max_new_tokens,
            temperature=temperature if temperature >= _GREEDY_BELOW else 0.0,
            top_p=usual.top_p if body.top_p is None else max(body.top_p, _LEAST_TOP_P),
        )
        return sampling, [secrets.randbits(64) if body.seed is None else body.seed % 2**64]

    def submitted(self, task: Task, choices: Sequence[Choice]) -> None:
        """Hears of each request that was accepted."""


@dataclass
class Endpoint:
    """One model's endpoint.

    Attributes:
        name: The model's name in replies.
        context: The most tokens of a prompt with its response.
        usual: The settings that a request leaves out. `detokenizer` has the stop strings that always apply.
        find_caller: From a request's key to its caller, or None to refuse it.
    """

    name: str
    prompts: Prompts
    service: Service
    context: int
    usual: Sampling
    detokenizer: Detokenizer
    find_caller: Callable[[str], Caller | None]

    def __post_init__(self) -> None:
        self._created = int(time.time())
        self._watchers: set[asyncio.Task[None]] = set()  # an event loop holds its tasks only weakly

    def app(self) -> Starlette:
        routes = [
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
            Route("/v1/chat/completions", self._chat, methods=["POST"]),
            Route("/v1/completions", self._completion, methods=["POST"]),
        ]
        errors = (ApiError, HTTPException, ClientDisconnect, Exception)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _error_response))

    async def _models(self, request: Request) -> Response:
        self._caller(request)
        model = {"id": self.name, "object": "model", "created": self._created, "owned_by": "cort_jax"}
        model["max_model_len"] = self.context
        if request.path_params.get("name", self.name) != self.name:
            raise ApiError(404, f"The only model is '{self.name}'.", "model_not_found")
        return JSONResponse(model if request.path_params else {"object": "list", "data": [model]})

    async def _chat(self, request: Request) -> Response:
        caller = self._caller(request)
        body = parsed(ChatBody, await self._read(request))
        if body.top_logprobs and not body.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs: true.", param="top_logprobs")
        chat = self.prompts.of_chat(body)
        limit = body.max_completion_tokens or body.max_tokens
        task, detokenizer = self._task(caller, body, [chat.tokens], limit, body.top_logprobs)
        choices = [ChatChoice(body, chat, each, detokenizer, self.prompts) for each in task.trajectories]
        return await self._answer(request, caller, task, choices)

    async def _completion(self, request: Request) -> Response:
        caller = self._caller(request)
        body = parsed(CompletionBody, await self._read(request))
        prompts = self.prompts.of_completion(body)
        task, detokenizer = self._task(caller, body, prompts, body.max_tokens, body.logprobs or 0)
        choices = [
            TextChoice(body, prompt, each, detokenizer, self.prompts)
            for prompt, group in task.groups
            for each in group
        ]
        return await self._answer(request, caller, task, choices)

    def _caller(self, request: Request) -> Caller:
        caller = self.find_caller(request.headers.get("authorization", "").partition(" ")[2].strip())
        if caller is None:
            raise ApiError(401, "The API key is missing or wrong.", "invalid_api_key")
        return caller

    async def _read(self, request: Request) -> bytes:
        most = max(_LEAST_BODY_LIMIT, _BODY_BYTES_A_TOKEN * self.context)
        too_large = ApiError(413, f"The request is over {most:,} bytes.", "request_too_large")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        # A web page can post any other type to loopback without asking the server first.
        if not request.headers.get("content-type", "").lower().startswith("application/json"):
            raise ApiError(400, "Send the body with Content-Type: application/json.")
        data = bytearray()
        async for chunk in request.stream():
            data += chunk
            if len(data) > most:
                raise too_large
        return bytes(data)

    def _task(
        self, caller: Caller, body: Body, prompts: Sequence[Tokens], limit: int | None, alternatives: int
    ) -> tuple[Task, Detokenizer]:
        if len(prompts) * body.n > MOST_CHOICES:
            raise ApiError(400, f"A request may ask for {MOST_CHOICES} responses in all.", param="n")
        sampling, seed = caller.begin(body, self.usual, limit)
        room = self.context - max(map(len, prompts))
        if limit and sampling.max_new_tokens > room:
            raise ApiError(
                400,
                f"The prompt's {self.context - room:,} tokens and {limit:,} more are over the maximum "
                f"context length of {self.context:,} tokens.",
                "context_length_exceeded",
            )
        detokenizer = replace(self.detokenizer, stop_strings=[*self.detokenizer.stop_strings, *body.stop])
        stops_at = detokenizer.holds_stop_string if detokenizer.stop_strings else None
        limit = min(sampling.max_new_tokens, room)
        if (entries := len(prompts) * body.n * limit * alternatives) > _MOST_LOGPROBS:
            raise ApiError(400, f"That may be {entries:,} alternatives, and the limit is {_MOST_LOGPROBS:,}.")
        groups = [
            (prompt, [Trajectory.seeded((*seed, index, member), limit) for member in range(body.n)])
            for index, prompt in enumerate(prompts)
        ]
        return Task(groups, replace(sampling, stops_at=stops_at, alternatives=alternatives)), detokenizer

    async def _answer(
        self, request: Request, caller: Caller, task: Task, choices: Sequence[Choice]
    ) -> Response:
        loop = asyncio.get_running_loop()
        changed = asyncio.Event()

        def notify() -> None:
            with suppress(RuntimeError):  # the server has stopped
                loop.call_soon_threadsafe(changed.set)

        async def cancel_on_hang_up() -> None:
            await request.receive()  # after the body, it returns when the client leaves or has its reply
            task.is_cancelled = not task.ended
            changed.set()

        task.notify = notify
        self.service.submit(task)
        caller.submitted(task, choices)
        watcher = asyncio.create_task(cancel_on_hang_up())
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

        body = choices[0].body
        head: Json = {"id": f"cmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": self.name}
        ids = {"prompt_token_ids": choices[0].prompt} if body.return_token_ids else {}
        pieces = _pieces(task, choices, changed)
        if body.stream:
            head["object"] = choices[0].chunk_kind
            events = _events(pieces, head, ids, task if body.stream_options.include_usage else None)
            return StreamingResponse(events, media_type="text/event-stream")
        whole = sorted([piece async for piece in pieces], key=lambda piece: piece["index"])
        return JSONResponse(head | ids | {"object": choices[0].kind, "choices": whole, "usage": _usage(task)})


async def _pieces(task: Task, choices: Sequence[Choice], changed: asyncio.Event) -> AsyncIterator[Json]:
    ended = False
    while not (ended or task.is_cancelled):
        await changed.wait()
        changed.clear()
        progress = task.progress
        ended = bool(progress) and all(has_ended for _, has_ended in progress)
        for index, (choice, state) in enumerate(zip(choices, progress, strict=False)):
            if piece := choice.advance(*state):
                yield {"index": index, **piece}


async def _events(
    pieces: AsyncIterator[Json], head: Json, first: Json, counted: Task | None
) -> AsyncIterator[str]:
    async for piece in pieces:
        yield f"data: {json.dumps(head | first | {'choices': [piece]})}\n\n"
        first = {}
    if counted:
        yield f"data: {json.dumps(head | {'choices': [], 'usage': _usage(counted)})}\n\n"
    yield "data: [DONE]\n\n"


def _usage(task: Task) -> Json:
    prompt = sum(len(tokens) for tokens, _ in task.groups)
    drawn = sum(count for count, _ in task.progress)
    return {"prompt_tokens": prompt, "completion_tokens": drawn, "total_tokens": prompt + drawn}


async def _error_response(_: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        error = ApiError(error.status_code, f"{error.detail}.")
    elif not isinstance(error, ApiError):
        error = ApiError(500, f"The server failed with {type(error).__name__}.")
    return JSONResponse(error.body, error.status)
