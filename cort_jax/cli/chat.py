"""`cort chat`."""

import functools
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from cort_jax.cli.shared import Model, Overrides, Step
from cort_jax.errors import UserError
from cort_jax.terminal import say, warn

if TYPE_CHECKING:
    from cort_jax.instruments.chat import Conversation

_FENCE = '"""'
_NEW = "/new"


def chat(
    model: Model,
    overrides: Overrides = None,
    before: Annotated[bool, typer.Option("--before", help="Also show the starting model's reply.")] = False,
    rule: Annotated[
        list[str] | None, typer.Option(help="A further criterion to show the model. Repeatable.")
    ] = None,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, help="Default: rollout.max_new_tokens.")
    ] = None,
    temperature: Annotated[float, typer.Option(min=0, help="0 is greedy, as in an evaluation.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0, help="Above temperature 0, it decides the replies.")] = 0,
    step: Step = None,
) -> None:
    """Talk to a model, with the rules and system prompt that it was trained with. Each line is a message."""
    if not all("=" in each for each in overrides or ()):
        raise UserError("Messages are typed after the command starts, or piped into it. Leave them out here.")
    if not math.isfinite(temperature):
        raise UserError(f"--temperature cannot be {temperature}. Give a number of at least 0.")
    from cort_jax.instruments.chat import open_chat

    sides = open_chat(
        model,
        overrides or (),
        step,
        before=before,
        rules=rule or (),
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        seed=seed,
    )
    typed = sys.stdin.isatty()
    _introduce(sides["after"], typed)
    number = 0
    for number, message in _messages(_typed_lines() if typed else _piped_lines()):
        try:
            _answer(sides, message, "Your message" if typed else f"The input, line {number}")
        except (UserError, KeyboardInterrupt) as error:
            if not typed:
                raise
            say(f"error: {error}" if isinstance(error, UserError) else "\nStopped.", sys.stderr)
    if not (number or typed):
        raise UserError("The input holds no message. Pipe in one a line, or run `cort chat` in a terminal.")


def _introduce(conversation: "Conversation", typed: bool) -> None:
    note = functools.partial(say, file=sys.stderr)
    if (system := conversation.policy.renderer.config.system) is not None:
        note(f"The system prompt: {system}")
    if conversation.rules:
        note("The model is given these rules with each message:")
    for rule in conversation.rules:
        note(f"  - {'Avoid: ' if rule.weight < 0 else ''}{rule.text}")
    if typed:
        note(f"Put {_FENCE} around several lines. {_NEW} starts again. Ctrl-C stops a reply. Ctrl-D ends.")


def _answer(sides: Mapping[str, "Conversation"], message: str, place: str) -> None:
    for name, conversation in sides.items():
        if message == _NEW:
            conversation.exchanges.clear()
            continue
        if len(sides) > 1:
            say(f"--- {name} training ---")
        cut_off = conversation.reply(message, place, functools.partial(say, end=""))
        say()
        if cut_off:
            warn(f"The reply was cut off by --max-new-tokens {conversation.sampling.max_new_tokens}.")


def _messages(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Each message and the number of its first line. Fences join lines into one message."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        message = line.strip()
        if message.startswith(_FENCE):
            message = message.removeprefix(_FENCE)
            while _FENCE not in message:
                if (following := next(numbered, None)) is None:
                    raise UserError(f"The input, line {number}: {_FENCE} is never closed. Add a second one.")
                message += f"\n{following[1]}"
            message = message.replace(_FENCE, "", 1).strip()
        if message:
            yield number, message


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):  # it gives `input` line editing and a history, and Windows lacks it
        import readline  # noqa: F401
    with suppress(EOFError):
        while True:
            # A terminal in another encoding gives lone surrogates, which no tokenizer takes.
            yield input("> ").encode(errors="replace").decode()
    say()


def _piped_lines() -> Iterator[str]:
    """Each as soon as it arrives, so that another program can hold the conversation."""
    for number, raw in enumerate(sys.stdin.buffer, 1):
        try:
            line = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            line = "\0"
        if "\0" in line:  # as UTF-16 has
            raise UserError(f"The input, line {number}, is not UTF-8 text. Save or convert it as UTF-8.")
        yield from line.removesuffix("\n").removesuffix("\r").split("\r")
