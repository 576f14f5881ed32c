"""The sections that name a model to ask."""

from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveInt, field_serializer, field_validator, model_validator

from cort_jax.judges.secrets import without_secrets
from cort_jax.models.spec import Quantization
from cort_jax.section import Location, Section

DEFAULT_KEY_ENV = "CORT_API_KEY"
AUTO_CACHE = "auto"


class ChatConfig(Section):
    """A model to ask. A bare string stands for `{model: STRING}`."""

    model: Location
    """A Hub name or a folder, to run in this process; with `url`, the server's name for the model."""
    url: str | None = None
    """The base URL of an OpenAI-compatible server, such as `http://127.0.0.1:8000/v1`."""
    key_env: str | None = DEFAULT_KEY_ENV
    """Servers: the environment variable that holds the key, if one is needed; null sends none. With
    several servers, [set it for each](judges.md#keys)."""
    concurrency: int = Field(default=16, ge=1, le=1024)
    """Servers: the most calls in flight."""
    timeout: float = Field(default=120.0, gt=0, le=1e9)
    """Servers: seconds to wait for one attempt."""
    retries: NonNegativeInt = 4
    """Servers: further attempts after a time-out, a lost connection, a broken reply, a 429 or a 5xx."""
    request: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Servers: extra fields for each request. A null value removes one of ours. Secrets are not stored."""
    chat_template_args: dict[str, Any] = Field(default_factory=lambda: {"enable_thinking": False})
    """In process: variables for the chat template. For a server, put them in `request`."""
    quantize: Quantization | None = None
    """In process: as `model.quantize`."""
    cache: Location | None = AUTO_CACHE
    """The file that keeps replies; null for none. `auto` is in the run's folder, or beside the output."""
    patience: int = Field(default=32, ge=1, le=10**18)
    """Work stops once this many of the last twice as many calls have failed, counting a response once."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else given

    @field_validator("key_env", mode="before")
    @classmethod
    def _not_the_key_itself(cls, name: Any) -> Any:
        if name is not None and not (isinstance(name, str) and name.isidentifier() and name.isupper()):
            raise ValueError("give the name of an environment variable, in capitals, and not the key itself.")
        return name

    @field_validator("url")
    @classmethod
    def _plain_http(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url := url.strip().rstrip("/").removesuffix("/chat/completions"))
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give a whole base URL, such as http://127.0.0.1:8000/v1.")
        if "@" in parts.netloc or parts.query:
            raise ValueError("it is stored with the run, so it takes no password or query. Use key_env.")
        return url

    @field_validator("request")
    @classmethod
    def _one_whole_reply(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(fields.keys() & {"model", "messages", "stream", "n"}):
            raise ValueError(f"'{taken[0]}' is set by each call. Leave it out.")
        return fields

    @field_serializer("request", when_used="json")
    def _as_stored(self, fields: dict[str, Any]) -> dict[str, Any]:
        return without_secrets(fields)

    @model_validator(mode="after")
    def _requests_need_a_server(self) -> Self:
        if self.request and self.url is None:
            raise ValueError("`request` fields go to a server. Set `url`, or leave them out.")
        if self.quantize and self.url is not None:
            raise ValueError("`quantize` is for a model in this process, not a server's. Leave it out.")
        return self


class JudgeConfig(ChatConfig):
    """A model that decides criteria."""

    template: Location | None = None
    """A Jinja file to use in place of the built-in grading prompt."""
    threshold: float = Field(default=0.5, gt=0, lt=1)
    """A criterion is met if `p(yes) / (p(yes) + p(no))` is at least this. `cort agreement` suggests one."""
    per_call: Literal["criterion", "rubric"] = "criterion"
    """Servers: ask about each `criterion` apart, or about a response's whole `rubric` in one call."""
    max_new_tokens: PositiveInt = 1024
    """Servers: the room for a reply, reasoning included."""
    unanswered: Literal["stop", "skip"] = "stop"
    """Whether training stops at a step or evaluation that the judge failed to grade, or goes on."""

    @model_validator(mode="after")
    def _whole_rubrics_need_a_server(self) -> Self:
        if self.per_call == "rubric" and self.url is None:
            raise ValueError("per_call=rubric is for servers. In process, criteria already share one pass.")
        return self
