"""Degenerate repetition, against writing that repeats for a reason."""

import time

import pytest

from cort_jax.verifiers.loops import loops

PARAGRAPH = "Tea came from China. Traders carried it west by sea and by land. It is now drunk everywhere.\n\n"

LOOPING = [
    "14 14 14 14",
    "So she has 14 14 14 14 14 apples",
    "14\n14\n14\n14",
    "14, " * 30,
    "Simple. Simple. Simple.",
    "great and known and great and known and great and known",
    "It is the cat the cat the cat",
    "Drums are loud. Drums are loud.",
    "Well. The answer is \\boxed{14}. The answer is \\boxed{14}.",
    PARAGRAPH * 2,
    "".join(f"{number}. He is a good man.\n" for number in range(1, 6)),
    "春天来了，花都开了。春天来了，花都开了。",
    "非常好非常好非常好非常好",
    "ありがとうありがとうありがとう",
    "สวัสดีครับ" * 4,
    "यह अच्छा है। यह अच्छा है।",
    "x = 14\n" * 30,
    "```\n" + "print(1)\n" * 40,
    "a" * 200,
    "0." + "3" * 300,
    "!" * 300,
]
SOUND = [
    "",
    "14",
    PARAGRAPH,
    "It was very, very, very cold, and it snowed again and again and again.",
    "He said that that was what he had had in mind.",
    "Tom has 3 apples. Ann has 3 apples. Together they have 6 apples.",
    "We shall fight on the hills, we shall fight in the fields, we shall fight in the streets.",
    "2 * 2 * 2 * 2 * 2 = 32, and 5 + 5 + 5 + 5 + 5 + 5 = 30.",
    "The scores were 5, 5, 5, 5, 5 and 7. That is 1,000,000,000,000,000 in all, or 0.33333333.",
    "1. Yes\n2. Yes\n3. Yes\n4. Yes\n5. No",
    "- Not enough information.\n- Not enough information.\n- True.",
    "| a | b | c | d |\n|---|---|---|---|\n| 0 | 0 | 0 | 0 |\n| 0 | 0 | 0 | 0 |\n| 0 | 0 | 0 | 0 |",
    "1 0 0 0 0\n0 0 0 0 1",
    "\\begin{pmatrix} 0 & 0 & 0 & 0 \\\\ 0 & 0 & 0 & 0 \\end{pmatrix}",
    "```python\nx = [0, 0, 0, 0, 0, 0]\nprint()\nprint()\nprint()\nprint()\n```",
    "      end\n    end\n  end\nend",
    "Title\n" + "=" * 80,
    "哈哈哈哈，谢谢你。我们研究研究。",
]


@pytest.mark.parametrize("text", LOOPING, ids=lambda text: ascii(text[:30]))
def test_a_cycle_is_a_loop(text):
    assert loops(text)


@pytest.mark.parametrize("text", SOUND, ids=lambda text: ascii(text[:30]))
def test_sound_writing_is_no_loop(text):
    assert not loops(text)


@pytest.mark.parametrize("piece", ["a a b b ", " ", "1 ", "-", "a. b. a. c. "])
def test_a_long_text_is_quick(piece):
    began = time.process_time()
    loops(piece * (50_000 // len(piece)) + "x")
    assert time.process_time() - began < 2
