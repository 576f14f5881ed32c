"""Keeps the secrets among a request's extra fields out of files, trackers and messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

NOT_STORED = "<not stored>"

_SECRET_NAME = re.compile(
    r"(?<!cache)key|(?<!bos)(?<!eos)(?<!pad)(?<!stop)token$|secret|passw|credential|auth(?!or$)|bearer|cookie"
    r"|signature|headers"
)
_SECRET_TEXT = re.compile(r"^(Bearer \S|sk-|hf_)|://[^/\s]+@|[?&][\w-]*(key|token|sig)\w*=", re.I)


def without_secrets(fields: Any, *, named_as_secret: bool = False) -> Any:
    """A copy with `NOT_STORED` for each text that is named as a secret or looks like one, at any depth."""
    if isinstance(fields, Mapping):
        return {
            name: without_secrets(value, named_as_secret=named_as_secret or _is_secret_name(name))
            for name, value in fields.items()
        }
    if isinstance(fields, list | tuple):
        return [without_secrets(value, named_as_secret=named_as_secret) for value in fields]
    is_secret = isinstance(fields, str) and (named_as_secret or _SECRET_TEXT.search(fields))
    return NOT_STORED if is_secret else fields


def without_request_secrets(settings: Any) -> Any:
    """`without_secrets` for the `request` of every judge in nested settings."""
    if not isinstance(settings, Mapping):
        return settings
    inner = {name: without_request_secrets(value) for name, value in settings.items()}
    if isinstance(judge := inner.get("judge"), dict) and "request" in judge:
        judge["request"] = without_secrets(judge["request"])
    return inner


def secrets_in(fields: Mapping[str, Any]) -> dict[str, str]:
    """What `without_secrets` replaces, and what it has already replaced, by dotted name."""
    pairs = zip(_leaves(fields), _leaves(without_secrets(fields)), strict=True)
    return {name: value for (name, value), (_, stored) in pairs if stored == NOT_STORED}


def _is_secret_name(name: Any) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"[\W_]", "", str(name)).lower()))


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(inner, f"{path}.{name}" if path else str(name))
    else:
        yield path, value
