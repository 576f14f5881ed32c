"""Writes a page that needs no other file and no network, and in which all given text stays text."""

import base64
import functools
import hashlib
import os
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from cort_jax.data.writers import check_output, replacing
from cort_jax.errors import UserError

_TEMPLATES = Path(__file__).parent / "templates"
# A browser would drop these, or let them reorder the text around them.
_VISIBLE = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n"} | {
    code: f"⟨U+{code:X}⟩" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
}


def is_page(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".html", ".htm")


def check_page(path: str | os.PathLike[str]) -> Path:
    if not is_page(path):
        raise UserError(f"{path}: the output is a page. Give it a name that ends in .html.")
    return check_output(Path(path))


def write_page(path: str | os.PathLike[str], template: str, **values: Any) -> None:
    """The page's policy lets only our own script run, should an escape ever be missed."""
    script = (_TEMPLATES / "page.js").read_text("utf-8")
    page = _environment().get_template(f"{template}.html.jinja")
    with replacing(path) as file:
        file.writelines(
            page.generate(
                style=Markup((_TEMPLATES / "page.css").read_text("utf-8")),
                script=Markup(script),
                script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
                **values,
            )
        )


def figure(value: float | None, signed: bool = False) -> str:
    if value is None or value != value:
        return "–"
    form = ",.0f" if abs(value) >= 1000 else ".1e" if 0 < abs(value) < 5e-4 else ".3f"
    return f"{value:{'+' if signed else ''}{form}}"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value.translate(_VISIBLE) if type(value) is str else value,
    )
    environment.filters["figure"] = figure
    return environment
