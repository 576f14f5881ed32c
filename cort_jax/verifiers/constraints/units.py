"""The things that a house rule can count in a text. No pattern rescans its input."""

from collections.abc import Callable

import regex

from cort_jax.verifiers.constraints.as_worded.text import has_word, lines, paragraphs, sentences, words

_BULLET = r"^[^\S\n]*+[-*+•][^\S\n]++(?=[^\s*-]|\*\*\w|\*\w)"
_NUMBERED = r"^[^\S\n]*+\d{1,3}[.)][^\S\n]++(?=\S)"
_HEADING = r"^ {0,3}#{1,6}[^\S\n]++\S"
_BOLD = r"\*\*(?=[^\s*])[^*\n]++\*\*|(?<!\w)__[^_\n]++__(?!\w)"
_ITALIC = r"(?<![*\w])\*(?=[^\s*])[^*\n]++(?<!\s)\*(?![*\w])|(?<!\w)_[^_\n]++_(?!\w)"
_FENCE = r"^[^\S\n]*+```"
_TABLE = r"^[^\S\n]*+\|?+ *+:?-{3,}+:? *+\|"
_OTHER_MARKDOWN = r"`[^`\n]++`|\[[^\[\]\n]++\]\([^()\s]++\)|^ {0,3}>[^\S\n]|~~[^~\n]++~~"
_LINK = (
    r"(?i)\b(?:https?://|www\.)\S++"
    r"|(?<![\w@.-])(?:[a-z\d-]++\.){1,4}(?:com|org|net|edu|gov|io)\b(?!@)(?:/\S*+)?"
)
# A sequence that joiners hold together is one emoji. © and ™ are none unless a selector makes them so.
_PICTURE = r"(?:\p{Emoji_Presentation}|\p{Emoji}\uFE0F|(?![©®™])\p{Extended_Pictographic})"
_EMOJI = rf"\p{{Regional_Indicator}}{{2}}|{_PICTURE}(?:[\uFE0F\p{{Emoji_Modifier}}]|\u200D{_PICTURE})*+"
_CONTRACTION = (
    r"(?i)(?<=\p{L})(?:n['’]t|['’](?:re|ve|ll|d|m))\b"
    r"|\b(?:it|that|there|here|he|she|what|who|where|how|let)['’]s\b"
)


def _matches(*patterns: str) -> Callable[[str], int]:
    compiled = regex.compile("|".join(patterns), regex.MULTILINE)
    return lambda text: len(compiled.findall(text))


def _items(label: str) -> Callable[[str], list[str]]:
    compiled = regex.compile(f"(?:{label})(.*+)", regex.MULTILINE)
    return compiled.findall


def _capital_words(text: str) -> int:
    return sum(word.isupper() and sum(map(str.isalpha, word)) > 1 for word in words(text))


_count_fences = _matches(_FENCE)

# The parts of a text that can each have a limit of their own.
PARTS: dict[str, Callable[[str], list[str]]] = {
    "sentence": sentences,
    "paragraph": paragraphs,
    "line": lambda text: list(filter(has_word, lines(text))),
    "bullet point": _items(_BULLET),
    "list item": _items(f"{_BULLET}|{_NUMBERED}"),
}

UNITS: dict[str, Callable[[str], int]] = {
    "character": lambda text: len(text.strip()),
    "word": lambda text: len(words(text)),
    "sentence": lambda text: len(sentences(text)),
    "paragraph": lambda text: len(paragraphs(text)),
    "line": lambda text: len(lines(text)),
    "bullet point": _matches(_BULLET),
    "numbered item": _matches(_NUMBERED),
    "list item": _matches(_BULLET, _NUMBERED),
    "heading": _matches(_HEADING),
    "bold phrase": _matches(_BOLD),
    "italic phrase": _matches(_ITALIC),
    "code block": lambda text: (_count_fences(text) + 1) // 2,
    "table": _matches(_TABLE),
    "Markdown mark": _matches(_BULLET, _HEADING, _BOLD, _ITALIC, _FENCE, _TABLE, _OTHER_MARKDOWN),
    "HTML tag": _matches(r"</?[A-Za-z][A-Za-z\d]*+(?:\s[^<>]*+|/)?>"),
    "link": _matches(_LINK),
    "email address": _matches(r"(?<![\w.+-])[\w.+-]++@[\w-]++\.\w"),
    "hashtag": _matches(r"(?<![\w&#/])#\p{L}\w*+"),
    "emoji": _matches(_EMOJI),
    "digit": _matches(r"\d"),
    "capital letter": _matches(r"\p{Lu}"),
    "lowercase letter": _matches(r"\p{Ll}"),
    "all-caps word": _capital_words,
    "contraction": _matches(_CONTRACTION),
    "question": _matches(r"[?？؟]++(?![A-Za-z\d]++=)"),  # a URL's query is none
    "question mark": _matches("[?？؟]"),
    "exclamation mark": _matches("[!！‼⁉❗❕]"),
    "comma": _matches("[,，、､﹐،]"),
    "full stop": _matches("[.．。｡]"),
    "semicolon": _matches("[;；؛]"),
    "colon": _matches("[:：]"),
    "em dash": _matches("—"),
    "en dash": _matches("–"),
    "hyphen": _matches("[-‐‑]"),
    "ellipsis": _matches(r"…|\.{3,}+"),
    "parenthesis": _matches("[(（]"),
    "quotation mark": _matches('["“”„«»]'),
    "asterisk": _matches(r"\*"),
    "ampersand": _matches("&"),
}

# Those that grow with a text, so that a loop pads them and the token limit holds them down.
LENGTHS = ("character", "word", "sentence", "paragraph", "line", "bullet point", "numbered item", "list item")


def plural(unit: str) -> str:
    if unit.endswith("is"):
        return unit.removesuffix("is") + "es"
    return unit + ("es" if unit.endswith(("s", "sh")) else "s")
