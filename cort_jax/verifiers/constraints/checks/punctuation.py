"""Punctuation marks, brackets, quotes and white space."""

import string

from cort_jax.verifiers.constraints.registry import ifbench, ifevalg

_OPENING = {")": "(", "]": "[", "}": "{"}


@ifevalg("punctuation:punctuation_dot", "Do not use any dots (.).")
def _has_no_dot(text: str) -> bool:
    return "." not in text


@ifevalg("punctuation:punctuation_exclamation", "Do not use any exclamation marks.")
def _has_no_exclamation_mark(text: str) -> bool:
    return "!" not in text


@ifbench("format:no_whitespace", "Do not use any spaces or line breaks.")
def _has_no_white_space(text: str) -> bool:
    return text.split() == [text]


@ifbench("count:punctuation", 'Use "?!" and, apart from that, each of these marks: . , ; : ! ?')
def _has_every_mark(text: str) -> bool:
    interrobang = next((mark for mark in ("?!", "!?", "‽") if mark in text), None)
    return interrobang is not None and set(".,;:!?") <= set(text.replace(interrobang, "", 1))


@ifbench(
    "format:parentheses", "Put brackets inside brackets, five deep or more. Any of (), [] and {{}} will do."
)
def _nests_brackets(text: str) -> bool:
    """It is enough that the innermost pair closes. A mismatch starts the count again."""
    unclosed: list[str] = []
    for character in text:
        if character in "([{":
            unclosed.append(character)
        elif character in _OPENING:
            if not unclosed or unclosed.pop() != _OPENING[character]:
                unclosed.clear()
            elif len(unclosed) >= 4:
                return True
    return False


@ifbench("format:quotes", "Put quotations inside quotations, three deep or more, with \" and ' taking turns.")
def _nests_quotes(text: str) -> bool:
    """Apostrophes count as quotes. Quotes alternate, so the depth and the innermost one tell them all."""
    depth, deepest, innermost = 0, 0, ""
    for quote in (character for character in text if character in "\"'"):
        if depth and quote == innermost:
            depth, innermost = depth - 1, "'" if quote == '"' else '"'
        else:
            depth, innermost = depth + 1, quote
        deepest = max(deepest, depth)
        if deepest - depth >= 3:
            return True
    return False


@ifbench("format:quote_unquote", "Use double quotes, and explain each quotation after it, outside them.")
def _explains_quotes(text: str) -> bool:
    packed = "".join(text.replace("'\"'", "").split())  # '"' names the mark, and quotes nothing
    ending = packed.rstrip(string.digits + string.punctuation.replace('"', ""))
    return '""' not in packed and not ending.endswith('"')


@ifevalg("detectable_format:square_brackets", "Put each word in its own square brackets, [like] [this].")
def _words_are_bracketed(text: str) -> bool:
    return all(word[0] == "[" and word[-1] == "]" for word in text.split())


@ifevalg(
    "detectable_format:bigram_wrapping",
    "Put your words in double angle brackets two at a time, <<like this>> <<and this>>.",
)
def _word_pairs_are_bracketed(text: str) -> bool:
    words = text.split()
    pairs = zip(words[::2], words[1::2], strict=False)
    return all(one.startswith("<<") and other.endswith(">>") for one, other in pairs)
