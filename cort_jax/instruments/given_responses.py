"""Turns responses that a file gives into tokens."""

from collections.abc import Sequence

from cort_jax.algorithms.policy import Policy
from cort_jax.data.prompts import RenderedPrompt
from cort_jax.data.rows import Row
from cort_jax.engine.stream import Tokens
from cort_jax.verifiers.thinking import without_opening


def encode_responses(
    policy: Policy, row: Row, prompt: RenderedPrompt
) -> tuple[list[Tokens], list[list[str]]]:
    """Each response's token ids, and their texts."""
    ids: list[Tokens] = []
    pieces = []
    for response in row.responses:
        text = without_opening(response, prompt.text) if prompt.opens_thinking else response
        if policy.renderer.template.controls.channels.spelled(text) != text:
            ids += policy.renderer.encode_replies([text])
            pieces.append(_pieces(response, policy.token_ends(ids[-1], response)))
            continue
        encoded = policy.files.tokenizer(
            text,
            add_special_tokens=False,
            split_special_tokens=policy.renderer.template.controls.as_text(text, in_reply=True) != text,
            return_offsets_mapping=True,
            verbose=False,
        )
        opening = len(response) - len(text)  # the prompt's own `<think>`, which is shown with the first token
        ids.append(encoded["input_ids"])
        pieces.append(_pieces(response, [opening + end for _, end in encoded["offset_mapping"]]))
    policy.check_fit(row, prompt, max(map(len, ids)), contrast=True)
    return ids, pieces


def _pieces(text: str, token_ends: Sequence[int]) -> list[str]:
    """Each token's text; they join to `text`. A character split across tokens goes whole to the first."""
    ends = [*token_ends[:-1]] + [len(text)] * bool(token_ends)
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]
