"""Which constraints each level of `builtin:constraints` draws, and which may share a row."""

import random
from collections.abc import Callable
from typing import Any, TypeAlias

from cort_jax.verifiers.constraints import CHECKERS, ids_of, passes

Constraint: TypeAlias = tuple[str, dict[str, Any]]
Pick: TypeAlias = Callable[[str], Any]  # draws from the named list of constraints.yaml

# The easy level's pairs, and how often each is drawn. With the topic, each needs three words or more,
# and each fails a response that copies the prompt. Two-word openings with a word limit or a ban on commas
# are left out: SmolLM2-135M learns to meet them by repeating the opening.
EASY_MIX = {("first_word", "keyword"): 4, ("first_word", "least_words"): 1}

_EASY: dict[str, Callable[[Pick], Constraint]] = {
    "keyword": lambda pick: ("keywords:existence", {"keywords": [pick("keywords")]}),
    "first_word": lambda pick: ("combination:repeat_prompt", {"prompt_to_repeat": pick("first_words")}),
    "least_words": lambda pick: (
        "length_constraints:number_words",
        {"num_words": pick("least_words"), "relation": "at least"},
    ),
}

# A row of the full level has at most one check from each line. Ids are without their category.
_EXCLUSIVE = [
    (
        "number_paragraphs nth_paragraph_first_word number_bullet_lists multiple_sections two_responses "
        "json_format"
    ),
    "nth_paragraph_first_word repeat_prompt quotation json_format",
    "end_checker postscript json_format",
    "end_checker quotation",
    "english_capital english_lowercase capital_word_frequency response_language constrained_response",
    "english_capital english_lowercase multiple_sections",
    "number_words number_sentences",
    "existence frequency",
]
# These two fix the response's words, in another language or as the prompt has them.
_RULES_OUT = {
    "response_language": (
        "existence frequency forbidden_words nth_paragraph_first_word end_checker repeat_prompt"
    ),
    "repeat_prompt": (
        "frequency forbidden_words letter_frequency number_words number_sentences no_comma "
        "capital_word_frequency english_capital english_lowercase number_paragraphs number_bullet_lists "
        "two_responses"
    ),
}
_CLASHES = [set(line.split()) for line in _EXCLUSIVE]
_CLASHES += [{name, other} for name, others in _RULES_OUT.items() for other in others.split()]

YES_NO = "detectable_format:constrained_response"
WORD_RANGE = "count:word_count_range"
# On the short level. At a weight of 1, it pays to give up the range and run on until the other criteria hold.
WORD_RANGE_WEIGHT = 3


def easy_constraints(rng: random.Random, pick: Pick) -> list[Constraint]:
    [pair] = rng.choices(list(EASY_MIX), list(EASY_MIX.values()))
    return [_EASY[kind](pick) for kind in pair]


def full_checks(rng: random.Random, *, yes_no: bool) -> list[str]:
    """Two to four compatible ids. `yes_no` allows the one that only suits a yes-or-no question."""
    chosen: list[str] = []
    candidates = ids_of("ifeval")
    for check in rng.sample(candidates, len(candidates)):
        names = {each.partition(":")[2] for each in [*chosen, check]}
        if (yes_no or check != YES_NO) and all(len(names & clash) < 2 for clash in _CLASHES):
            chosen.append(check)
    return chosen[: rng.randint(2, 4)]


def full_arguments(check: str, rng: random.Random, pick: Pick, prompt: str) -> dict[str, Any]:
    """Upper limits leave room for whatever the row's other constraints require."""
    relation, count = rng.choice(["less than", "at least"]), pick("counts")
    values = {
        "keywords": list(dict.fromkeys([pick("keywords"), pick("keywords")])),
        "forbidden_words": list(dict.fromkeys([pick("forbidden_words"), pick("forbidden_words")])),
        "keyword": pick("keywords"),
        "letter": pick("rare_letters" if relation == "less than" else "letters"),
        "let_frequency": count + 6,
        "capital_frequency": count + 6 * (relation == "less than"),
        "language": pick("languages"),
        "num_words": pick("word_counts"),
        "num_sentences": pick("sentence_counts"),
        "nth_paragraph": rng.randint(1, count),
        "first_word": pick("first_words"),
        "postscript_marker": pick("postscripts"),
        "section_spliter": pick("section_names"),
        "prompt_to_repeat": prompt,
        "end_phrase": pick("endings"),
    }
    # Every argument that is not listed is a relation or a small count.
    return {
        name: values.get(name, relation if name.endswith("relation") else count)
        for name in CHECKERS[check].arguments
    }


def hard_constraints(rng: random.Random, pick: Pick, topic: str) -> list[Constraint]:
    """A length, a format and two to five others, of different families. Fifty words can meet them all."""
    least, keyword, ending = pick("least_words"), pick("keywords"), pick("endings")
    lengths: list[Constraint] = [
        (WORD_RANGE, {"min_words": least + 10, "max_words": least + 35}),
        ("count:unique_word_count", {"N": least + 10}),
        ("length_constraints:number_sentences", {"num_sentences": rng.randint(2, 4), "relation": "at least"}),
    ]
    formats: list[Constraint] = [
        ("detectable_format:number_bullet_lists", {"num_bullets": rng.randint(2, 3)}),
        ("detectable_format:number_highlighted_sections", {"num_highlights": rng.randint(1, 2)}),
        ("detectable_content:number_placeholders", {"num_placeholders": rng.randint(1, 2)}),
        ("detectable_content:postscript", {"postscript_marker": pick("postscripts")}),
        ("detectable_format:title", {}),
        ("paragraphs:paragraphs2", {}),
    ]
    keywords: list[Constraint] = [
        ("keywords:existence", {"keywords": [keyword]}),
        ("keywords:frequency", {"keyword": keyword, "frequency": 2, "relation": "at least"}),
        ("keywords:word_once", {"keyword": keyword}),
    ]
    tallies: list[Constraint] = [
        ("count:conjunctions", {"small_n": rng.randint(2, 3)}),
        ("count:pronouns", {"N": rng.randint(3, 5)}),
    ]
    if topic.isalpha():  # a topic's digits would count too
        tallies.append(("count:numbers", {"N": rng.randint(1, 2)}))
    bans: list[Constraint] = [
        ("keywords:forbidden_words", {"forbidden_words": [pick("forbidden_words")]}),
        ("punctuation:no_comma", {}),
        ("punctuation:punctuation_exclamation", {}),
    ]
    capitals = {"capital_frequency": rng.randint(1, 2), "capital_relation": "at least"}
    others: list[list[Constraint]] = [
        [_EASY["first_word"](pick)],
        [("startend:end_checker", {"end_phrase": ending})],
        [("change_case:capital_word_frequency", capitals)],
        keywords,
        tallies,
        [ban for ban in bans if passes(*ban, ending)],
    ]
    families = [lengths, formats, *rng.sample(others, rng.randint(2, 5))]
    return [rng.choice(family) for family in rng.sample(families, len(families))]


def short_constraints(rng: random.Random, pick: Pick) -> list[Constraint]:
    """A first word, a keyword, a length, a tally and a format. One sentence can meet them all."""
    capitals = {"capital_frequency": 1, "capital_relation": "at least"}
    tallies: list[Constraint] = [
        ("count:pronouns", {"N": rng.randint(2, 3)}),
        ("count:conjunctions", {"small_n": 2}),
        ("change_case:capital_word_frequency", capitals),
    ]
    formats: list[Constraint] = [
        ("detectable_format:number_highlighted_sections", {"num_highlights": 1}),
        ("detectable_content:number_placeholders", {"num_placeholders": 1}),
        ("punctuation:no_comma", {}),
    ]
    constraints = [
        _EASY["first_word"](pick),
        _EASY["keyword"](pick),
        (WORD_RANGE, {"min_words": 5, "max_words": pick("least_words") + 12}),
        rng.choice(tallies),
        rng.choice(formats),
    ]
    return rng.sample(constraints, len(constraints))
