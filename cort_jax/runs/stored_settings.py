"""Keeps a stored run's settings as they were, whatever the defaults have become."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from cort_jax.config import Config
from cort_jax.judges.keys import without_keys
from cort_jax.section import Section, parse_section

# What a stored config means by a key that it lacks: the value that gives the behaviour from before that key.
# Add each new key whose default changes a result. It is skipped if its section is null, as a judge can be.
BEFORE_THE_KEY: dict[str, Any] = {
    "data.holdout": 0,
    "reward.reading": "published",
}
# The first defaults of keys whose default has changed since. Every stored config spells these keys out.
_FIRST_DEFAULTS: dict[str, Any] = {
    "optim.lr": 1e-6,
    "credit.kind": "uniform",
    "reward.process_mode": "faithful",
}

# These suit the machine at hand, so a resumed run does not inherit them.
_OF_THE_MACHINE = ("parallel", "engine.attention", "engine.kernels", "run.dir")
# To give any key of a group's first part is to choose anew, so the rest of the group is not inherited either.
_CHOSEN_TOGETHER = (
    (("run.steps", "run.epochs"), ()),
    (("reward.kind", "reward.parts", "reward.functions"), ("reward.weights",)),
    (("credit.kind", "credit.function"), ("credit.base",)),
)
# A section that differs in one of these names another model, which must not get the stored server or key.
_IDENTITY = ("model", "url")
_NO_RESULT = re.compile(
    r"run\.(dir|save_every|keep|tensorboard|wandb|logged_groups)|parallel\.|engine\.(?!dtype)"
    r"|rollout\.(environment_seconds|failing_tools)|reward\.(function|checker)_seconds"
    r"|credit\.function_seconds|run\.callback_seconds"
    r"|reward\.judge\.(concurrency|timeout|retries|patience|key_env|cache)"
)


def changes_no_result(key: str) -> bool:
    return bool(_NO_RESULT.match(key))


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored config's settings, with the keys that are newer than it."""
    settings = copy.deepcopy(dict(stored))
    for key, value in BEFORE_THE_KEY.items():
        *sections, name = key.split(".")
        node: Any = settings
        for section in sections:
            node = node.get(section) if isinstance(node, dict) else None
        if isinstance(node, dict):
            node.setdefault(name, value)
    rollout, loss = settings.get("rollout"), settings.get("loss")
    if isinstance(rollout, dict) and isinstance(loss, dict) and rollout.get("lag"):
        loss.setdefault("stale_cap", None)  # without a lag, the key has no effect
    return settings


def keys_at_first_defaults(config: Config) -> set[str]:
    """Those with a value that was once the default, so that nobody need have chosen it."""
    return {key for key, _, value, first in _with_first_defaults(config) if value == first}


def without_first_defaults(config: Config, exclude: Any) -> dict[str, Any]:
    """The settings that differ from their first defaults, so that a hash of them outlasts a new default."""
    settings = config.model_dump(mode="json", exclude=exclude, exclude_defaults=True)
    if settings.get("data") == {}:  # a section with its own serialiser is kept even at its default
        del settings["data"]
    for key, is_set, value, first in _with_first_defaults(config):
        section, name = key.split(".")
        if is_set and value != first:
            settings.setdefault(section, {})[name] = value
        elif name in settings.get(section, {}):
            del settings[section][name]
            if not settings[section]:
                del settings[section]
    return settings


def _with_first_defaults(config: Config) -> Iterator[tuple[str, bool, Any, Any]]:
    """Each top section's key that has one, whether it was set, its value, and that default."""
    for key, first in (_FIRST_DEFAULTS | BEFORE_THE_KEY).items():
        title, _, name = key.partition(".")
        section = getattr(config, title)
        if "." not in name:
            yield key, name in section.model_fields_set, getattr(section, name), first


def with_stored_settings(
    given: Config, stored: Config, where: str, replaced: Collection[str] = ()
) -> tuple[Config, dict[str, Any]]:
    """Gives each key that `given` leaves unset, or leaves to `auto`, its `stored` value.

    Returns that config, and the values that it took in place of today's defaults, by their dotted keys.
    `where` starts any error. `replaced` names keys that count as given, though not through the config.
    """
    if given.objective != stored.objective and "objective" in given.model_fields_set:
        return given, {}  # another run, which its folder refuses
    chosen = {*_chosen_keys(given), *replaced}
    skipped = {*_OF_THE_MACHINE, *replaced}
    for deciding, dependent in _CHOSEN_TOGETHER:
        if chosen.intersection(deciding):
            skipped.update(deciding, dependent)
    kept = {key: value for key, value in _left_open(given, stored) if not _is_within(key, skipped)}
    for name in stored.credit.defaults_for(stored.run.steps):
        if f"credit.{name}" not in chosen:  # left unset, it would follow a new length
            kept[f"credit.{name}"] = getattr(stored.credit, name)
    # Anyone may have written the folder, so only `given` says where a key goes.
    kept = {key: without_keys(value) for key, value in kept.items() if key != "reward.judge.key_env"}
    judge = given.reward.judge
    if "reward.judge.url" in kept and judge and "key_env" not in judge.model_fields_set:
        kept["reward.judge.key_env"] = None
    if not kept:
        return given, {}
    settings = given.model_dump(exclude_unset=True)  # as JSON, it would lose its secrets
    for key, value in kept.items():
        *sections, name = key.split(".")
        node = settings
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return parse_section(Config, settings, where=f"{where}, whose stored settings fill unset keys"), kept


def _left_open(given: Section, stored: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The stored values that differ from what `given` has only by default."""
    values = stored.model_dump(mode="json")
    for name, now in given.model_dump(mode="json").items():
        inner, stored_inner = getattr(given, name), getattr(stored, name)
        if isinstance(inner, Section) and isinstance(stored_inner, Section):
            if not prefix or _names_the_same(inner, stored_inner):
                yield from _left_open(inner, stored_inner, f"{prefix}{name}.")
        elif now != values[name] and not _is_chosen(given, name, prefix):
            yield prefix + name, values[name]


def _is_chosen(section: Section, name: str, prefix: str) -> bool:
    # A run stores the engine's `auto` as it is, so there `auto` is a choice like any other.
    is_auto = getattr(section, name) == "auto" and prefix != "engine."
    return name in section.model_fields_set and not is_auto


def _chosen_keys(config: Config) -> Iterator[str]:
    for title, section in config:
        for name, value in section if isinstance(section, Section) else ():
            if _is_chosen(section, name, f"{title}.") and value not in (None, ()):
                yield f"{title}.{name}"


def _names_the_same(given: Section, stored: Section) -> bool:
    names = given.model_fields_set.intersection(_IDENTITY)
    return all(getattr(given, name) == getattr(stored, name) for name in names)


def _is_within(key: str, keys: Collection[str]) -> bool:
    return any(key == other or key.startswith(f"{other}.") for other in keys)
