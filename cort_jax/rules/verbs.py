"""Finds a verb that no reader knows, where a bound or a form leaves it only one meaning.

In "tag each post with 3 to 5 hashtags", the verb can only mean "use". In "never invent links" it is the rule.
"""

import re
from collections.abc import Iterator

from cort_jax.rules.counts import ALWAYS_PRESENT, LISTED
from cort_jax.rules.subjects import names_no_response
from cort_jax.rules.vocabulary import WRITING, is_only, symbol_of, symbols

_VERB = re.compile(
    r"(?i)(?:^|(?<=\bbe )(?=\w+(?:ed|en)\b)|(?<=\bnot )|(?<=n['’]t )|(?<=never )|(?<=always )|(?<=must )"
    r"|(?<=should )|(?<=please )|(?<=\bwe )|(?<=needs to )|(?<=\bhas to )|(?<=have to )|(?<=\breply ))"
    r"(?P<verb>[a-z][a-z-]+)(?: (?:everything|things|it))?(?: (?:up|off|out|down|on))?(?: for)?(?= )"
)
# These act on a thing that is there already, or on one part of the response.
_MEANINGFUL = re.compile(
    r"(?i)over|under|mis|un|re(?!ad|l)|de(?!scr|liv)|dis(?!p)|short|length|click|open|follow|invent|"
    r"forg[eo]t|"
    r"ignor|answer|chang|edit|translat|defin|nest|mix|stack|capitali|spell|bold|italic|highlight|emphas|quot|"
    r"trim|cut|truncat|leav|los|hid|sav|increas|cop|echo|ask|accept|count|start|begin|end|finish|clos|sign|"
    r"greet|thank|apolog|only|just|too|wait|think|swear|curs|stop|\w+ly$"
)
_BOUND = re.compile(
    r"(?:\b(?:MOST|LEAST|CAP|FLOOR|EXACTLY)\b|\b(?:in|to) LESS\b|NOT .*MORE).* \d|\d .*(?:TO|MOST|CAP)"
)
# After a verb, these say how its act is worded, and the act may be only a part of the response.
_SAYS_HOW = re.compile(
    rf"^(?:yourself )?(?:in|as|into)\b|\b(?:{'|'.join(map(symbol_of, ALWAYS_PRESENT + LISTED))})\b"
)


def with_plain_verb(rule: str) -> Iterator[tuple[str, str]]:
    """For each word that may be such a verb: the rule with "use" in its place, and the word."""
    is_bounded = _BOUND.search(symbols(rule)) is not None
    for match in _VERB.finditer(rule):
        verb = match["verb"].lower()
        if _MEANINGFUL.match(verb) or symbols(verb) != verb or is_only(verb, ()):
            continue
        following = symbols(rule[match.end() :])
        if match.start() == 0:  # it may as well be a noun or an adjective
            is_modifier = re.match(r"U\d|REPLY (?!with|in|to)", following)
            if is_modifier or names_no_response(verb) or verb.endswith(("s", "ing")):
                continue
        acts_on_reply = following.startswith("REPLY") or rule[: match.start()].lower().endswith("be ")
        if _SAYS_HOW.search(following) and not acts_on_reply and not re.fullmatch(f"(?:{WRITING})s?", verb):
            continue
        names_a_form = re.fullmatch(r"(?:in|as) (?:valid )?[a-z]+", following)
        if is_bounded or names_a_form:
            yield f"{rule[: match.start()]}use{rule[match.end() :]}", match["verb"]
