"""Reads a server's chat completion as text or as a verdict."""

import math
import re

from pydantic import BaseModel, Field, ValidationError

from cort_jax.judges.calls import Failure, Reply
from cort_jax.verifiers.thinking import visible_text

# "No doubt it does" is no verdict: the word must stand alone at the start, or end the reply as its answer.
_ANSWER_IS = r"(?:(?:the |my |final )*(?:answer|verdict)(?: is)?[\W_]{1,20})?"
_LEADING = re.compile(rf"[\W_]*{_ANSWER_IS}(yes|no)[*_\"'` ]*(?:[.,:;!\n(—–]|- |$)", re.I)
_CLOSING = re.compile(rf"[\n.!][\W_]{{0,20}}(?:so,? |thus,? |therefore,? )?{_ANSWER_IS}(yes|no)[\W_]*$", re.I)


class _Alternative(BaseModel):
    token: str
    logprob: float


class _Token(_Alternative):
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Counts(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Counts | None = None


def read_completion(body: bytes, *, verdict: bool) -> Reply:
    try:
        completion = _Completion.model_validate_json(body)
    except ValidationError:
        return Reply(failure="unavailable", detail=f"not a chat completion: {body.decode(errors='replace')}")
    choice, counts = completion.choices[0], completion.usage or _Counts()
    text, cut_off = visible_text(choice.message.content or ""), choice.finish_reason == "length"
    failure: Failure | None = None
    yes = None
    if choice.message.refusal or choice.finish_reason == "content_filter":
        failure = "refused"
    elif verdict and (word := _verdict_word(text, cut_off)):
        yes = _probability(word, choice.logprobs, leading=bool(_LEADING.match(text)))
    elif cut_off or verdict or not text.strip():
        failure = "cut_off" if cut_off else "unreadable" if text.strip() else "empty"
    detail = choice.message.refusal or (text if failure == "unreadable" else "")
    return Reply(text, yes, failure, detail, counts.prompt_tokens or 0, counts.completion_tokens or 0)


def _verdict_word(text: str, cut_off: bool) -> str | None:
    """The yes or no that opens or closes the reply; None if there is none, or if the two differ."""
    # A reply that was cut off may end in half a word.
    found = [_LEADING.match(text + "x" * cut_off), None if cut_off else _CLOSING.search(text[-200:])]
    words = {match[1].lower() for match in found if match}
    return words.pop() if len(words) == 1 else None


def _probability(word: str, logprobs: _Logprobs | None, *, leading: bool) -> float:
    """`p(yes) / (p(yes) + p(no))` at the verdict's own token; 1 or 0 if the server does not give it."""
    tokens = (logprobs and logprobs.content) or []
    thought = max((index + 1 for index, token in enumerate(tokens) if "</think>" in token.token), default=0)
    spoken = [token for token in tokens[thought:] if _letters(token.token) in ("yes", "no")]
    if spoken and _letters((token := spoken[0 if leading else -1]).token) == word:
        chances = {each.token: each.logprob for each in (*(token.top_logprobs or ()), token)}
        yes, no = (
            sum(math.exp(min(logp, 0)) for spelling, logp in chances.items() if _letters(spelling) == side)
            for side in ("yes", "no")
        )
        if token.top_logprobs and yes + no > 0:
            return yes / (yes + no)
    return float(word == "yes")


def _letters(token: str) -> str:
    return re.sub("[^a-zA-Z]", "", token).lower()
