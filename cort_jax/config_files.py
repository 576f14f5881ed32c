"""Reads a config from a YAML file or a dict."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from cort_jax.errors import UserError
from cort_jax.section import SectionT, apply_overrides, parse_section

ConfigSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


def read_config(
    schema: type[SectionT], source: ConfigSource, overrides: Iterable[str] = (), *, where: str = "the config"
) -> SectionT:
    """Applies `section.key=value` overrides, and validates the result. Errors call a dict `where`."""
    where = where if isinstance(source, Mapping) else str(source)
    settings = source if isinstance(source, Mapping) else read_settings(Path(source))
    # A section whose keys are all commented out is null.
    settings = {
        key: value for key, value in settings.items() if value is not None or key not in schema.model_fields
    }
    return parse_section(schema, apply_overrides(settings, overrides, schema), where=where)


class _UniqueKeyLoader(yaml.SafeLoader):
    """YAML would keep only the last of two sections with one name, and lose the first one's settings."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats '{key.value}'. Merge the two.")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(path.expanduser().read_bytes(), _UniqueKeyLoader)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Give the path of a YAML config.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path}: a config holds sections, such as `data: {{train: rows.jsonl}}`.")
    return settings
