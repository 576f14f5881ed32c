"""In training and in a user's own rubric, a check means what its wording says."""

import time

import pytest

import cort_jax
from cort_jax.data.sources import load_rows
from cort_jax.instruments.score import as_group
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig
from cort_jax.verifiers import constraints
from tests.verifiers.constraint_examples import (
    BACKWARDS,
    COUNTED_KEYWORDS,
    FIVE_KEYWORDS,
    PRODUCTS,
    STORY,
)

FRENCH = "Il fait très beau ce matin et nous allons au marché."
CHINESE = "春天来了公园里的花都开了。孩子们在草地上放风筝。老人们坐在长椅上晒太阳聊天。"
JAPANESE = "今日は晴れです。公園に行きますか？はい、行きます！"
HINDI = "आज मौसम बहुत अच्छा है। हम बाज़ार जा रहे हैं। क्या आप भी चलेंगे?"
AFRICA = """Zimbabwe, Zambia, Uganda, Tunisia, Togo, Tanzania, Sudan, South Sudan, South Africa, Somalia,
Sierra Leone, Seychelles, Senegal, São Tomé and Príncipe, Rwanda, Republic of the Congo, Nigeria, Niger,
Namibia, Mozambique, Morocco, Mauritius, Mauritania, Mali, Malawi, Madagascar, Libya, Liberia, Lesotho, Kenya,
Guinea-Bissau, Guinea, Ghana, Gambia, Gabon, Ethiopia, Eswatini, Eritrea, Equatorial Guinea, Egypt, Djibouti,
Democratic Republic of the Congo, Côte d'Ivoire, Comoros, Chad, Central African Republic, Cameroon,
Cabo Verde, Burundi, Burkina Faso, Botswana, Benin, Angola, Algeria""".replace(", ", "\n").replace(",", "")
PALINDROMES = "level kayak radar civic refer rotor madam stats tenet racecar"


def at_least(**args):
    return args | {"relation": "at least"}


# A check, its arguments, texts that do what it asks, and texts that only the published rule passes.
CASES = [
    (
        "keywords:existence",
        {"keywords": ["gas"]},
        ["Gas!", "_gas_", "the gas's smell", "我的gas没了"],
        ["Vegas"],
    ),
    (
        "keywords:existence",
        {"keywords": ["can", "1", "C++"]},
        ["I can: 1. C++17"],
        ["I can't: 1 C++", "can 1.5 C++"],
    ),
    ("keywords:existence", {"keywords": ["公园", "사과"]}, ["去公园玩 사과를"], []),
    ("keywords:existence", {"keywords": ["कम"]}, ["बहुत कम है"], ["कमी है"]),
    ("keywords:frequency", at_least(keyword="cat", frequency=2), ["Cat meets cat."], ["A cat scatters."]),
    ("keywords:forbidden_words", {"forbidden_words": ["dog", "狗"]}, ["dogma"], ["_dog_", "我的狗很好"]),
    ("keywords:exclude_word_harder", {"keyword": "dog"}, ["A dogma"], ["Dog. I love my dog."]),
    ("keywords:word_once", {"keyword": "cat"}, ["A cat scatters."], ["It scatters."]),
    ("count:count_increment_word", {"keyword1": "a", "keyword2": "be"}, ["be a star, be"], ["beta bet"]),
    ("count:keywords_multiple", FIVE_KEYWORDS, [COUNTED_KEYWORDS.replace("bees", "bee")], [COUNTED_KEYWORDS]),
    ("sentence:keyword", {"word": "cat", "N": 2}, ["1. Hello.\n2. A cat."], ["1. The cat sat."]),
    ("words:keywords_specific_position", {"keyword": "go", "n": 1, "m": 3}, ["I don't go."], ["Don't go."]),
    ("keywords:keyword_specific_position", {"keyword": "cat", "n": 1, "m": 3}, ["Well, Cat."], []),
    ("words:words_position", {"keyword": "red"}, ["So, red is red too"], ['"Red is red too']),
    (
        "combination:repeat_prompt",
        {"prompt_to_repeat": "Some"},
        ["Some, yes", "**Some** do"],
        ["Someone did"],
    ),
    ("combination:repeat_prompt", {"prompt_to_repeat": "Well"}, ["well"], ["Well-known facts"]),
    ("combination:repeat_prompt", {"prompt_to_repeat": "Say hi."}, ["Say hi. Hi!"], ["Say hi."]),
    ("startend:end_checker", {"end_phrase": "bye."}, ['"Well, Bye."'], ["Goodbye."]),
    ("first_word:first_word_sent", {"first_word": "We"}, ["We won?! We did."], []),
    ("last_word:last_word_answer", {"last_word": "now"}, ["Go now ."], ["Go n.o.w"]),
    ("last_word:last_word_sent", {"last_word": "now"}, ["Go now. Why now?!"], ["Go no-w."]),
    ("keywords:start_end", {}, ["Rain, and more rain"], ["* a *"]),
    ("repeat:repeat_change", {"prompt_to_repeat": "Name it."}, ["Say it."], ["name it.", "Name it.\n"]),
    ("language:response_language", {"language": "fr"}, [FRENCH, FRENCH.upper()], [".", "123"]),
    ("change_case:english_lowercase", {}, ["hello there"], ["ⅷ"]),
    ("change_case:english_capital", {}, ["THANK YOU"], ["Ⅷ"]),
    (
        "change_case:capital_word_frequency",
        {"capital_frequency": 1, "capital_relation": "at least"},
        ["OK"],
        ["I'm"],
    ),
    (
        "length_constraints:number_words",
        at_least(num_words=4),
        ["I don't like it"],
        ["don't re-do", "1,000.5 U.S."],
    ),
    ("length_constraints:number_words", at_least(num_words=16), [CHINESE], [HINDI]),
    ("count:word_count_range", {"min_words": 35, "max_words": 35}, [CHINESE], []),
    ("count:word_count_range", {"min_words": 14, "max_words": 14}, [HINDI], []),
    (
        "length_constraints:number_sentences",
        at_least(num_sentences=3),
        [CHINESE, JAPANESE, HINDI],
        ["! ? ! Go"],
    ),
    ("letters:letter_counting", {"N": 3, "relation": "less than"}, ["ok 123"], ["привет"]),
    ("count:unique_word_count", {"N": 2}, ["a b"], ["a ."]),
    ("words:repeats", {"small_n": 1}, ["go stop"], ["go,go", "go “go”"]),
    ("count:count_unique", {}, ["A cat, a2 dog."], ["The cat saw the dog"]),
    ("count:lowercase_counting", {"N": 1}, ["It's Bob's car"], ["été café"]),
    ("count:numbers", {"N": 1}, ["1,000.5", "7th"], ["1,2,3", "3-4", "H2O"]),
    ("count:conjunctions", {"small_n": 2}, ["and but"], ["And this and"]),
    ("count:pronouns", {"N": 2}, ["*She* says it's so"], []),
    ("words:palindrome", {}, [PALINDROMES], ["level " * 10, " ".join(each * 5 for each in "abcdefghij")]),
    ("keywords:palindrome", {}, ["At Noon."], ["Have a go", "Go - now"]),
    (
        "length_constraints:number_paragraphs",
        {"num_paragraphs": 2},
        ["a\n***\nb"],
        ["a ***bold***", "a\n***\n."],
    ),
    ("paragraphs:paragraphs", {}, ["a\n* * *\nb"], ["a***b"]),
    ("paragraphs:paragraphs2", {}, ["a\n \nb"], ["a\n\n."]),
    (
        "length_constraints:nth_paragraph_first_word",
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "So"},
        ["a\n\nSo: b"],
        [".\n\nSo b"],
    ),
    ("detectable_format:number_bullet_lists", {"num_bullets": 2}, ["- a\n- b\n---"], ["-\n-", "*a*\n-5"]),
    ("format:sub-bullets", {}, ["* **a**\n  - b\n* c\n  - d"], ["x", "* well-known"]),
    ("format:no_bullets_bullets", {}, ["One. Two.\n\n* a\n* b"], ["One. Two.\n*\n*"]),
    ("format:list", {"sep": "-"}, ["- a\n- b"], ["--", "a well-known x-ray"]),
    ("format:newline", {}, ["One,\n\ntwo."], ["."]),
    ("format:line_indent", {}, ["a\n\n\n b"], ["x"]),
    (
        "format:thesis",
        {},
        ["# A\n<i>Cats rule.</i> They do."],
        ["<em></em>", "<i>A</i> b\n# Next\nc", "a <i>b</i> c"],
    ),
    (
        "format:output_template",
        {},
        ["My Answer: a My Conclusion: b Future Outlook: c"],
        ["My Answer: My Conclusion: Future Outlook:"],
    ),
    ("format:options", {"options": "a), b), c)"}, ["b)\n"], []),
    ("format:title_case", {}, ["It Isn't Over"], ["123", "My iPhone"]),
    (
        "detectable_content:number_placeholders",
        {"num_placeholders": 1},
        ["[name]"],
        ["[]", "[1]", "[a](b.html)"],
    ),
    (
        "detectable_content:postscript",
        {"postscript_marker": "PS:"},
        ["Hi.\n**PS:** bye"],
        ["Two steps: go", "Hi. PS:"],
    ),
    (
        "detectable_content:postscript",
        {"postscript_marker": "P.S."},
        ["Hi. P. S. bye"],
        ["P.S. hi", "I add no P.S. here"],
    ),
    (
        "detectable_format:number_highlighted_sections",
        {"num_highlights": 1},
        ["a *b*", "**b c**"],
        ["2 * 3 * 4", "*.*"],
    ),
    (
        "detectable_format:multiple_sections",
        {"section_spliter": "Part", "num_sections": 2},
        ["Part 1 a Part 2 b"],
        ["Part 1 a Part 1 b", "Part 1 Part 2"],
    ),
    ("detectable_format:title", {}, ["<<A>> b"], ["<<.>>"]),
    ("detectable_format:json_format", {}, ['```json\n{"a": 1}\n```'], ["NaN", '```json\n{"a": 1}']),
    (
        "detectable_format:constrained_response",
        {},
        ["My answer is no."],
        ["My answer is yes. My answer is no."],
    ),
    ("detectable_format:square_brackets", {}, ["[a] [b]."], ["[]", "[a,b,c]"]),
    ("detectable_format:bigram_wrapping", {}, ["<<a b>> <<c>>", "<<a b>> c"], ["x", "<< >>"]),
    ("detectable_format:sentence_hyphens", {}, ["I came.-Dr. Li left."], ["x"]),
    ("combination:two_responses", {}, ["a\n******\nb"], ["a******A.", "a******."]),
    ("punctuation:no_comma", {}, ["a; b"], ["你好，世界", "あ、い"]),
    ("punctuation:punctuation_dot", {}, ["Go!"], ["好。"]),
    ("punctuation:punctuation_exclamation", {}, ["Go."], ["好！"]),
    ("startend:quotation", {}, ["“a”", '"He said "hi" to me"'], ['""', '"a" and "b"']),
    ("format:quotes", {}, ['"it\'s \'b "c" d\' e"'], ['"\'""\'"']),
    ("format:quote_unquote", {}, ['"Ciao" is a greeting.'], ["x", "“Ciao”"]),
    ("format:parentheses", {}, ["(a [b {c (d [e])}])"], ["((((()"]),
    ("format:emoji", {}, ["Hi 😀. Bye ❤️!", "Hi. 😀 Bye. 😀"], ["😀x"]),
    ("ratio:sentence_type", {}, ['He sat. "She ran." Why?'], ["x", "Hello!"]),
    ("ratio:sentence_balance", {}, ["Yes. Why? Go!", JAPANESE], ["x"]),
    ("ratio:sentence_words", {}, ["We ran. He sat. Go now!"], ["We ran. We ran. We ran."]),
    ("sentence:increment", {"small_n": 2}, ["Go. We go now."], ["x"]),
    ("sentence:alliteration_increment", {}, ["A cat. Big bears run."], ["x"]),
    ("words:last_first", {}, ["I like tea. Tea, hot!"], ["x"]),
    ("words:paragraph_last_first", {}, ["Go, go"], ["x", "."]),
    ("words:alphabet", {}, ["Young zebras, always - brave."], ["x"]),
    ("words:no_consecutive", {}, ["A big apple"], [".", "big “bus”"]),
    ("keywords:no_adjacent_consecutive", {}, ["Big apples drop"], [".", "A *big* dog"]),
    ("words:odd_even_syllables", {}, ["The business is quiet."], ["x"]),
    ("words:vowel", {}, ["A cat sees it."], ["."]),
    ("words:consonants", {}, ["Strong - black dogs."], ["strong,a"]),
    ("words:prime_lengths", {}, ["We see."], ["."]),
    ("words:start_verb", {}, ["*Go* now"], ["Morning came."]),
    ("count:words_japanese", {"N": 2}, ["a 猫 b ねこ"], ["x", "a 1 b 2"]),
    ("custom:sentence_alphabet", {}, [STORY.replace("Boo came home.", '"Boo came home."')], []),
    ("custom:reverse_newline", {}, ["Here:\n" + AFRICA], ["\n".join(BACKWARDS), "Zimbabwe\n" * 52]),
    ("custom:date_format_list", {}, ["1805-12-02, 1815-06-18"], ["1800-00-00, 1801-00-99", "1805-12-02"]),
    (
        "custom:csv_special_character",
        {},
        [PRODUCTS + '\n2,Toys,"A&B",3,4'],
        [PRODUCTS.replace("Acme", '"A&B"') + "\nx"],
    ),
    ("verify_keywords", {"keyword_list": ["gas"]}, ["Gas."], ["Vegas"]),
    ("verify_keyword_frequency", {"word": "can", "N": 1}, ["I can"], ["I can't"]),
    ("validate_forbidden_words", {"forbidden_words": ["gas"]}, ["Vegas"], []),
    ("validate_choice", {"options": "yes/no/maybe"}, ["Maybe."], ["sure", "yes or no"]),
    ("validate_choice", {"options": "I know or I don't know"}, ["I don't know"], ["x o"]),
    ("validate_paragraphs", {"N": 1, "first_word": "Some", "i": 1}, ["Some do"], ["Someone"]),
    ("validate_uppercase", {}, ["GO"], ["123"]),
    ("validate_lowercase", {}, ["go"], ["123"]),
    ("validate_quotation", {}, ['"a"'], ['"']),
    ("validate_word_constraint", {"N": 2, "quantifier": "at most"}, ["a - b"], [CHINESE]),
    ("verify_sentence_constraint", {"N": 2, "quantifier": "at most"}, ["Go. Now."], [CHINESE]),
    ("validate_sections", {"N": 2, "section_splitter": "Part"}, ["Hi. Part 1 a Part 2 b"], ["Part Part"]),
]

# The same for checks that a benchmark's prompts word in their own way.
PROMPTED = [
    ("keywords:existence", {"keywords": ["gas"]}, "Gas", "Vegas"),
    (
        "keywords:word_count_different_numbers",
        at_least(keyword="cat", frequency=2),
        "cat, cat",
        "cat, cat, cat",
    ),
    ("new:copy_span_idx", {"prompt_to_repeat": "abcdef", "n_start": 1, "n_end": 3}, "bcd", "bc"),
    ("repeat:repeat_span", {"prompt_to_repeat": "to be or not", "n_start": 1, "n_end": 2}, "be or", "o"),
    ("keywords:keyword_specific_position", {"keyword": "cat", "n": 1, "m": 3}, "Well, my cat.", "Well, cat."),
    ("count:counting_composition", {"n_sent": 1, "n_words": 2}, "We go.\n* * *\n" * 3, "Go.***Go.***Go."),
    ("combination:repeat_prompt", {"prompt_to_repeat": "say hi"}, "say hi\nHi", "say hi"),
]


def own_row(check, args, texts):
    return {"rubric": [{"text": "Do it.", "check": check, "args": args}], "responses": texts}


def benchmark_row(check, args, texts):
    return {"prompt": "Do it.", "instruction_id_list": [check], "kwargs": [args], "responses": texts}


def scored(row, **reward):
    return [verdict for [verdict] in cort_jax.score([row], reward=reward)[0]["verdicts"]]


def trained(row, **reward):
    """The verdicts of the reward that a run builds."""
    [scores] = Rewards().build(RewardConfig(**reward))([as_group(each) for each in load_rows([row])])
    return [verdict for [verdict] in scores.details["verdicts"]]


@pytest.mark.parametrize(("check", "args", "good", "bad"), CASES, ids=[case[0] for case in CASES])
def test_a_users_rubric_follows_the_wording(check, args, good, bad):
    assert scored(own_row(check, args, good + bad)) == [True] * len(good) + [False] * len(bad)
    assert all(constraints.passes(check, args, text) for text in bad)


@pytest.mark.parametrize(("check", "args", "good", "bad"), PROMPTED, ids=[case[0] for case in PROMPTED])
def test_a_benchmarks_rows_train_on_its_prompts_and_score_by_its_rule(check, args, good, bad):
    row = benchmark_row(check, args, [good, bad])
    assert trained(row) == scored(row, reading="wording") == [True, False]
    assert scored(row)[1] and trained(row, reading="published")[1]


@pytest.mark.parametrize(
    ("check", "args", "text"),
    [
        ("keywords:word_once", {"keyword": "cat"}, "cat meets cat"),
        ("count:count_unique", {}, "Go. Stay."),
        ("paragraphs:paragraphs", {}, "One. *** Two."),
        ("first_word:first_word_answer", {"first_word": "Well"}, "Well, then"),
        ("first_word:first_word_sent", {"first_word": "Well"}, "Well, then. Well, no."),
        ("format:title_case", {}, "The End of It"),
    ],
)
def test_a_benchmarks_prompt_may_ask_for_less_than_our_wording(check, args, text):
    assert trained(benchmark_row(check, args, [text])) == [True]
    assert trained(own_row(check, args, [text])) == [False]


def test_a_global_rubric_is_the_users_own_on_a_benchmarks_rows():
    row = benchmark_row("keywords:existence", {"keywords": ["gas"]}, ["Vegas"])
    shared = [{"check": "keywords:existence", "args": {"keywords": ["gas"]}}]
    assert cort_jax.score([row], reward={"global_rubric": shared})[0]["verdicts"] == [[True, False]]


@pytest.mark.parametrize(
    ("text", "words", "sentences"),
    [  # by Multi-IF's rules
        (CHINESE, 35, 3),
        (JAPANESE, 21, 3),
        ("我用Python写了3个程序\n真好😀", 12, 2),
        (HINDI, None, 3),
        ("The sign said 出口 in red. We left.", 8, 2),
    ],
)
def test_the_published_counts_extend_to_multi_ifs_languages(text, words, sentences):
    for name, count in (("words", words), ("sentences", sentences)):
        for bound, met in ((count, True), (count + 1, False)) if count else ():
            row = benchmark_row(
                f"length_constraints:number_{name}", at_least(**{f"num_{name}": bound}), [text]
            )
            assert scored(row) == [met]


@pytest.mark.slow
@pytest.mark.parametrize("unit", [" ", "\n", "*", "a.", "1,", "<i>", "好。", "[", '"', "\ud800\0"], ids=ascii)
def test_degenerate_text_is_checked_in_linear_time(unit):
    text = "x " + unit * (10_000 // len(unit)) + "x"
    for check, args in {case[0]: case[1] for case in CASES}.items():
        began = time.process_time()
        constraints.passes(check, args, text, reading="wording")
        assert time.process_time() - began < 1.5, check
