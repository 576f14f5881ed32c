"""What a tool returns, as the text that the model reads."""

from typing import Any

_MEDIA = ("image", "image_url", "audio", "video")


def result_text(result: Any) -> str:
    """A list of content blocks, as TRL and MCP have them, gives its text. Anything else is printed.

    The texts are joined as chat templates join them, with nothing between.
    """
    texts = list(map(_block_text, result)) if isinstance(result, list | tuple) else []
    if texts and None not in texts:
        return "".join(text for text in texts if text is not None)
    return str(result)


def _block_text(block: Any) -> str | None:
    fields = block if isinstance(block, dict) else getattr(block, "__dict__", {})
    kind = fields.get("type")
    if not isinstance(kind, str):
        return None
    if kind == "text" and isinstance(fields.get("text"), str):
        return fields["text"] if _is_only(fields, "text") else None
    if kind in _MEDIA and _is_only(fields, kind, "data", "mimeType"):
        return f"[The {kind} cannot be shown.]"
    return None


def _is_only(fields: dict[str, Any], *keys: str) -> bool:
    """A record of the tool's own may have a `type` too, and must keep its other fields."""
    return fields.keys() <= {"type", "annotations", "meta", "_meta", "cache_control", *keys}
