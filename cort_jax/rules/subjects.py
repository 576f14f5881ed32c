"""Finds a rule's own names for the response, as in "product blurbs must be under 25 words".

A name must be a kind of text. Any other noun may pick out a part of a response, or only some responses, as
"warnings" and "managers" do.
"""

import re
from typing import NamedTuple

from cort_jax.rules.quotations import MARK
from cort_jax.rules.vocabulary import symbols, word_set

_GENRES = word_set(
    """abstract ad advert advertisement advice alert announcement answer article bio blurb body briefing
    caption chat comment commentary communication content conversation copy correspondence critique
    definition description digest document draft e-mail email entry essay evaluation explanation
    feedback guide haiku headline hint instruction invitation lesson letter listing material memo
    message newsletter note notice notification output overview page piece pitch plan poem post prose
    recipe recommendation reminder reply report response review rewrite script slogan sms snippet
    solution statement story submission suggestion summary synopsis tagline teaser template text tip
    translation turn tweet update vocabulary write-up writing agenda blog bulletin changelog dm
    documentation itinerary minute paper posting proposal publication release reflection speech style
    voice"""
)
# Nouns that are no response: its parts, and what it answers.
_NO_RESPONSES = word_set(
    """start beginning end ending opening closing intro introduction conclusion greeting salutation
    sign-off signoff signature subject title subtitle footer preview section step item option example
    label button field key value name password username code id number date price address filename
    citation reference quote quotation footnote disclaimer apology term acronym placeholder variable
    part rest cta postscript ticket website site faq base request query prompt input customer user
    client student pupil patient reader people"""
)
_RESTRICTIONS = word_set(
    """zero poor bad spam wrong rude old end start beginning top bottom first last final opening closing
    second third middle about regarding concerning involving that which who whose where when if unless
    except with without only some most other certain such these those long longer short shorter capital
    uppercase lowercase upper lower small not no never nowhere nobody nothing none neither rarely seldom
    hardly few and or but code inline"""
)
_DETERMINERS = word_set("all any each every the your our my a an whole entire of")
_PREPOSITIONS = word_set("to for on in from by at")
_PLAIN = word_set("reply response answer message email e-mail output text body vocabulary conversation turn")
_AUDIENCES = word_set("customer customer-facing client client-facing user support chat outgoing written")
# With "reply", these name where all replies go. Any other word, such as "weekend", picks out only some.
_CHANNELS = word_set(
    """live helpdesk help desk service ticket bot chatbot assistant agent tutor tutoring sale marketing
    outreach social media sms whatsapp slack discord forum voice phone app in-app push commit single final
    generated model"""
)
_READERS = word_set(
    """customer client user student pupil learner patient guest parent developer candidate member tenant
    donor reader"""
)
_NO_SUBJECTS = word_set("you we i it they there please always also do make keep use be ensure everything")

_WORD = r"[^\W\d][\w'’/-]*"
_PREDICATE = (
    r"must|mustn['’]t|should|shouldn['’]t|shall|ought|ha(?:s|ve)|needs?|requires?|is|are|may|can|cannot|"
    r"can['’]t|"
    r"will|gets?|always|never|includes?|contains?|carr(?:y|ies)|uses|(?:start|begin|open|end|close|"
    r"finishe?|lead|kick|sign)s? "
    r"(?:with|off)|consists?|stays?|runs?|go(?:es)?|do(?:es)? not|do(?:es)?n['’]t|mentions|fits?|comes?"
)
_SUBJECT = re.compile(
    rf"(?i)(?:^|(?<=[.;:] )|(?<=, )|(?<=\bsure )|(?<=\bthat )|(?<=\bensure )|(?<=^no ))"
    rf"(?=(?P<name>{_WORD}(?: {_WORD}){{0,7}}?) (?:{_PREDICATE})\b)"
)
_OBJECT = re.compile(
    r"(?i)(?:\b(?:in|into|of|to|on|from|per|for|across|throughout|keep|write|make|limit|cap|start|begin|open|"
    r"end|finish|close|sign|format|wrap|give|send|return|restrict|hold|draft|structure|starting|ending|"
    r"no) |^)"
    rf"(?=(?P<name>{_WORD}(?: {_WORD}){{0,5}}))"
)
_ADDRESSEE = re.compile(
    rf"(?i) (?:(?:sent |going )?(?:to|for) (?:an? |the |our )?(?:{'|'.join(sorted(_READERS))})s?"
    r"|(?:that )?(?:you|we) (?:write|send|give|post))\b"
)
_VERB = re.compile(rf"(?i){_PREDICATE}|keep|write|limit|include|add|give|put|mention|say|avoid|ask|send|be")


class Named(NamedTuple):
    """`name` is as the rule has it. `kind` is its noun, or "" if it is plainly the response."""

    name: str
    kind: str


def singular(word: str) -> str:
    word = re.sub(r"['’]s?$", "", word.lower())
    return word if word in _GENRES or word.endswith("ss") else re.sub("ies$", "y", word).removesuffix("s")


def with_reply_named(rule: str) -> tuple[str, list[Named]]:
    """The rule with "the reply" in place of each name for it, and those names."""
    found = []
    for pattern, find_end in ((_SUBJECT, _subject_end), (_OBJECT, _object_end)):
        position = 0
        while match := pattern.search(rule, position):
            start = match.start("name")
            position = start + 1
            if end := find_end(rule, start, match["name"].split()):
                found.append(Named(rule[start:end], _kind(rule[start:end])))
                rule = f"{rule[:start]}the reply{rule[end:]}"
    return rule, [each for each in found if each.kind]


def names_no_response(word: str) -> bool:
    return singular(word) in _NO_RESPONSES


def _nouns(words: list[str]) -> list[str]:
    return [singular(word) for word in words if word.lower() not in _DETERMINERS]


def _is_whole(words: list[str]) -> bool:
    """Whether the words can name every response, and all of it."""
    head = _head(words)
    is_restricted = head not in _GENRES or _is_occasional(words) or _RESTRICTIONS & set(map(str.lower, words))
    has_demand = re.search(r"\d|\b(?!REPLY)[A-Z]{2}", symbols(" ".join(words)))
    return not is_restricted and not has_demand and not MARK.search("".join(words))


def _is_occasional(words: list[str]) -> bool:
    """Whether the words pick out only some texts, as "weekend replies" and "letters to lawyers" do."""
    name = _ADDRESSEE.sub("", " ".join(words)).lower()
    if re.search(r" (?:to|for|from) ", name):
        return True
    others = set(_nouns(name.split())) - _PLAIN - _AUDIENCES - _CHANNELS - _READERS - _GENRES - _PREPOSITIONS
    return _head(words) in _PLAIN and bool(others)


def _subject_end(rule: str, start: int, words: list[str]) -> int | None:
    is_clause = words[0].lower() in _NO_SUBJECTS or _VERB.fullmatch(words[0])
    end = start + len(" ".join(words))
    # In "French is required" and "JSON must be used", the subject is the demand.
    is_passive = re.match(r"(?i) (?:\S+ ){1,3}(?:required|mandatory|used|banned|allowed)\b", rule[end:])
    return end if _is_whole(words) and not is_clause and not is_passive else None


def _object_end(rule: str, start: int, words: list[str]) -> int | None:
    for count in range(len(words), 0, -1):
        name = words[:count]
        is_one_phrase = not any(_VERB.fullmatch(word) or word.lower() in _PREPOSITIONS for word in name[:-1])
        late_words = name[count - len(_nouns(name)) :]
        has_late_determiner = _DETERMINERS.intersection(map(str.lower, late_words))
        is_genre = singular(name[-1]) in _GENRES and not re.search("['’]", name[-1])
        if is_genre and is_one_phrase and not has_late_determiner and _is_whole(name):
            end = start + len(" ".join(name))
            addressee = _ADDRESSEE.match(rule, end)
            end = addressee.end() if addressee else end
            # At the start, it is a label or a subject. In "reject replies over 50 words", it is neither.
            is_label = re.match(rf"(?i):| [-–—] | (?:{_PREDICATE})\b", rule[end:])
            return end if start or is_label else None
    return None


def _head(words: list[str]) -> str:
    """The noun that a phrase is about: "feedback" in "feedback on an essay"."""
    words = _ADDRESSEE.sub("", " ".join(words)).split()
    end = next((index for index, word in enumerate(words) if index and word.lower() in _PREPOSITIONS), None)
    return "".join(_nouns(words[:end])[-1:])


def _kind(name: str) -> str:
    words = _ADDRESSEE.sub("", name).split()
    if (head := _head(words)) not in _PLAIN:
        return head
    return "" if (_AUDIENCES | _PLAIN).issuperset(_nouns(words)) else " ".join(_nouns(words))
