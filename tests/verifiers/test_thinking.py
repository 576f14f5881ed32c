import pytest

from cort_jax.verifiers.thinking import visible_text


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        (" plain\n", " plain\n"),
        ("<think>hm</think>\n\nYes.", "Yes."),
        ("opened by the prompt</think>Yes.", "Yes."),
        ("<think>a</think>b<think>c</think>d", "d"),
        ("<think>the answer is 4", ""),
        ("<think>a</think>b<think>c", ""),
        ("<think>a</think>", ""),
    ],
)
def test_only_what_follows_the_thinking_is_visible(text, visible):
    assert visible_text(text) == visible
