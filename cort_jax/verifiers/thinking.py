"""Separates a response from the thinking that precedes it."""


def visible_text(text: str) -> str:
    """What follows the last `</think>`, or "" if a thinking block is left open."""
    _, closed, rest = text.rpartition("</think>")
    if "<think>" in rest:
        return ""
    # The blank line after the tag is the chat format's, and would shift paragraph positions.
    return rest.lstrip() if closed else rest
