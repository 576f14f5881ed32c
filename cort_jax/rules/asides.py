"""Takes from a rule what only explains it: its reason, its examples, or who asked for it.

An aside is known by its grammar, so it may be about anything. It is a statement, with no command, duty,
condition or permission in it.
"""

import re
from collections.abc import Callable

from cort_jax.rules.quotations import MARK
from cort_jax.rules.vocabulary import UNIT, symbol_of, symbols

_SO = r"(?:so(?! that| on\b)|therefore|hence|which means|which is why)"
_BREAK = re.compile(
    rf"(?i)((?:(?<!\b[a-z])(?<!\bmax|\bmin|\betc)[.!?]\s+|;\s*|[:,]\s+|\s+[-–]+\s+|\s*—\s*)(?:{_SO},? )?"
    rf"|\s+{_SO}\s+|\s+(?=(?:because|since|as (?:it|they|we|our|the)|so that|in order to"
    r"|to (?:keep|avoid|help|save|match))\b))"
)
_BRACKETS = re.compile(r" ?\(([^()]*)\)")
_REASON = re.compile(
    r"(?i)(?:because|since|as|so|in order to|to|which|otherwise|due to|given|per|thanks to) "
)
_PURPOSE = re.compile(
    r"(?i)for (?:our (?!.* (?:customers|users|clients|members)).+|the sake of .+|.+ (?:reasons|purposes|sake)"
    r"|seo|\w+(?:ity|ance|ency))|(?:house|brand|company|legal) (?:style|voice|policy|requirement|rules?)"
    r"|(?:not even|even|including|that includes) .+|use (?:it|them) or (?:don['’]t|not)"
)
_STATEMENT = re.compile(
    r"(?i)(?:it|they|that|this|these|those|we|our|the|their|there|most|many|some|half|nobody|everyone|people|"
    r"children|staff|legal|marketing|compliance|management|i|\w+[^\Wsu]s)(?:['’]\w+ | \S+ )\S.*"
    r"|(?:\S+ ){1,3}(?:is|are|was|were|has|can['’]t|cannot|won['’]t|doesn['’]t|isn['’]t) \S.*"
    r"|(?:looks|sounds|keeps|makes|feels|reads|too) .+|(?:it|they|that) \w+"
)
_COMMAND = re.compile(
    r"(?i)(?:we )?(?:please|always|never|do|don['’]t|no|not|nothing|avoid|be|keep|use|say|write|reply|"
    r"respond|answer|include|mention|add|ask|offer|give|provide|thank|greet|explain|address|show|make|start|"
    r"begin|end|close|sign|stay|put|list|treat|tell|focus|stick|and|or|but|for|in|on|at|with|"
    r"especially|ideally|preferably)\b"
)
_CHANGES_THE_RULE = re.compile(
    r"(?i)\b(?:if|when\w*|unless|except\w*|until|provided|depend\w*|however|(?:al)?though|but|apart|aside|"
    r"sometimes|usually|may|allowed|fine|ok|okay|optional|acceptable|welcome|exempt|counts?|longer|instead|"
    r"must|should|shall|ought|(?:has|have|needs?) to|important|essential|vital|required|mandatory|"
    r"appl(?:y|ies)|"
    r"always|never|similar|synonyms?|goes for|(?:is|only) for (?!an? )|too$|can (?:be|go|run|have|use))\b"
    r"|^(?:it|they)(?:['’]\w+| is| are) (?:banned|forbidden|prohibited)$"
)
_WHO_ASKS = re.compile(
    r"(?i)^(?:(?:[\w'’]+ ){1,4}(?:ask(?:s|ed)?|insists?|requires?|request(?:s|ed)?|says?|prefers?|wants?|"
    r"decided|agreed|told us|demands?|expects?|like|rather|(?:policy|rule|style) is)(?: that| us to|"
    r" you to| to|:)"
    r"|(?:[\w'’]+ ){1,3}(?:says|insists|wants|requires|prefers|rather)"
    r"|it(?: is|['’]s) (?:\w+ ){0,2}(?:important|essential|vital|crucial|mandatory|best|requirement) "
    r"(?:that|to)"
    r"|(?:just )?(?:a )?(?:reminder|remember|note|nb|fyi|heads up|from now on|going forward|as a rule)[:,]?"
    r"|(?:please )?(?:can|could|would) you) "
)
_WHO_FORBIDS = re.compile(
    r"(?i)(?P<who>(?:[\w'’]+ ){1,4}?)(?:forbids|prohibits|bans|rules out|ha(?:s|ve) (?:banned|forbidden)"
    r"|(?:won['’]t|will not|do(?:es)?(?: not|n['’]t)) (?:let us|allow(?: us to)?|permit|want(?: us to)?)) "
)
_NOT_A_SOURCE = re.compile(
    r"(?i)\b(?:if|when\w*|unless|customers?|users?|not|never|no|only|every|each|always)\b|n['’]t"
)
_PRONOUN = re.compile(
    r"(?i)\b(?:any(?: of (?:it|them))?|it|them|one|those|that(?: word)?)(?= out$|$)|^(?:they|it)\b"
)


def without_asides(rule: str, is_checkable: Callable[[str], bool]) -> tuple[str, list[str]]:
    """The rest of the rule, and the asides. `rule` has its quotations masked.

    A statement can be a rule too, as "emoji are banned" is. `is_checkable` tells those.
    """
    asides: list[str] = []

    def drop_brackets(match: re.Match[str]) -> str:
        is_dropped = _are_examples(rule[: match.start()], match[1]) or _is_aside(match[1], is_checkable)
        asides.extend([match[1]] * is_dropped)
        return "" if is_dropped else match[0]

    pieces = ["", *_BREAK.split(_BRACKETS.sub(drop_brackets, rule).rstrip(".!?")), ""]
    kept: list[str] = []
    for separator, text, following in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
        banner = _WHO_FORBIDS.match(text)
        if banner and not _NOT_A_SOURCE.search(banner["who"]) and not _names_a_demand(banner["who"]):
            asides.append(banner["who"].strip())
            text = f"never {text[banner.end() :]}"
        asker = _WHO_ASKS.match(f"{text} ")
        if asker and not _NOT_A_SOURCE.search(asker[0]) and not _names_a_demand(asker[0]):
            asides.append(asker[0].strip())
            text = text[asker.end() :]
        is_command = _COMMAND.match(text) or _CHANGES_THE_RULE.search(text)
        is_premise = re.search(_SO, following) and not is_command and not is_checkable(text)
        if len(pieces) > 3 and (is_premise or _is_aside(text, is_checkable)):
            asides.append(text)
        elif text:
            kept += [re.sub(rf",? *\b{_SO},? ", ", ", separator) if kept else "", text]
    return _with_antecedent("".join(kept), asides), asides


def _names_a_demand(text: str) -> bool:
    return re.search(r"\d", symbols(text)) is not None


def _is_aside(text: str, is_checkable: Callable[[str], bool]) -> bool:
    if _PURPOSE.fullmatch(text):
        return not MARK.search(text)
    if _CHANGES_THE_RULE.search(text):
        return False
    if _REASON.match(text):
        return True
    return bool(_STATEMENT.fullmatch(text)) and not _COMMAND.match(text) and not is_checkable(text)


def _are_examples(before: str, inside: str) -> bool:
    """Whether the brackets only illustrate the unit before them, as in "contractions (don't, it's)"."""
    is_bound = re.search(r"\b(?:\d+|NOT|only|per|each|in|for|at|of)\b", symbols(inside.replace("n't", "")))
    follows_unit = re.search(rf"{UNIT}$", symbols(before))
    return bool(follows_unit) and not is_bound and not _CHANGES_THE_RULE.search(inside)


def _with_antecedent(rest: str, asides: list[str]) -> str:
    """In "our app cannot show emoji, so don't use any", the rule's object is in its aside."""
    words = " ".join(asides).split()
    things = [
        phrase
        for size in (2, 1)
        for phrase in (" ".join(words[start : start + size]) for start in range(len(words)))
        if re.fullmatch(r"[QU]\d+", symbols(phrase)) and symbols(phrase) != symbol_of("word")
    ]
    is_one_thing = len(set(map(symbols, things))) == 1
    if not is_one_thing or re.search(r"[QU]\d", symbols(rest)):
        return rest
    return _PRONOUN.sub(lambda _: things[0], re.sub("['’](?:re|s) ", " is ", rest), count=1)
