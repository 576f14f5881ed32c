"""Classes of English words, in lower case except for names."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


COORDINATING_CONJUNCTIONS = _words("for and nor but or yet so")

_PERSONAL_PRONOUNS = _words("""
    i me my myself  you your yours yourself yourselves  he him his himself  she her hers herself it its
    itself  we us our ours ourselves  they them their theirs themselves""")
_DEMONSTRATIVES = _words("this these that those")
_INTERROGATIVES = _words("who whom what which")
PRONOUNS = (
    _PERSONAL_PRONOUNS
    | _DEMONSTRATIVES
    | _INTERROGATIVES
    | {f"{word}ever" for word in _INTERROGATIVES}
    | {start + end for start in ("any", "every", "no", "some") for end in ("body", "one", "thing")}
    - {"noone"}
    | _words("mine whose all any both each either neither none some")
)

_AUXILIARIES = _words("be am is are was were been being  have has had having  do does did doing")
_PREPOSITIONS = _words("""
    about above after against at before below between by down during for from in into of off on out over
    through to under until up with""")
_QUANTIFIERS = _words("all any both each few more most no other own same some such")
_CONNECTIVES = _words("and as because but how if nor or so than when where while why")
_ADVERBS = _words("again further here just not now once only then there too very")
# A word ends at an apostrophe, so "isn't" is "isn" and "t".
_CONTRACTION_PARTS = _words("d ll m o re s t ve y ma ain shan won") | {
    f"{verb}n"
    for verb in _words("are is was were do does did has have had could should would might must need")
}
STOP_WORDS = (
    (_PERSONAL_PRONOUNS - {"us"})
    | _DEMONSTRATIVES
    | _INTERROGATIVES
    | _AUXILIARIES
    | _PREPOSITIONS
    | _QUANTIFIERS
    | _CONNECTIVES
    | _ADVERBS
    | _CONTRACTION_PARTS
    | _words("a an the can should will")
)

# Common words that no other language of the detector uses often.
ONLY_ENGLISH = _words("""
    the and you that this with have has are were they she his what which would there their from it it's
    not yes hello thanks""")
# Those that a title leaves in lower case.
MINOR_WORDS = COORDINATING_CONJUNCTIONS | _PREPOSITIONS | _words("a an the as if per via vs")
# They end as participles do.
NOT_VERBS = _words("""
    morning evening spring string ceiling sibling pudding wedding darling lightning viking beijing hundred
    sacred naked wicked hatred kindred rugged alfred mohammed""")

# A dot after one of these ends a sentence only before one of the openers, written with a capital.
ABBREVIATIONS = _words("""
    mr mrs ms dr prof st jr sr gen sen rep lt col maj adm  inc corp co ltd bros  vs ft ave jan feb aug
    sep sept oct nov dec  a.m p.m u.s u.k u.n u.s.a d.c l.a n.y ph.d""")
SENTENCE_OPENERS = _words("""
    the this these there it he i they  in if when while since although though despite under  but yet so
    however instead meanwhile moreover nevertheless nonetheless thus indeed even similarly  many most
    some both""")

VERBS = _AUXILIARIES | _words("""
    accept achieve act adapt add adjust adopt agree aim allow analyse analyze answer appear apply argue
    arrange ask assess assume avoid bake become begin behold believe bring build buy calculate call
    carry catch celebrate change check choose clarify climb close collect combine come compare complete
    compute connect consider construct consult continue convert cook copy count craft create cut dance
    decide define delve demonstrate derive describe design determine develop discover discuss dive
    divide draw dream drink drive eat embark embrace enable encourage engage enhance enjoy ensure enter
    envision establish evaluate examine expand expect explain explore express feel fetch fill find
    finish fix fly focus follow forget gather generate get give go grab grow hear help hold identify
    ignore illustrate imagine implement improve include increase insert install introduce investigate
    invite join jump keep know launch lead learn leave let lift listen live look love maintain make
    manage measure meet mix move multiply need note notice observe obtain offer open optimize organize
    paint pay perform pick picture plan play please ponder pour practice prepare present press prevent
    prioritize proceed protect prove provide pull push put reach read realize recall recognize reduce
    reflect relax remember remove repeat replace respond review rewrite ride rise run save say see seek
    select send serve set share show simplify sing sit solve speak spend stand start stay step stir stop
    study subtract suggest summarize suppose swim take talk teach tell thank think throw transform
    translate travel treat trust try turn uncover understand unlock use utilize verify visit visualize
    wait wake walk want wash watch wear win work write  began born bought brought built came chosen
    drawn driven found gave given gone got held kept known left made ran said saw seen sent shown taken
    told took went written wrote""")

FIRST_NAMES = _words("""
    Aaron Abigail Adam Addison Aiden Alexander Alice Amanda Amelia Amy Andrew Anna Anthony Aria Ashley
    Audrey Aurora Ava Avery Barbara Benjamin Brian Caleb Camila Caroline Carter Charles Charlotte Chloe
    Christopher Claire Daniel David Dylan Edward Eleanor Elijah Elizabeth Ella Ellie Emily Emma Eric
    Ethan Evelyn Ezra Gabriel George Grace Hannah Harper Hazel Helen Henry Isaac Isabella Jack Jackson
    Jacob James Jane Jason Jennifer Jessica John Jonathan Joseph Joshua Julia Julian Karen Kevin Laura
    Layla Leah Leo Levi Liam Lillian Lily Linda Lisa Logan Lucas Lucy Luke Luna Madison Margaret Maria
    Mary Mason Mateo Matthew Maya Mia Michael Michelle Mila Natalie Nathan Nicholas Noah Nora Oliver
    Olivia Owen Patricia Paul Penelope Peter Rachel Rebecca Richard Riley Robert Ryan Samantha Samuel
    Sarah Scarlett Sebastian Sofia Sophia Stella Steven Susan Theodore Thomas Victoria Violet William
    Wyatt Zoe""")
