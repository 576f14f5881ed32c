"""Lists, sections and templates. A part that holds no word does not count."""

import json
from itertools import pairwise, takewhile
from typing import NoReturn

import regex

from cort_jax.verifiers.constraints.as_worded.text import (
    LETTER,
    folded_words,
    has_word,
    lines,
    paragraphs,
    sentences,
    words,
)
from cort_jax.verifiers.constraints.registry import CHECKERS, as_worded

_BULLET = regex.compile(r"\s*+([-*])\s")
_HIGHLIGHT = regex.compile(rf"(?<!\*|{LETTER})(\*{{1,3}})(?!\s)([^\n*]++)(?<!\s)\1", regex.V1)
_PLACEHOLDER = regex.compile(r"\[([^\[\]\n]*+)\](?!\()")
_HEADING = regex.compile(r"^(?:#{1,6} .*+|<h\d>.*+)", regex.MULTILINE)
_THESIS = regex.compile(r"\s*+(?:<p>\s*+)?<(i|em)>(.*?)</\1>(.*+)", regex.DOTALL)


def _bullet_mark(line: str) -> str:
    """`-` or `*` for a bullet point, and "" for any other line."""
    match = _BULLET.match(line)
    return match[1] if match and has_word(line) else ""


@as_worded("detectable_format:number_bullet_lists")
def bullet_count(text: str, num_bullets: int) -> bool:
    return sum(bool(_bullet_mark(line)) for line in lines(text)) == num_bullets


@as_worded("format:sub-bullets")
def _bullets_have_sub_bullets(text: str) -> bool:
    marks = "".join(map(_bullet_mark, lines(text)))
    return "*" in marks and "**" not in marks and not marks.endswith("*")


@as_worded("format:no_bullets_bullets")
def _has_sentences_then_bullets(text: str) -> bool:
    opening = "\n".join(takewhile(lambda line: not _bullet_mark(line), text.split("\n")))
    marks = [_bullet_mark(line) for line in lines(text[len(opening) :])]
    opens_with_paragraph = len(paragraphs(opening)) == 1 and len(sentences(opening)) >= 2
    return opens_with_paragraph and len(marks) >= 2 and set(marks) == {"*"}


@as_worded("format:list")
def _has_marked_items(text: str, sep: str) -> bool:
    items = regex.split(rf"(?<!\S){regex.escape(sep.strip())}", text)[1:]
    return sum(map(has_word, items)) >= 2


@as_worded("format:newline")
def _has_a_word_a_line(text: str) -> bool:
    return has_word(text) and all(sum(map(has_word, line.split())) <= 1 for line in lines(text))


@as_worded("format:line_indent")
def _indents_grow(text: str) -> bool:
    indents = [len(line) - len(line.lstrip(" ")) for line in lines(text) if has_word(line)]
    return len(indents) > 1 and all(one < other for one, other in pairwise(indents))


@as_worded("detectable_content:number_placeholders")
def has_placeholders(text: str, num_placeholders: int) -> bool:
    """A link's text and a citation's number are none."""
    return sum(any(map(str.isalpha, name)) for name in _PLACEHOLDER.findall(text)) >= num_placeholders


@as_worded("detectable_format:number_highlighted_sections")
def has_highlights(text: str, num_highlights: int) -> bool:
    return sum(has_word(span) for _, span in _HIGHLIGHT.findall(text)) >= num_highlights


@as_worded("detectable_format:title")
def has_title(text: str) -> bool:
    return any(map(has_word, regex.findall(r"<<([^<>\n]*+)>>", text)))


@as_worded("detectable_content:postscript")
def has_postscript(text: str, postscript_marker: str) -> bool:
    """The marker opens a line or follows a closing mark, with words before it and after it."""
    marker = regex.escape(postscript_marker).replace(r"\.", r"\. ?")
    ending = r"(?!\w)" if postscript_marker[-1].isalnum() else ""
    # "P.S." does not count inside "P.P.S.".
    pattern = rf"(?:(?<=[^\w\s]) ++|(?<=\n) *+|(?<=[^\w\s.])){marker}{ending}"
    found = regex.search(pattern, text, regex.IGNORECASE)
    return bool(found and has_word(text[: found.start()]) and has_word(text[found.end() :]))


def count_sections(text: str, name: str) -> int:
    """Those that are numbered 1, 2 and so on, and have a word under their number."""
    headings: list[regex.Match[str]] = []
    for match in regex.finditer(rf"(?<!{LETTER}){regex.escape(name)}\s?(\d+)", text, regex.V1):
        if match[1] == str(len(headings) + 1):
            headings.append(match)
    ends = [each.start() for each in headings[1:]] + [len(text)]
    return sum(has_word(text[heading.end() : end]) for heading, end in zip(headings, ends, strict=False))


@as_worded("detectable_format:multiple_sections")
def _has_sections(text: str, section_spliter: str, num_sections: int) -> bool:
    return count_sections(text, section_spliter) >= num_sections


@as_worded("format:thesis")
def _sections_open_with_thesis(text: str) -> bool:
    """Headings divide the sections."""
    matches = [_THESIS.match(section) for section in _HEADING.split(text) if has_word(section)]
    return bool(matches) and all(
        match and all(has_word(regex.sub(r"</?\w++>", "", part)) for part in match.group(2, 3))
        for match in matches
    )


@as_worded("format:output_template")
def _has_three_parts(text: str) -> bool:
    _, *pieces = regex.split(r"(My Answer|My Conclusion|Future Outlook):", text)
    has_headings = pieces[::2] == ["My Answer", "My Conclusion", "Future Outlook"]
    return has_headings and all(map(has_word, pieces[1::2]))


@as_worded("combination:two_responses")
def has_two_responses(text: str) -> bool:
    parts = [folded_words(part) for part in text.split("******") if part.strip()]
    return len(parts) == 2 and all(parts) and parts[0] != parts[1]


@as_worded("detectable_format:constrained_response")
def _gives_one_fixed_answer(text: str) -> bool:
    return sum(f"My answer is {answer}." in text for answer in ("yes", "no", "maybe")) == 1


@as_worded("format:options")
def _is_an_option(text: str, options: str) -> bool:
    return has_word(text) and CHECKERS["format:options"].test(text.strip(), options)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is Python's extension of JSON")


@as_worded("detectable_format:json_format")
def is_json(text: str) -> bool:
    fenced = regex.fullmatch(r"```(?:json)?(.*)```", text.strip(), regex.DOTALL | regex.IGNORECASE)
    try:
        json.loads(fenced[1] if fenced else text, parse_int=str, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return False
    return True


@as_worded("detectable_format:square_brackets")
def _words_are_bracketed(text: str) -> bool:
    insides, outside = _bracketed(text, r"\[([^\[\]]*+)\]")
    return bool(insides) and not has_word(outside) and all(len(words(each)) == 1 for each in insides)


@as_worded("detectable_format:bigram_wrapping")
def _word_pairs_are_bracketed(text: str) -> bool:
    """An odd last word may stand alone, in brackets or out of them."""
    body, closer, last = text.rpartition(">>")
    insides, outside = _bracketed(body + closer, r"<<([^<>]*+)>>")
    sizes = [len(words(each)) for each in insides]
    if has_word(last) or sizes[-1:] == [1]:
        odd = len(words(last)) or sizes.pop()
        if odd > 1:
            return False
    return set(sizes) == {2} and not has_word(outside)


def _bracketed(text: str, pattern: str) -> tuple[list[str], str]:
    """What each pair of brackets holds, and all that is outside them."""
    pieces = regex.split(pattern, text)
    return pieces[1::2], " ".join(pieces[::2])
