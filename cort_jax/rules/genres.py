"""Finds a rule's own name for the response, as in "product blurbs must be under 25 words"."""

import re
from typing import NamedTuple

from cort_jax.rules.vocabulary import word_set

# Kinds of text that a whole response can be. A greeting, a title or a subject line is only ever a part.
_GENRES = word_set(
    """abstract ad advert advertisement advice alert announcement article bio blurb briefing caption chat
    comment commentary communication content copy correspondence critique definition description digest
    document draft entry essay evaluation explanation feedback haiku headline hint invitation letter
    listing memo newsletter note notice notification overview pitch poem post recap recipe
    recommendation reminder report review rewrite script slogan sms snippet solution statement story
    submission suggestion summary synopsis tagline teaser template text tip translation tweet update
    write-up writing"""
)
_REPLIES = word_set("reply response answer message email e-mail")
# With any other word before it, a reply is one of a kind, as "refund replies" are.
_AUDIENCES = word_set(
    """customer customer-facing client client-facing user patient student guest member support help chat
    ticket helpdesk outgoing written sms text marketing sales service your our"""
)
# A name opens the rule, or follows one of these.
_BEFORE_A_NAME = word_set(
    """in of to on from per no sure keep write make limit cap start begin open end finish close sign format
    wrap"""
)
_NO_MODIFIERS = _BEFORE_A_NAME | word_set(
    """first last final opening closing second any every each all the a an for with and or use include add
    give never not must should is are be"""
)
_NAME = re.compile(
    rf"(?:^|\b(?:{'|'.join(sorted(_BEFORE_A_NAME))}) )"
    r"(?=(?:(?:all|any|each|every|the|your|our|an?|whole|entire) )*(?P<words>[\w-]+(?: [\w-]+){0,2}))",
    re.IGNORECASE,
)
_ADDRESSEE = re.compile(
    r" (?:(?:sent )?(?:to|for) (?:an? |the |our )?(?:customer|client|user|student|patient|guest|parent)s?"
    r"|(?:that )?(?:you|we) (?:write|send|give))\b",
    re.IGNORECASE,
)


class Named(NamedTuple):
    """`name` is as the rule has it, `genre` is its noun, and `rule` has "the reply" in its place."""

    name: str
    genre: str
    rule: str


def singular(word: str) -> str:
    word = word.lower()
    return word if word in _GENRES else re.sub("ies$", "y", word).removesuffix("s")


def find_name(rule: str) -> Named | None:
    for match in _NAME.finditer(rule):
        words = match["words"].split()
        for count in range(len(words), 0, -1):
            end = match.start("words") + len(" ".join(words[:count]))
            addressee = _ADDRESSEE.match(rule, end)
            if _is_name([word.lower() for word in words[:count]], bool(addressee)):
                end = addressee.end() if addressee else end
                renamed = f"{rule[: match.end()]}the reply{rule[end:]}"
                return Named(rule[match.end() : end], singular(words[count - 1]), renamed)
    return None


def _is_name(words: list[str], has_addressee: bool) -> bool:
    *modifiers, noun = words
    if singular(noun) in _REPLIES:
        return bool(modifiers or has_addressee) and _AUDIENCES.issuperset(modifiers)
    has_number = any(word[0].isdigit() for word in modifiers)
    return singular(noun) in _GENRES and _NO_MODIFIERS.isdisjoint(modifiers) and not has_number


def is_a_reply(genre: str) -> bool:
    return genre in _REPLIES
