"""IFEval's counts of words and sentences, extended to Chinese, Japanese and Hindi as in Multi-IF.

Multi-IF (arXiv 2410.15553) uses IFEval's ids. It asks a detector for the language, which often takes Chinese
for Korean, so the script decides here.
"""

import regex

from cort_jax.verifiers.constraints import prose
from cort_jax.verifiers.constraints.language import detect
from cort_jax.verifiers.constraints.splitting import split_sentences

_IDEOGRAPHS = r"\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_CHARACTERS = _IDEOGRAPHS + r"\uac00-\ud7af\p{Extended_Pictographic}"
_PUNCTUATION = regex.compile(r"(?!・)[\p{P}<>$^+`~￥\ufe0f]")
_UNSPACED_WORD = regex.compile(rf"[{_CHARACTERS}]|[^\s{_CHARACTERS}]+")


def count_words(text: str) -> int:
    """In Chinese and Japanese, each character and each emoji is a word."""
    if _is_chinese_or_japanese(text):
        return len(_UNSPACED_WORD.findall(_PUNCTUATION.sub("", text)))
    return prose.count_words(text)


def count_sentences(text: str) -> int:
    """In Chinese and Japanese, any closing mark or line break ends one. In Hindi, `।`, `!` or `?` does."""
    if _is_chinese_or_japanese(text):
        return sum(len(regex.findall("[^.!?。．！？]+", line.strip())) for line in text.splitlines())
    if regex.search(r"\p{Devanagari}", text) and detect(text) == "hi":
        return sum(bool(part.strip()) for part in regex.split("(?<=[।!?])", text))
    return len(split_sentences(text))


def _is_chinese_or_japanese(text: str) -> bool:
    """Whether it has more of their characters than words of other scripts."""
    others, ideographs = regex.subn(f"[{_IDEOGRAPHS}]", " ", text)
    return ideographs > 0 and ideographs > len(regex.findall(r"\p{L}+", others))
