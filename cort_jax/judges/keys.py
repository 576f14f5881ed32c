"""Which server may be sent which key."""

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from cort_jax.errors import UserError
from cort_jax.judges.config import AUTO_CACHE, DEFAULT_KEY_ENV, ChatConfig, JudgeConfig
from cort_jax.section import apply_overrides


def read_key(config: ChatConfig) -> str:
    """Empty if none is to be sent."""
    key = os.environ.get(config.key_env or "", "").strip()
    if not key and config.key_env not in (None, DEFAULT_KEY_ENV):
        raise UserError(f"key_env names {config.key_env}, which is not set. Export the key under that name.")
    if not re.fullmatch(r"[!-~]*", key):  # the HTTP library's own error would print it
        raise UserError(f"{config.key_env} holds a space or a character that no key has. Set it again.")
    return key


def check_key_has_one_server(models: Iterable[ChatConfig]) -> None:
    """The default variable does not say whose key it holds, so it serves only a command's one server."""
    users = [model for model in models if model.url and model.key_env == DEFAULT_KEY_ENV]
    servers = sorted({"://".join(urlsplit(model.url or "")[:2]).lower() for model in users})
    all_name_it = all("key_env" in model.model_fields_set for model in users)
    if len(servers) > 1 and not all_name_it and read_key(users[0]):
        raise UserError(
            f"{DEFAULT_KEY_ENV} is set, and it is unclear which server it is for: {' or '.join(servers)}. "
            "Give each model a `key_env`: the variable that holds its server's key, or null for no key."
        )


def distrust_stored_judge(judge: JudgeConfig, overrides: Iterable[str]) -> JudgeConfig:
    """A run's judge, with only the key and the cache that the user's `overrides` give it.

    Anyone may have written the run, so it chooses neither where a key goes nor which file holds verdicts.
    """
    typed = _typed_judge_keys(overrides)
    defaults = {"key_env": DEFAULT_KEY_ENV if "url" in typed else None, "cache": AUTO_CACHE}
    return judge.model_copy(update={key: value for key, value in defaults.items() if key not in typed})


def without_keys(stored: Any) -> Any:
    """Nested settings from a run's folder, in which no server is sent a key."""
    if not isinstance(stored, dict):
        return stored
    inner = {name: without_keys(value) for name, value in stored.items()}
    return inner | {"key_env": None} if inner.get("url") and "model" in inner else inner


def _typed_judge_keys(overrides: Iterable[str]) -> set[str]:
    typed: set[str] = set()
    for override in overrides:
        path = override.partition("=")[0].strip().split(".")
        if path[:2] == ["reward", "judge"] and len(path) > 2:
            typed.add(path[2])
        elif path in (["reward"], ["reward", "judge"]):  # a whole section, as YAML
            judge = apply_overrides({}, [override])["reward"].get("judge")
            typed.update(judge if isinstance(judge, dict) else ())
    return typed
