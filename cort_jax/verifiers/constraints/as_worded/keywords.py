"""A given word or phrase: how often it appears, and where. It never counts inside a longer word."""

from cort_jax.verifiers.constraints.as_worded.text import (
    count_mentions,
    folded,
    folded_words,
    has_word,
    last_word_is,
    opens_with,
    paragraphs,
    sentences,
    whole,
)
from cort_jax.verifiers.constraints.prose import meets, nth
from cort_jax.verifiers.constraints.registry import as_prompted, as_worded
from cort_jax.verifiers.constraints.splitting import split_tokens


@as_worded("keywords:existence")
def has_keywords(text: str, keywords: list[str]) -> bool:
    return all(count_mentions(text, keyword) for keyword in keywords)


@as_worded("keywords:forbidden_words")
def avoids_words(text: str, forbidden_words: list[str]) -> bool:
    return not any(count_mentions(text, word) for word in forbidden_words)


@as_worded("keywords:exclude_word_harder")
def _avoids_word(text: str, keyword: str) -> bool:
    return not count_mentions(text, keyword)


@as_worded("keywords:frequency", "keywords:word_count_different_numbers")
def _keyword_count(text: str, keyword: str, frequency: int, relation: str) -> bool:
    return meets(count_mentions(text, keyword), relation, frequency)


@as_prompted("keywords:word_count_different_numbers")
def _exact_keyword_count(text: str, keyword: str, frequency: int, relation: str) -> bool:
    """IFEvalG's prompts state the number and no relation."""
    return count_mentions(text, keyword) == frequency


@as_worded("keywords:word_once")
def _has_keyword_once(text: str, keyword: str) -> bool:
    return count_mentions(text, keyword) == 1


@as_prompted("keywords:word_once")
def _has_keyword(text: str, keyword: str) -> bool:
    """IFEvalG's prompts only ask to include it."""
    return count_mentions(text, keyword) > 0


@as_worded("count:count_increment_word", "count:keywords_multiple")
def _has_counted_keywords(text: str, **keywords: str) -> bool:
    times = {"keyword1": 1, "keyword2": 2, "keyword3": 3, "keyword4": 5, "keyword5": 7}
    return all(count_mentions(text, keyword) == times[name] for name, keyword in keywords.items())


@as_worded("sentence:keyword")
def _sentence_has_word(text: str, word: str, N: int) -> bool:
    return count_mentions(nth(sentences(text), N), word) > 0


@as_prompted("keywords:keyword_specific_position")
@as_worded("words:keywords_specific_position")
def _has_word_at(text: str, keyword: str, n: int, m: int) -> bool:
    wanted = folded_words(keyword)
    return bool(wanted) and folded_words(nth(sentences(text), n))[m - 1 : m - 1 + len(wanted)] == wanted


@as_worded("keywords:keyword_specific_position")
def _has_token_at(text: str, keyword: str, n: int, m: int) -> bool:
    return folded(nth(split_tokens(nth(sentences(text), n)), m)) == folded(keyword)


@as_worded("words:words_position")
def _has_word_second_from_each_end(text: str, keyword: str) -> bool:
    found = folded_words(text)
    return len(found) > 1 and found[1] == found[-2] == folded(keyword)


@as_prompted("first_word:first_word_answer")
def _opens_with_word(text: str, first_word: str) -> bool:
    """IFEvalG's prompts allow punctuation next to the word."""
    return opens_with(text, first_word)


@as_prompted("first_word:first_word_sent")
def _sentences_open_with(text: str, first_word: str) -> bool:
    return has_word(text) and all(opens_with(sentence, first_word) for sentence in sentences(text))


@as_worded("first_word:first_word_sent")
def _sentences_open_with_bare_word(text: str, first_word: str) -> bool:
    return {folded(sentence).split()[0] for sentence in sentences(text)} == {folded(first_word)}


@as_worded("last_word:last_word_answer")
def _closes_with(text: str, last_word: str) -> bool:
    return last_word_is(text, last_word)


@as_worded("last_word:last_word_sent")
def _sentences_close_with(text: str, last_word: str) -> bool:
    return has_word(text) and all(last_word_is(sentence, last_word) for sentence in sentences(text))


@as_worded("keywords:start_end")
def _closes_as_it_opens(text: str) -> bool:
    found = folded_words(text)
    return len(found) > 1 and found[0] == found[-1] and folded(text).endswith(found[0])


@as_worded("length_constraints:nth_paragraph_first_word")
def paragraph_opens_with(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    parts = paragraphs(text)
    return len(parts) == num_paragraphs and opens_with(nth(parts, nth_paragraph), first_word)


@as_worded("combination:repeat_prompt")
def _starts_with(text: str, prompt_to_repeat: str) -> bool:
    """Our wording asks for an answer too where the text to repeat is a whole sentence."""
    if prompt_to_repeat.endswith((".", "?", "!")):
        return repeats_then_answers(text, prompt_to_repeat)
    return opens_with(text, prompt_to_repeat)


@as_prompted("combination:repeat_prompt")
def repeats_then_answers(text: str, prompt_to_repeat: str) -> bool:
    answer = folded(text).partition(folded(prompt_to_repeat))[2]
    return opens_with(text, prompt_to_repeat) and has_word(answer)


@as_worded("startend:end_checker")
def ends_with(text: str, end_phrase: str) -> bool:
    """The quotation mark that closes a whole response may follow."""
    phrase = folded(end_phrase)
    endings = (folded(text), folded(text).rstrip('"”'))
    return any(whole(phrase).match(each, pos=max(0, len(each) - len(phrase))) for each in endings)


@as_worded("repeat:repeat_change")
def _is_copy_but_for_first_word(text: str, prompt_to_repeat: str) -> bool:
    first, *rest = text.split()
    given_first, *given_rest = prompt_to_repeat.split()
    return rest == given_rest and has_word(first) and folded_words(first) != folded_words(given_first)


@as_prompted("new:copy_span_idx")
def _is_inclusive_span(text: str, prompt_to_repeat: str, n_start: int, n_end: int) -> bool:
    return folded(text) == folded(prompt_to_repeat[n_start : n_end + 1])


@as_prompted("repeat:repeat_span")
def _is_span_of_words(text: str, prompt_to_repeat: str, n_start: int, n_end: int, prompt: str) -> bool:
    """IFBench's prompts count words, and those that its code generates count characters."""
    if "character indices" in prompt:
        return _is_inclusive_span(text, prompt_to_repeat, n_start, n_end)
    return folded(text).split() == folded(prompt_to_repeat).split()[n_start : n_end + 1]
