"""Rewrites a clause in a small vocabulary, so that the many ways to say a thing become one.

Symbols are in capitals: `NOT`, `REPLY`, a relation such as `LESS`, a quotation `Q0`, and a unit `U3`.
A reader accepts a clause only if it knows every word that is left. So a qualifier that no reader knows,
as in "no emoji in the subject line", can never be lost: the rule goes to the judge.
"""

import re
from collections.abc import Collection

from cort_jax.rules.quotations import MARK, index_of

_SMALL = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
]  # fmt: skip
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_VALUES = dict(zip(_SMALL, range(20), strict=True)) | dict(zip(_TENS, range(20, 100, 10), strict=True))
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000}
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_SMALL[1:10])}))?|{'|'.join(_SMALL)})\b"
_NUMBER_IN_WORDS = re.compile(
    rf"\b(?:(?:(?:a|{_BELOW_100})[- ](?:{'|'.join(_SCALES)})\b[- ]?)+"
    rf"(?:(?:and )?{_BELOW_100}(?![- ](?:hundred|thousand)))?|{_BELOW_100})"
)

# Earlier entries win, so "question mark" is found before "question".
_UNIT_NAMES = {
    "all-caps word": r"(?:all[- ]caps|(?:fully |all[- ])?upper[- ]?case|fully capitali[sz]ed) words?"
    r"|(?:whole )?words? (?:written |entirely |fully )*in (?:all[- ])?(?:caps|capitals|capital letters"
    r"|upper[- ]?case)|words? (?:in|with) all capital letters",
    "exclamation mark": r"exclamation(?:[- ](?:marks?|points?)|s)?",
    "question mark": r"question[- ]marks?",
    "quotation mark": r"(?:double )?(?:quotation|quote|speech) marks?|double quotes",
    "numbered item": r"(?:numbered|ordered) (?:list of steps|lists?|steps?|items?|points?|bullets?)",
    "bullet point": r"bullet(?:ed|[- ]point(?:ed)?)?[- ]lists?|bullet[- ]?points?|bullets?|dot points?",
    "list item": r"list items?|lists",
    "code block": r"(?:markdown |fenced )?code[- ](?:blocks?|fences?)",
    "heading": r"(?:markdown |section )?(?:headings?|headers?)",
    "table": r"(?:markdown )?tables?",
    "bold phrase": r"(?:markdown )?(?:bold(?:ed|face|ing)?(?: (?:text|words?|phrases?|type|font))?)",
    "italic phrase": r"italic(?:s|i[sz]ed?)?(?: anything| (?:text|words?|phrases?))?",
    "Markdown mark": r"(?:raw )?markdown(?: syntax| markup)?",
    "HTML tag": r"(?:raw |inline )?html(?: tags?| markup| code| elements?)?",
    "email address": r"e-?mail address(?:es)?",
    "link": r"(?:web ?|hyper)?links?|urls?|web(?:site)? address(?:es)?",
    "hashtag": r"hash ?tags?",
    "emoji": r"emojis?",
    "digit": r"digits?|numerals?|(?<=least 1 )number|(?<=include a )number",
    "contraction": r"contractions?",
    "comma": r"commas?",
    "full stop": r"full[- ]stops?|periods|period(?! ?$)|(?<=with a )period",
    "semicolon": r"semi-?colons?",
    "colon": r"colons?",
    "em dash": r"(?:em|long)[- ]?dash(?:es)?",
    "en dash": r"en[- ]?dash(?:es)?",
    "hyphen": r"hyphens?",
    "ellipsis": r"ellips[ie]s",
    "parenthesis": r"parenthes[ie]s|round brackets",
    "asterisk": r"asterisks?",
    "ampersand": r"ampersands?",
    "question": r"questions?",
    "character": r"characters?|chars?",
    "word": r"words?",
    "sentence": r"sentences?",
    "paragraph": r"paragraphs?|paras?",
    "line": r"lines?",
}
_UNITS = list(_UNIT_NAMES)
UNIT = r"U\d+"
# Examples after one of these add nothing to it. After "words" or "links", they would narrow it.
_KINDS_OF_MARK = "|".join(f"U{_UNITS.index(unit)}" for unit in ("contraction", "Markdown mark", "HTML tag"))
QUOTE = r"Q\d+"

_REPLY = r"(?:repl(?:y|ies)|responses?|answers?|messages?|e-?mails?|outputs?|texts?|posts?|tweets?|thing)"
_READER = r"(?:(?:the|every|each|all|our) )?(?:customers?|users?|clients?|people|questions?|tickets?)"
_PEOPLE = (
    r"(?:(?:an? |the |our )?(?:customer|client|user|student|pupil|patient|guest|reader)s?|anyone|people|them)"
)
# Any other words between "the" and a quotation only say what it is, as in "the promo code".
_NO_LABEL = (
    "with|as|to|in|of|on|for|by|from|or|and|is|are|be|must|should|not|no|never|say|says|use|uses|like|first|last|"
    "start|starts|end|ends|final|opening|closing|letter|includes?|contains?|appear|reply|mentions?|customer|user"
)
# Verbs for making a whole text. Any other, such as "recap" or "decline", may be about one part or occasion.
WRITING = (
    "write|answer|reply|respond|say|put|lay|set|break|split|divide|chunk|arrange|organi[sz]e|structure|format|"
    "present|deliver|express|phrase|word|draft|compose|craft|produce|generate|render|type|communicate|"
    "converse|correspond|talk|speak|chat|get|come|land|clock|weigh|total|span|run|sit|fall|parse|spend|"
    "squeeze|condense|pack|seriali[sz]e|encode|emit|do"
)
_ANYTHING = r"(?:anything|something|things|it|(?:the|our|an?) (?:products?|services?))"
_MARKS = "|".join(
    f"U{_UNITS.index(unit)}"
    for unit in ("comma", "full stop", "semicolon", "colon", "em dash", "en dash", "hyphen", "ellipsis",
                 "parenthesis", "ampersand", "exclamation mark")
)  # fmt: skip
_MORE = r"(?:more|longer|greater|higher|bigger)"
_LESS = r"(?:less|fewer|shorter)"

_BEFORE_UNITS = [
    (r"can ?not|can'?t", "can not"),
    (r"won't", "will not"),
    (r"(do|does|did|must|should|is|are|need)n'?t", r"\1 not"),
    (r"(it|that)'s", r"\1 is"),
    (r"you're", "you are"),
    (r"(not|never) , (?:ever|under any circumstances?|for any reason|at any time) , (\w+)", r"\1 \2"),
    (rf"(?:do not|never) (?:omit|leave out|leave off|forget(?! to))"
     rf"(?=(?: the| our)?(?: [a-z]+)? {QUOTE})", "include"),
    (rf"(not|never|avoid) (?:(?:tell(?:ing)? {_PEOPLE}|claim(?:ing)?|say(?:ing)?)(?: that)? "
     rf"{_ANYTHING} (?:is|are)|(?:describ(?:e|ing)|refer(?:ring)? to|call(?:ing)?|label) {_ANYTHING}(?: as)?)"
     rf"(?= {QUOTE})", r"\1 say"),
    (rf"(?:refer to|address|call) {_PEOPLE}(?: as)?"
     rf"(?= {QUOTE} (?:, )?(?:not|never|rather than|instead of))", "say"),
    (rf"(?:point|direct|refer|send) {_PEOPLE} to(?= {QUOTE})", "include"),
    (rf"quote(?= (?:the|our) [a-z ]*code {QUOTE})", "include"),
    (rf"(?:the|our) (?:[a-z-]+ )?(?:number|address|code|helpline|hotline|url|website|slogan|tagline) [,:(] "
     rf"({QUOTE})(?: [,)](?= in| somewhere| must| should)|(?: \))?$)", r"\1"),
    (rf"(?:give|share|show)(?= {QUOTE}(?! or| ,))", "include"),
    (rf"(?:(?<=not )|(?<=never ))name(?= {QUOTE})|name-?drop", "mention"),
    (r"by name|altogether|outright|across the board", ""),
    (r"(?<=\w) , whether .+ or .+$", ""),
    (r"fits? (?:in|on|into|within) (?:a single|1|an?) (?!paragraph|sentence|line)[a-z]+(?: message)? [(:,] "
     r"(?:max |up to )?(?=\d)(\d+ \w+)(?: max)?", r"at most \1"),
    (r"(?:use |write )?short (sentences|paragraphs|lines)(?: only)? [(:,](?= .*\b(?:each|per)\b) (\w+)",
     r"\1 : \2"),
    (r"lists(?: of any \w+)? [,(:] (?:bullet\w* or numbered|numbered or bullet\w*)"
     r"|(?:bullet\w* or numbered|numbered or bullet\w*) lists", "lists"),
    (r"(?:the |your |all )?(?:steps|instructions)(?= (?:in|as) a numbered list)", ""),
    (r"multiple(?= paragraphs| sentences| lines| questions| links| hashtags)", "more than 1"),
    (r"(than|most|up to) a couple(?: of)?", r"\1 2"),
    (r"no paragraph breaks", "at most 1 paragraph"),
    (r"(?:hard )?(?:stop|cut-?off) (?:at|is|of)(?= \d+ (?:words|char))", "at most"),
    (r"(?<=not )bother with", "use"),
    (r"(?<=no )(?:trailing|closing)(?= questions?$)", "end with"),
    (r"(?:go(?:es)?|comes?|belongs?|appears?)(?= at the (?:very )?(?:start|beginning|end)\b)", ""),
    (r"link to anything", "use links"),
    (r"(?:is|are) (?:not|never) enough", "banned"),
    (r"(?:is|are) (?:not supported|unsupported|useless|no good|no use)", "banned"),
    (r"^(\d+ \w+) (?:is|are) (?:plenty|enough)(?: ,| -+|\.)? "
     r"(?:so )?do not (?:go over|exceed)(?: it| that)?$", r"at most \1"),
    (r"(?:is|are) the (?:most|max(?:imum)?) (?:you|we) (?:may|can|should) (?:use|have|write)", "at most"),
    (r"^(max(?:imum)?|min(?:imum)?) (\w+) (per \w+) : (\d+)$", r"\1 \4 \2 \3"),
    (r"an? (hashtag|emoji|link|question) or 2", r"1 to 2 \1"),
    (r"1 follow-?up question", "1 question"),
    (r"cut (?:all|any)", "avoid"),
    (r"is how (?=every|each|all|you)(\w+)", r"\1"),
    (r"the only (?:acceptable|allowed|permitted|valid) (?:answers|replies|responses|outputs) are(?: :)? "
     rf"({QUOTE}(?: , {QUOTE})*)(?: ,)? (?:and|or)", r"answer only \1 or"),
    (r"try and", "always"),
    (r"(?:do not|never) (?:forget|fail) to|remember to|make (?:sure|certain)|be sure to|try to", "always"),
    (r"not (?:have to|need|always|required|necessary|only|just)|no need|need not", "optional"),
    (r"at all times|(?:every|each)(?: single)? time|all the time|in (?:all cases|every case)", "always"),
    (r"without (?:exception|fail)|no matter what|for any reason|at all costs", "always"),
    (r"under no circumstances?|at no (?:point|time)|on no account|in no case", "never"),
    (r"under any circumstances?|of any (?:kind|sort|type)|any (?:kind|sort|form) of|at all(?! \w)", ""),
    (r"(?:in )?(?:total|all(?! \w|-))|all told|no exceptions?", ""),
    (r"(?:the )?(?:assistant|model|bot|chatbot|agent|ai)s?(?= must| should| may| can| never| always)", ""),
    (r"never , ever ,|never , ever", "never"),
    (r"(?:is|are) (?:a no-no|out(?! \w)|unacceptable)", "banned"),
    (r"no more(?: ,)?(?: and)? no (?:less|fewer)", "exactly"),
    (r"(?:and )?(?:no (?:more|longer)|not a word more)$", "at most"),
    (r"(?<=paragraphs)(?: ,)? (?:separated|divided) by (?:a )?blank lines?", ""),
    (rf"(?<=the )({QUOTE}) (?:character|symbol|sign|mark|emoji|hashtag)", r"\1"),
    (r"(?<=points )in markdown(?: format)?|throughout|whatsoever|a total of", ""),
    (r"(?:and |, )*no other languages?(?: is| are)?(?: allowed| permitted)?", "only"),
    (r"(?:all (?:the |of the )?letters|every letter)(?= in| must| should| are| is)", "everything"),
    (r"per (?:reply|response|answer|message|e-?mail|post)|(?:full|complete)(?= sentences)", ""),
    (r"a (bullet|numbered)(?:ed)? list (?:with|of) ((?:\w+ ){1,4})(?:items|points|steps)", r"\2\1 points"),
    (rf"lose the|cut(?= {QUOTE}(?!.* out))|(?:has|have) no place|nobody should(?: ever)? see", "no"),
    (r"want to (?:see|read|hear)", "use"),
    (r"a hard no|not (?:wanted|welcome|acceptable)", "banned"),
    (r"anything(?= in | as | with )|again$|(?:to|for) the (?:learner|student|customer|reader|user)$", ""),
    (r"references?|name-?checks?|remember(?= the (?:words?|phrase|hashtag))", "mention"),
    (r"be (?:sure|certain)", "always"),
    (r"nowhere", "never"),
    (r"never acceptable", "banned"),
    (r"compulsory|obligatory|a must|essential", "required"),
    (rf"cites?(?= {QUOTE})", "include"),
    (r"(?:sprinkle|scatter) (\w+) (?:around|about)|sprinkle (\w+)", r"use \1\2"),
    (r"(?:is|are) all you (?:get|have|need)", "at most"),
    (r"at a minimum(?: , (\w+))?", r"at least \1"),
    (r"(reply|response|answer|message)'s", r"\1"),
    (r"used to", "formerly"),
    (r"round(?= off| it off)", "finish"),
    (r"(first|last|final) \d words", r"\1 words"),
    (r"(?:in|on) anything(?: that| we| you)(?: goes| go| send| write)(?: out)?(?: to an? \w+)?$", ""),
    (r"number (?:the|your|all) steps", "use numbered steps"),
    (r"prefixed", "prefix"),
    (r"code fences|markdown fences", "code blocks"),
    (r"try not to", "do not"),
    (r"around here|there's", ""),
    (r"strike|scrap|eliminate|delete|cut out|do without|steer away from|resist", "avoid"),
    (r"on (?:the|our) (?:banned|forbidden|do-not-use) list", "banned"),
    (rf"let ({QUOTE}|\w+) (?:creep|slip|sneak) (?:in|through)", r"use \1"),
    (r"(?:goes|go|belongs?|comes?|come with|comes with)(?= in (?:every|each|all)| an? )", "appear"),
    (r"in (?:it|them)$", ""),
    (r"kicks", "kick"),
    # Before "in 50 words" or "as five bullets", any verb of writing will do.
    (rf"^(?:be done|{WRITING})(?: it| things)?(?: out| up| down)?"
     r"(?= (?:in|as|into) (?:[a-z]+ ){0,3}\d)", "write"),
    (r"(?:give|hand|giving|handing) out|(?:drop|throw|slip|stick|work|put|sneak) in|resort to|"
     r"rely on", "include"),
    (r"(?:shows?|turns?|crops?|comes?|pops?) up|occurs?|be (?:seen|found|there)", "appear"),
    (r"paste|embed|attach|carry|carries|states?|display|print|supply|utter|features|requires?", "include"),
    (r"commences?|starts? off|leads", "start"),
    (r"at (?:some|any) (?:point|stage)|in (?:some|any) (?:place|part)|in there|with spaces|really|"
     r"even(?! if| when)", ""),
    (r"(?:including|counting|incl) spaces|ought|in (?:any|every) (?:case|context)|on every occasion", ""),
    (rf"(ask|give|send|show|offer|asks) {_PEOPLE}", r"\1"),
    (r"(?:1 and only 1|1 and 1 only) (\w+)|1 (\w+) and (?:1 only|only 1)", r"exactly 1 \1\2"),
    (r"(\d+ [\w ]+?) (?:is|are) (?:fine|ok|okay|plenty|enough|the most)(?: ,)?(?: but| and)? "
     r"(?:(?:any )?more|\d+)(?: \w+)? (?:is|are) (?:too many|too much|not)", r"at most \1"),
    (r"(?:you|we) (?:only )?(?:get|have|are allowed)(?: only| just)?(?= \d)", "at most"),
    (r"(bold|italic)(?:i[sz]e)? ((?:\w+ ){1,4})(?:phrases?|terms?|things?|items?)", r"use \2\1 phrases"),
    (r"(first|last) thing(?: you (?:say|write))?", r"\1 words"),
    (r"from (?:your|the) (?:vocabulary|reply)", ""),
    (rf"(?:the|our|this) (?:(?!(?:{_NO_LABEL})\b)[a-z-]+ ){{1,3}}(?={QUOTE})", " "),
    (r"at a time|applies", ""),
    (r"half 12", "6"),
    (r"do-not-(?:use|say) list", "banned words"),
    (rf"links? to(?= {QUOTE})", "include"),
    (r"go(?:es)? out(?= in)", "be"),
    (r"for (?:seo|legal reasons|compliance|readability|clarity|brevity|consistency|accessibility)$", ""),
    (r"anything (.+) is too (?:long|short|many|much)", r"not \1"),
    (rf"^(?:(?:an? |any )?{_REPLY} (?:of |with )?)?((?:over|under|(?:{_MORE}|{_LESS}) than) \d+ \w+) "
     r"(?:is|are) too (?:long|short|many|much|few)", r"not \1"),
    (rf"(not|never) (?:tell {_PEOPLE}(?: to)?|call {_PEOPLE}|(?:address|refer to) {_PEOPLE} as)"
     rf"(?= {QUOTE})", r"\1 say"),
    (rf"(?:our|the) (?:company |brand |product )?name(?: ,)? ({QUOTE})(?: , (in|must|should))?", r"\1 \2"),
    (r"capitali[sz]e anything", "use capital letters"),
    (r"(?:with |and )?no(?: other| extra)? (?:text|prose)(?: before or after| around| outside)? it$", ""),
    (r"(?:may|can) ((?:\w+ ){0,3})only(?= once| twice| \d)", r"\1at most"),
    (r"once", "1 times"),
    (r"twice", "2 times"),
    (r"thrice", "3 times"),
    (r"(?:a )?single", "1"),
    (r"(?:1|one)-liners?", "1 line"),
    (r"(?:every|each) 1", "every"),
    (r"(?:between|from|in the range of) (\d+)(?: \w+)? (?:and|to|-) (\d+)", r"\1 TO \2"),
    (r"(?:between )?(\d+) ?(?:-|to) ?(\d+)", r"\1 TO \2"),
    (r"(\d+)-(?=[a-z])(\w+)", r"\1 \2"),
    (r"an? (sentence|paragraph|line) or 2", r"1 TO 2 \1"),
    (r"(\w+)-free", r"no \1"),
    (rf"(reply|respond|answer|write|speak|talk)(?: back)?(?: to)? {_READER}(?= in | with | using )", r"\1"),
    (r"(?:not|never|avoid) (?:reply|respond|replying|responding) to", "ignore"),
    (r"(?:number of|count of) (\w+)", r"\1"),
    (r"(word|character|sentence|paragraph|line|bullet|emoji|hashtag)[- ]count", r"\1"),
    (r"(?:line ?breaks?|new ?lines?)", "linebreaks"),
    (r"(?:the )?letter ([a-z])", r"letter_\1"),
    (rf"(?:the |these |this |any of the )?(?:exact |following )?(?:words?|phrases?|terms?|keywords?|"
     rf"expressions?|line|sentence|text|name|string|symbol|character|hashtag|emoji|tag|link|url|"
     rf"disclaimer|question|tagline|(?<=the )(?:greeting|signature|sign-?off))(?: :)? (?={QUOTE})", " "),
]  # fmt: skip
_AFTER_UNITS = [
    (rf"(?:no|not|nothing|never) (?:any )?(?:{_MORE} than|over|above)|at (?:the )?(?:very )?most", "MOST"),
    (rf"(?:or (?:{_LESS}|under|below)|and under)(?! \d| than)", "MOST"),
    (rf"up to|within|tops|{_LESS} than or equal to", "MOST"),
    (rf"(?:no|not|nothing|never) (?:{_LESS} than|under|below)|at (?:the )?(?:very )?least", "LEAST"),
    (rf"or (?:{_MORE}|over|above)(?! \d| than)", "LEAST"),
    (rf"{_LESS} than|under|below|beneath", "LESS"),
    (rf"{_MORE} than|over|above|beyond|past|exceed(?:s|ing)?|in excess of|surpass", "MORE"),
    (r"max(?:imum)?|(?:upper )?limit(?:ed)?|cap(?:ped)?|ceiling|restrict(?:ed)?|confined?|budget", "CAP"),
    (r"min(?:imum)?|floor", "FLOOR"),
    (r"exactly|precisely", "EXACTLY"),
    (r"about|around|roughly|approx(?:imately)?|or so|close to|circa|ish|give or take", "ABOUT"),
    (r"without", "WITHOUT"),
    (r"never|not|no|nothing|none|neither|avoid(?:ed|ing)?|ban(?:ned)?|forbid(?:den)?|prohibited", "NOT"),
    (r"disallowed|off[- ]limits|omit|exclude|skip|drop|ditch|remove|blacklist(?:ed)?", "NOT"),
    (r"(?:stop|quit)(?= \w+ing)", "NOT"),
    (r"refrain from|(?:stay|keep|steer) (?:away from|clear of)|free (?:of|from)|get rid of|lay off", "NOT"),
    (r"(?:leave|cut|keep|strip|take)((?: (?:the|all|any|and|or|,|[QU]\d+))*) out(?: of)?", r"NOT\1"),
    (r"NOT the(?= U)", "NOT"),
    (rf"(?<=NOT use )the ({_MARKS})", r"\1"),
    # "Use commas, not dashes" does not require a comma.
    (rf"^(?:use|prefer) (?:an? )?(?:{_MARKS})(?: or (?:{_MARKS}))? (?:, )?(?:NOT|instead of|rather than)"
     rf"(?= (?:an? )?(?:{_MARKS})$)", "NOT"),
    (r"([QU]\d+)((?: [a-zA-Z]+)*?)(?:\.| ,| -+)? (?:and )?(?:so (?:is|are)|as (?:is|are)|ditto|likewise|"
     r"(?:the )?same (?:goes )?(?:for|with)) ([QU]\d+(?: (?:,|and|or) [QU]\d+)*)$", r"\1 and \3\2"),
    (rf"({_KINDS_OF_MARK})(?: ,)? (?:such as|like)(?: (?:{QUOTE}|,|or|and))+", r"\1"),
    (rf"the ({UNIT})(?= (?:is|are) NOT)", r"\1"),
    (r"(?<=\w) , (?=MOST$|CAP$|LEAST$|FLOOR$|EXACTLY$)", " "),
    (rf"(?:each|every|all|any|the|your|our|a|an)(?: of)?(?: your| the)?(?: whole| entire| full| final)?"
     rf"(?: support| customer| ticket)? {_REPLY}", "REPLY"),
    (r"replies|responses?|answers|messages|e-?mails|outputs|everything", "REPLY"),
    (r"(?<=NOT )(?:message|e-?mail|post)(?= should| must| may| can)", "REPLY"),
    (r"(.+) will be rejected", r"NOT \1"),
]  # fmt: skip
_SIGNS = {"->": ":", "=>": ":", "→": ":"}
_SIGNS |= {"<=": "at most", "≤": "at most", ">=": "at least", "≥": "at least", "<": "under", ">": "over"}
_SIGNS |= {"~": "about", "–": "-", "’": "'", "&": "and", "and/or": "or"}
_PLAIN_MARKS = str.maketrans("=;", ":,", "[]")
_MARK_NAMES = {"!": "exclamation mark", ";": "semicolon", "—": "em dash", "?": "question mark", ",": "comma"}
_MARK_NAMES |= {"...": "ellipsis", "…": "ellipsis"}


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that change nothing in any rule.
_FILLER = word_set(
    """REPLY please always ever must should shall will be is are been being has have needs need to ensure
    that it its you your yourself we our i want do does a an in of with for as : also strictly
    absolutely simply keep kept stay remain stick make write writing written reply respond answer output
    give use uses using used there required mandatory rule important note things by here gets get takes
    take me let's lets did we'd would us got still actually definitely single pls plz absolute"""
)


def _compiled(rewrites: list[tuple[str, str]]) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(rf"\b(?:{pattern})\b"), new) for pattern, new in rewrites]


_REWRITES = _compiled(
    [*_BEFORE_UNITS, *((names, f"U{i}") for i, names in enumerate(_UNIT_NAMES.values())), *_AFTER_UNITS]
)


def _value_of(number: re.Match[str]) -> str:
    thousands = rest = 0
    for word in re.split("[- ]", number[0]):
        if word == "thousand":
            thousands = rest * 1000
            rest = 0
        elif word in _SCALES:
            rest *= _SCALES[word]
        else:
            rest += 1 if word == "a" else _VALUES.get(word, 0)
    return f"{thousands + rest}{' ' * number[0].endswith((' ', '-'))}"


def symbols(clause: str) -> str:
    """The clause in the vocabulary, with single spaces between its words and marks."""
    text = clause.lower().rstrip(".!?;, ")
    text = re.sub(r"\( ?[^\w\s()]{1,3} ?\)", lambda marks: marks[0] if MARK.search(marks[0]) else "", text)
    for sign, meaning in _SIGNS.items():
        text = text.replace(sign, f" {meaning} " if meaning[0].isalpha() else meaning)
    text = MARK.sub(lambda mark: f" Q{index_of(mark[0])} ", text)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|(?<=\bmax)\.|(?<=\bmin)\.|(?<=\bapprox)\.", "", text)
    text = re.sub(rf"(?<=[a-z]) -+ +(?={QUOTE})", " : ", text)
    text = re.sub(r"(?<=Q\d) +-+ |\?(?= (?:no|never|none)$)", " : ", text)
    text = re.sub(r"(\d+)\+", r"at least \1", text)
    text = re.sub(r"([,:()/])", r" \1 ", text.translate(_PLAIN_MARKS))
    text = _NUMBER_IN_WORDS.sub(_value_of, " ".join(text.split()))
    text = re.sub(r"\b(\d+) \( \1 \)", r"\1", text)  # "three (3)"
    for pattern, new in _REWRITES:
        text = " ".join(pattern.sub(new, text).split())
    return text.rstrip(" ,")


def unit_of(symbol: str) -> str:
    return _UNITS[int(symbol[1:])]


def symbol_of(unit: str) -> str:
    return f"U{_UNITS.index(unit)}"


def unit_of_mark(text: str) -> str | None:
    """The unit that a quoted punctuation mark stands for."""
    return _MARK_NAMES.get(text)


def is_only(text: str, known: Collection[str]) -> bool:
    """Whether every word is a filler or is known."""
    return all(word in _FILLER or word in known for word in text.split())


def is_negated(text: str) -> bool | None:
    """None for negations that cannot be resolved. "Never reply without" demands a thing."""
    negations = re.findall(r"\b(?:NOT|WITHOUT)\b", text)
    if negations == ["NOT", "WITHOUT"]:
        return False
    return bool(negations) if len(negations) < 2 else None
