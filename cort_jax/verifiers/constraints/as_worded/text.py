"""Words, sentences and paragraphs as a reader sees them, in any script."""

import functools
from collections.abc import Collection

import regex

from cort_jax.verifiers.constraints.splitting import split_sentences

_IDEOGRAPH = r"[\p{Han}\p{Hiragana}\p{Katakana}ー]"
_RUN_TOGETHER = r"[[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&\p{L}]"
_SPACED = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_IDEOGRAPH}--{_RUN_TOGETHER}]"
# Korean has spaces, but its particles are written as part of the word before them.
LETTER = rf"[{_SPACED}--\p{{Hangul}}--[\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]]"
_WORD = regex.compile(
    rf"""{_IDEOGRAPH}
    | (?: {_RUN_TOGETHER} \p{{M}}*+ ){{1,3}}                    # an estimate: it would take a dictionary
    | (?: [A-Za-z]\. )++ [A-Za-z] (?!{_SPACED})                  # U.S.A
    | (?: [A-Za-z]\. )++ (?<= \.[A-Za-z]\. )
    | (?!\p{{M}}) {_SPACED}++ (?: (?: ['’_-] | (?<=\d)[.,:](?=\d) ) {_SPACED}++ )*+""",
    regex.VERBOSE | regex.V1,
)
_ANY_WORD = regex.compile(r"[\p{L}\p{N}]")
_LIST_LABEL = regex.compile(r"^[^\S\n]*+(?:[-*•]|\d{1,3}[.)])[^\S\n]++", regex.MULTILINE)
_OTHER_SCRIPTS_END = regex.compile(r"[^。！？।॥؟۔]*+[。！？।॥؟۔]*+[”’」』）]*+")
_UNSPACED_END = regex.compile(rf"(?<={_IDEOGRAPH}[.?!．])(?=[\p{{L}}])", regex.V1)
_DIVIDER = regex.compile(r"^[^\S\n]*+\* ?\* ?\*(?!\S)|(?<!\S)\* ?\* ?\*[^\S\n]*+$", regex.MULTILINE)
_BLANK_LINE = regex.compile(r"\n[^\S\n]*+\n")


def has_word(text: str) -> bool:
    return _ANY_WORD.search(text) is not None


def folded(text: str) -> str:
    """In one case, with one kind of apostrophe and single spaces."""
    return " ".join(text.casefold().replace("’", "'").split())


def words(text: str) -> list[str]:
    """A contraction, a hyphenated word and `1,000.5` are one word each, and so is an ideograph."""
    return _WORD.findall(text)


def folded_words(text: str) -> list[str]:
    return words(folded(text))


def without_words(text: str, unwanted: Collection[str]) -> str:
    """`unwanted` are folded. What is left has single spaces."""
    rest = _WORD.sub(lambda word: "" if folded(word[0]) in unwanted else word[0], text)
    return " ".join(rest.split()).lstrip(" ,")


def count_mentions(text: str, phrase: str) -> int:
    """How often a word or phrase occurs outside longer words. "dog's" and "hot-dog" mention "dog"."""
    return len(whole(folded(phrase)).findall(folded(text)))


@functools.lru_cache(maxsize=4096)
def whole(phrase: str) -> regex.Pattern[str]:
    """Matches the phrase where it is no part of a longer word or number."""
    opens, closes = (regex.match(LETTER, phrase[end], regex.V1) for end in (0, -1))
    before = rf"(?<!{LETTER})(?<!\d[.,](?=\d))" if opens else ""
    after = rf"(?!{LETTER}|'t\b|(?<=\d)[.,]\d)" if closes else ""
    return regex.compile(before + regex.escape(phrase) + after, regex.V1)


def opens_with(text: str, phrase: str) -> bool:
    """Quotation marks and Markdown's marks may come first. "Well-known" does not open with "Well"."""
    text, phrase = folded(text), folded(phrase)
    for opening in (text, text.lstrip("\"'“‘«¿¡*_#> ")):
        if match := whole(phrase).match(opening):
            return not (phrase[-1].isalnum() and regex.match(r"['-]\p{L}", opening[match.end() :]))
    return False


def last_word_is(text: str, word: str) -> bool:
    """`word` may be several, as a Chinese word is."""
    wanted = folded_words(word)
    return bool(wanted) and folded_words(text)[-len(wanted) :] == wanted


def sentences(text: str) -> list[str]:
    """Each has a word, and each item of a list begins one. Marks that stand alone join the one before."""
    found: list[list[str]] = []
    for item in _LIST_LABEL.split(text):
        for passage in _OTHER_SCRIPTS_END.findall(item):
            for piece in _UNSPACED_END.split(passage):
                for sentence in split_sentences(piece):
                    if has_word(sentence):
                        found.append([sentence])
                    elif found:
                        found[-1].append(sentence)
    return [" ".join(pieces) for pieces in found]


def paragraphs(text: str) -> list[str]:
    """What blank lines divide."""
    return [part for part in _BLANK_LINE.split(text) if has_word(part)]


def divided_paragraphs(text: str) -> list[str]:
    """What `***` or `* * *` divides, at either end of a line. None if two dividers have no word between."""
    parts = _DIVIDER.split(text)
    return list(filter(has_word, parts)) if all(map(has_word, parts[1:-1])) else []


def lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]
