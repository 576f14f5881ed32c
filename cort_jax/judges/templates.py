"""Prompt templates in which users' and models' text stays text."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cort_jax.data.rows import Message
from cort_jax.errors import UserError, suggest

# How the common chat formats start or end a turn.
_CONTROL = re.compile(
    r"<(?=[|｜][^\s<>]{1,64}>|\w{1,64}\|>|/?(?:s|think|bos|eos|start_of_turn|end_of_turn)>|</?SYS>>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)
_TAG = re.compile(r"</([a-zA-Z][\w-]*)>")
_ENTITIES = {"<": "&lt;", "[": "&#91;"}


def defuse_control_tokens(text: str) -> str:
    return _CONTROL.sub(lambda match: _ENTITIES[match[0]], text)


class Template:
    """A Jinja file. A value cannot start a turn, nor spell a tag that the file closes or that is `reserved`.

    Other markup in a value, such as HTML in a response, reaches the model unchanged.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        needs: Collection[str],
        offers: Collection[str] = (),
        reserved: Collection[str] = (),
    ) -> None:
        self._path = path
        try:
            self.source = Path(path).expanduser().read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise UserError(f"The template {path} must be a UTF-8 Jinja file: {error}") from None
        names = "|".join(sorted({*_TAG.findall(self.source), *reserved})) or "(?!)"
        self._own_tag = re.compile(rf"<(?=[\s/]{{0,16}}(?:{names})(?![\w-]))", re.I)
        environment = ImmutableSandboxedEnvironment(
            undefined=jinja2.StrictUndefined, finalize=self._as_text, trim_blocks=True, lstrip_blocks=True
        )
        try:
            used = jinja2.meta.find_undeclared_variables(environment.parse(self.source))
            self._template = environment.from_string(self.source)
        except jinja2.TemplateSyntaxError as error:
            raise UserError(f"{path}, line {error.lineno}: {error.message}") from None
        if unknown := sorted(used - {*needs, *offers}):
            raise UserError(
                f"{path}: there is no variable '{unknown[0]}'. {suggest(unknown[0], [*needs, *offers])}"
            )
        if unused := sorted(set(needs) - used):
            raise UserError(f"{path} leaves out `{unused[0]}`. Print it with {{{{ {unused[0]} }}}}.")

    def messages(self, **values: Any) -> list[Message]:
        """The prompt as one user turn."""
        try:
            return [{"role": "user", "content": self._template.render(**values).strip()}]
        except Exception as error:  # a template is a program, and may raise anything
            raise UserError(f"The template {self._path} failed: {error}") from None

    def _as_text(self, value: Any) -> str:
        return self._own_tag.sub("&lt;", defuse_control_tokens(str(value)))


def load_templates(
    built_in: Path,
    own: str | Path | None,
    variables: Mapping[str, tuple[Collection[str], Collection[str]]],
    reserved: Collection[str] = (),
) -> dict[str, Template]:
    """`NAME.jinja` for each name in `variables`, from the user's `own` folder where it has one."""
    paths = {name: built_in / f"{name}.jinja" for name in variables}
    if own is not None:
        shipped, name = str(own).startswith("builtin:"), str(own).removeprefix("builtin:")
        if not (found := sorted((built_in / name if shipped else Path(own).expanduser()).glob("*.jinja"))):
            raise UserError(
                f"prompts: {own} is not a folder of .jinja files. Copy some there from {built_in}."
            )
        for path in found:
            if path.stem not in paths:
                raise UserError(f"{path} replaces no prompt. {suggest(path.stem, paths)}")
            paths[path.stem] = path
    return {
        name: Template(paths[name], needs=needs, offers=offers, reserved=reserved)
        for name, (needs, offers) in variables.items()
    }
