"""Punctuation marks, quotes and brackets, with those of other scripts."""

import regex

from cort_jax.verifiers.constraints.as_worded.text import has_word
from cort_jax.verifiers.constraints.registry import CHECKERS, as_worded
from cort_jax.verifiers.constraints.splitting import split_at_marks

_STRAIGHT_QUOTES = str.maketrans("“”‘’", "\"\"''")
_OPENING = {")": "(", "]": "[", "}": "{"}


@as_worded("punctuation:no_comma", "validate_no_commas")
def _has_no_comma(text: str) -> bool:
    return not regex.search("[,，、､﹐،]", text)


@as_worded("punctuation:punctuation_dot")
def _has_no_dot(text: str) -> bool:
    return not regex.search("[.．。｡…]", text)


@as_worded("punctuation:punctuation_exclamation")
def _has_no_exclamation_mark(text: str) -> bool:
    return not regex.search("[!！¡‼⁉❗❕]", text)


@as_worded("startend:quotation", "validate_quotation")
def _is_quoted(text: str) -> bool:
    """`"a" or "b"` is two quotations: its second mark closes the first."""
    text = text.strip().translate(_STRAIGHT_QUOTES)
    before, inner_mark, _ = text[1:-1].replace('\\"', "").partition('"')
    closes_early = inner_mark and regex.match(r"[\w.,?!]", before[-1:])
    return text[0] == text[-1] == '"' and has_word(text) and not closes_early


@as_worded("format:quotes")
def _nests_quotes(text: str) -> bool:
    """An apostrophe inside a word is no quotation mark."""
    text = regex.sub(r"(?<=\w)'(?=\w)", "", text.translate(_STRAIGHT_QUOTES))
    return has_word(text) and CHECKERS["format:quotes"].test(text)


@as_worded("format:quote_unquote")
def _explains_quotes(text: str) -> bool:
    _, *pieces = text.translate(_STRAIGHT_QUOTES).replace("'\"'", "").split('"')
    return bool(pieces) and len(pieces) % 2 == 0 and all(map(has_word, pieces))


@as_worded("format:parentheses")
def _nests_brackets(text: str) -> bool:
    """All five pairs must close. A mismatch starts the count again."""
    unclosed: list[tuple[str, int]] = []  # each with the depth of the pairs that have closed inside it
    for character in text:
        if character in "([{":
            unclosed.append((character, 0))
        elif character in _OPENING and unclosed:
            opening, inside = unclosed.pop()
            if opening != _OPENING[character]:
                unclosed.clear()
            elif inside >= 4:
                return True
            elif unclosed:
                unclosed[-1] = (unclosed[-1][0], max(unclosed[-1][1], inside + 1))
    return False


@as_worded("detectable_format:sentence_hyphens")
def _sentences_are_hyphenated(text: str) -> bool:
    parts = text.strip().split("-")
    return len(parts) > 1 and all(map(has_word, parts)) and parts == split_at_marks(" ".join(parts))
