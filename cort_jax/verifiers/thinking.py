"""Separates a response from the thinking that precedes it."""

# What Gemma 4's chat template prints in place of `<think>` and `</think>`.
GEMMA_THOUGHT = "<|channel>thought\n"
GEMMA_THOUGHT_END = "<channel|>"


def visible_text(text: str) -> str:
    """What follows the last `</think>`, or "" if a thinking block is left open."""
    _, closed, rest = text.rpartition("</think>")
    if "<think>" in rest:
        return ""
    # The blank line after the tag is the chat format's, and would shift paragraph positions.
    return rest.lstrip() if closed else rest


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking, with its tags and the white space after them, and the rest. They join to `text`."""
    _, closed, rest = text.rpartition("</think>")
    answer = rest.lstrip() if closed else "" if is_unclosed(text) else text
    return text[: len(text) - len(answer)], answer


def is_unclosed(text: str) -> bool:
    """Whether a reply starts a thinking block and never ends it."""
    return text.lstrip().startswith("<think>") and "</think>" not in text


def ends_in_opening(prompt: str) -> bool:
    return prompt.rstrip().endswith(("<think>", GEMMA_THOUGHT.rstrip()))


def without_opening(text: str, prompt: str) -> str:
    """A reply without its own `<think>`, for a prompt that has already opened the block."""
    if not text.lstrip().startswith("<think>"):
        return text
    rest = text.lstrip().removeprefix("<think>")
    return rest.lstrip() if prompt[-1:].isspace() else rest
