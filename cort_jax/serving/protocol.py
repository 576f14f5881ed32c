"""The bodies of the OpenAI protocol's requests, and its errors.

A field that would change the reply and that we do not implement is refused, unless it has its neutral value.
"""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cort_jax.engine.generator import MOST_ALTERNATIVES

MOST_CHOICES = 128  # of one request
_MOST_MESSAGES = 2048

Stops = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=256)]],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(max_length=16),
]
Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]


class ApiError(Exception):
    """Becomes a response with that status, and the protocol's error body."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


class _Object(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = [part.get("text") if isinstance(part, dict) else None for part in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("only text is supported")
    return "".join(map(str, texts))


class CalledFunction(_Object):
    model_config = ConfigDict(extra="ignore")  # clients add their own notes to a reply that they send back

    name: str
    arguments: str | dict[str, Any] = "{}"


class ToolCall(_Object):
    model_config = ConfigDict(extra="ignore")

    id: str | None = None
    type: Literal["function"] = "function"
    function: CalledFunction


class ChatMessage(_Object):
    model_config = ConfigDict(extra="ignore")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_joined)] = ""
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(_Object):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool = False

    @model_validator(mode="after")
    def _has_properties(self) -> "Function":
        properties = self.parameters.get("properties", {})
        if not (isinstance(properties, dict) and all(isinstance(each, dict) for each in properties.values())):
            raise ValueError("`parameters.properties` must give a JSON schema for each name")
        return self


class Tool(_Object):
    type: Literal["function"] = "function"
    function: Function

    def as_schema(self) -> dict[str, Any]:
        return {"type": "function", "function": self.function.model_dump(exclude={"strict"})}


class StreamOptions(_Object):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Body(_Object):
    """What both kinds of request have."""

    model: str | None = None  # a server has one model, under whatever name
    n: int = Field(default=1, ge=1, le=MOST_CHOICES)
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=100)
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = None
    stop: Stops = Field(default_factory=list)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    return_token_ids: bool = False
    user: str | None = None
    frequency_penalty: float = Field(default=0, ge=0, le=0)
    presence_penalty: float = Field(default=0, ge=0, le=0)
    logit_bias: dict[str, float] = Field(default_factory=dict, max_length=0)


class ChatBody(Body):
    messages: list[ChatMessage] = Field(min_length=1, max_length=_MOST_MESSAGES)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: list[Tool] = Field(default_factory=list, max_length=128)
    tool_choice: Literal["auto", "none", "required"] = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, bool | int | str] = Field(default_factory=dict)
    response_format: dict[Literal["type"], Literal["text"]] | None = None
    metadata: dict[str, Any] | None = None
    store: Literal[False] = False


class CompletionBody(Body):
    prompt: str | list[int] | list[str] | list[list[int]]
    logprobs: Alternatives | None = None
    echo: Literal[False] = False
    best_of: Literal[1] = 1


AnyBody = TypeVar("AnyBody", bound=Body)


def parsed(kind: type[AnyBody], data: bytes) -> AnyBody:
    try:
        return kind.model_validate_json(data)
    except ValidationError as invalid:
        first = invalid.errors(include_input=False)[0]
        param = ".".join(map(str, first["loc"]))[:200] or None
        cause = "this server does not support it" if first["type"] == "extra_forbidden" else first["msg"]
        raise ApiError(400, f"{param or 'The body'}: {cause}.", param=param) from None
