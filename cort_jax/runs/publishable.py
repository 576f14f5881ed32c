"""Takes what is private to a machine, its paths and its keys, out of text that will be published."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from cort_jax.judges.config import DEFAULT_KEY_ENV

_SHORTEST_KEY = 8
_PRIVATE = re.compile(
    r"""
    \b(sk-|hf_|gh[pousr]_|xox[abp]-|AKIA|AIza)[\w-]{8,}              # keys of well-known forms
    | \bBearer\ +[\w.~+/=-]{8,}
    | \b(api[\ _-]?key|access[\ _-]?token|secret|password)\ *[:=]\ *\S+
    | (?<=://)[^/\s]+(?=@)                                           # a URL's password
    | (?<=[?&])[\w-]*(key|token|sig)\w*=[^&\s]+
    | (?<![\w/.])(file://|~|\.{1,2})?(/[\w.@+-]+){2,}/?              # paths
    | (?<!\w)(~/|[A-Z]:\\|\\\\\w)\S*
    """,
    re.IGNORECASE | re.VERBOSE,
)


def public_text(text: str, key_env: str | None = None) -> str:
    """Free text, less its paths, what looks like a key, and the keys that the environment holds."""
    for name in (DEFAULT_KEY_ENV, key_env or ""):
        if len(key := os.environ.get(name, "").strip()) >= _SHORTEST_KEY:
            text = text.replace(key, "[removed]")
    return _PRIVATE.sub("[removed]", text)


def public_name(location: str) -> str:
    """A file, a folder or a function without the way to it. Built-in and Hub data keep their names."""
    source, _, query = location.partition("?")
    if source.startswith("builtin:") or re.fullmatch(r"hf:\w[\w.-]*(/[\w.-]+)?", source):
        options = "&".join(f"{key}={public_name(value)}" for key, value in parse_qsl(query))
        return public_text(f"{source}?{options}" if options else source)
    return public_text(re.split(r"[/\\]", source.rstrip("/\\"))[-1])


def public_setting(value: Any) -> Any:
    """A config's value. Of a model to ask, only the name is kept: not its server, its key or its cache."""
    if isinstance(value, Mapping) and isinstance(value.get("model"), str):
        return public_name(value["model"])
    if isinstance(value, Mapping):
        return {public_text(name): public_setting(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(public_setting, value))
    return public_name(value) if isinstance(value, str) else value
