"""Sets a rule's literal words aside, so that what they say is never read as part of the rule."""

import re
from functools import partial
from typing import NamedTuple

from cort_jax.rules.demands import Unclear

_FIRST_MARK = 0xF0000  # a private-use character stands for each quotation
_M = "[\U000f0000-\U000f0fff]"
MARK = re.compile(_M)

_QUOTED = re.compile(
    r"""["“”„«]([^"“”„«»]+)["“”»] | `([^`]+)`
    | (?<!\w)['‘’]((?:[^'‘’]|(?<=\w)['’](?=\w))+)['’](?!\w)""",
    re.VERBOSE,
)
# An address or a tag is literal with no quotation marks.
_ADDRESS = re.compile(
    r"(?<!\S)(?:https?://\S*[\w/]|www\.\S*[\w/]|[\w.+-]+@\w[\w.-]*\w|#[A-Za-z]\w+"
    r"|(?:[a-z\d-]+\.)+(?:com|org|net|io|gov|edu|co\.uk)\b(?:/\S*[\w/])?)"
)
_ONE = r"[^\W\d_][\w'’-]*"
_JOIN = r"(?:, (?:(?:and|or|nor) )?| (?:and|or|nor) | ?/ ?)"
_AFTER_WORDS = (
    "in|anywhere|at|more|ever|exactly|once|twice|somewhere|because|must|should|is|are|from|has|needs|be"
)
_END = rf"(?=[.;!]?$|[.;] | (?:{_AFTER_WORDS})\b)"
_NEVER = r"(?:never|not|n['’]?t|avoid|no)(?: ever)?"
_ADVERB = r"(?:\w{3,}ly|just|very)"
_CAPITALISED = r"(?-i:[A-Z][\w'’]*)"
_SALUTATION = r"(?-i:(?:Best|Kind|Warm) (?:regards|wishes)|Thank you|(?:Hi|Hello|Hey) there)"
_PROPER = r"(?-i:[A-Z][\w-]*(?: [A-Z][\w-]*)*)"
_NAME = rf"(?:{_SALUTATION}|{_CAPITALISED})(?:,? {_CAPITALISED})*"
_BRAND = r"(?-i:[A-Z][a-z][\w-]*(?: [A-Z][\w-]*)*)"


class _Unquoted(NamedTuple):
    """A place where words without quotation marks can only be meant literally. The group `list` holds them.

    `by_case` says that capitals mark them, and `is_certain` that no word there can be a description.
    """

    pattern: str
    is_list: bool = True
    by_case: bool = False
    is_certain: bool = False


_UNQUOTED = [
    _Unquoted(
        rf"\b(?:words?|phrases?|terms?|keywords?|say|do-not-use)\b[a-z ]{{0,30}}(?::| [-–—]) "
        rf"(?P<list>{_ONE}[^.:()]*?)[.,;]?$"
    ),
    _Unquoted(rf"\bthe (?:(?:key)?words?|terms?) (?P<list>{_ONE}(?:{_JOIN}{_ONE})*){_END}"),
    _Unquoted(rf"\bthe (?:word|term) (?P<list>{_ONE})(?=,| and | but )"),
    _Unquoted(r"\bthe word (?P<list>so|like|it|that|this|such|anyway|unless|instead)\.?$", is_certain=True),
    _Unquoted(
        rf"\bthe phrase (?P<list>{_ONE}(?: (?!(?:in|at|when|if|unless|to|and|or)\b){_ONE}){{1,5}})\.?$"
    ),
    _Unquoted(rf"{_NEVER} say(?:ing)? (?P<list>{_ONE}(?:{_JOIN}{_ONE})*)\.?$"),
    _Unquoted(rf"(?:{_NEVER} (?:use|write)|avoid(?: using)?) (?P<list>{_ADVERB}(?:{_JOIN}{_ADVERB})*)\.?$"),
    _Unquoted(r"\bthe (?P<list>[%$€£@#+]) (?:sign|symbol|character)\b"),
    _Unquoted(
        r"\b(?:number|helpline|hotline|phone)[,:]? \(?"
        r"(?P<list>(?=(?:\D{0,2}\d){7})\+?\d[\d -]+\d)(?= in |[,.)]|$)",
        is_list=False,
        is_certain=True,
    ),
    _Unquoted(
        rf"\b(?:the|our) (?:\w+ )?(?:name|code|brand|keyword|product),? (?P<list>{_PROPER})(?!['’])",
        is_list=False,
        by_case=True,
        is_certain=True,
    ),
    _Unquoted(
        rf"\b(?:mention(?:ing)?|name|name-?drop) (?P<list>{_BRAND}(?:{_JOIN}{_BRAND})*)"
        rf"(?:{_END}|(?= by name))",
        by_case=True,
    ),
    _Unquoted(
        r"\b(?:start|begin|open|end|clos|finish|sign|first|last)[a-z -]{0,40}: "
        r"(?P<list>(?-i:(?!An? |The |Your |Their |\w+ing )[A-Z])[^:]+?)\.?$",
        is_list=False,
        by_case=True,
    ),
    _Unquoted(
        r"\b(?:(?:start|begin|open|end|close|finish|sign)\b[a-z -]{0,30} (?:with|as):?"
        rf"|(?:first|opening|last|final|closing) words?\b[a-z ]{{0,40}} (?:be|is|are)) (?P<list>{_NAME})\.?$",
        is_list=False,
        by_case=True,
    ),
]
# Words that describe what to leave out or to put in, and so are no literal text.
_DESCRIPTION = re.compile(
    r"\b(?:any\w*|something|everything|nothing|etc|like|such|similar|other|names?|words?|count|limit|that|"
    r"this|"
    r"why|more|much|less|it|so|your|their|jargon|slang|profanity|swearing|emojis?|json|markdown|max\w*|"
    rf"min\w*|under|when|if|unless|except|instead)\b|\d|{_M}",
    re.IGNORECASE,
)
_SPEECH_ACT = re.compile(rf"{_NEVER} say(?:ing)? (sorry|no|yes|thanks|hello|goodbye)\.?$", re.IGNORECASE)
_BLANK = re.compile(r"\[.+\]|\{.+\}|<.+>|__|(?<![\w/])(?:X+|XYZ)\b|\w ?(?:\.\.\.|…) ?\w")


def index_of(mark: str) -> int:
    return ord(mark) - _FIRST_MARK


def has_blank(phrase: str) -> bool:
    """Whether the phrase has a part to fill in, as "Hi [name]" does."""
    return _BLANK.search(phrase) is not None


class Quotations:
    """`masked` is the rule with one character for each quotation, and `phrases` has their texts."""

    def __init__(self, rule: str) -> None:
        self.phrases: list[str] = []
        self._written: list[str] = []
        self.masked = _QUOTED.sub(self._mask_quoted, MARK.sub("", rule))
        if re.search(r'(?<!\d)["“”«»]', self.masked):
            raise Unclear("a quotation mark has no partner. Close the quotation.")
        if act := _SPEECH_ACT.search(self.masked):
            raise Unclear(
                f'it may ban the word or the act. For the word, put it in quotes: Never say "{act[1]}". '
                "For the act, use another verb, such as apologise or refuse."
            )
        self.masked = _ADDRESS.sub(lambda address: self._mask(address[0]), self.masked)
        for place in _UNQUOTED:
            self.masked = re.sub(f"(?i){place.pattern}", partial(self._mask_unquoted, place), self.masked)

    def unmasked(self, text: str) -> str:
        return MARK.sub(lambda mark: self._written[index_of(mark[0])], text)

    def _mask(self, phrase: str) -> str:
        self.phrases.append(phrase)
        self._written.append(f'"{phrase}"')
        return chr(_FIRST_MARK + len(self.phrases) - 1)

    def _mask_quoted(self, match: re.Match[str]) -> str:
        """American style puts the rule's own comma or full stop inside the quotation, so it is moved out."""
        phrase = next(filter(None, match.groups())).strip()
        if not phrase:
            return match[0]
        phrase = re.sub(r"(?<=\w) ?(?:\.\.\.|…)$", "", phrase)
        is_abbreviation = re.search(r"\.\w\.$|\betc\.$", phrase)
        is_punctuated = match.string[match.end() :].startswith((".", ",", ";"))
        if re.search(r"\w[.,]$", phrase) and not is_abbreviation and not is_punctuated:
            following = match.string[match.end() :].lstrip()
            ends_nothing = phrase.endswith(".") and following[:1].islower()
            return self._mask(phrase[:-1]) + ("" if ends_nothing else phrase[-1])
        return self._mask(phrase)

    def _mask_unquoted(self, place: _Unquoted, match: re.Match[str]) -> str:
        pieces = re.split(f"({_JOIN}|; )", match["list"]) if place.is_list else [match["list"]]
        # Under "Banned words:", an item such as "like" is itself the word.
        is_word_list = len(pieces) > 3 and "etc" not in pieces
        described = [each for each in pieces[::2] if " " in each or not is_word_list]
        is_described = not place.is_certain and any(map(_DESCRIPTION.search, described))
        if is_described or MARK.search(match["list"]):
            return match[0]
        if place.by_case and (match.string.isupper() or match.string.istitle()):
            return match[0]
        pieces[::2] = [self._mask(each.strip()) if each.strip() else "" for each in pieces[::2]]
        before = match.string[match.start() : match.start("list")]
        listed = "".join(pieces).replace("; ", ", ")
        return re.sub(r" [-–—] $", ": ", before) + listed + match.string[match.end("list") : match.end()]
