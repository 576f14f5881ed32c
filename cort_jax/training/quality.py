"""The `quality/` figures of an evaluation. They need no judge and no labels; docs/quality.md defines them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from cort_jax.algorithms.policy import Policy
from cort_jax.data.rows import Row
from cort_jax.engine.stream import TokenGroup
from cort_jax.errors import UserError
from cort_jax.intervals import known_mean
from cort_jax.models.decoder import Decoder
from cort_jax.rewards.sameness import Dictated, sameness, without_echo
from cort_jax.rollouts.rollout import Rollout
from cort_jax.terminal import warn
from cort_jax.verifiers.loops import loops
from cort_jax.verifiers.thinking import ends_in_opening, visible_text

_SAMENESS_ROWS = 256
_RELEVANCE_ROWS = 32
_KL_ROWS = 16
_REPLAYED_TOKENS = 64  # of each response
_ECHO_CHARACTERS = 4000  # of each response; what lies beyond is never replayed
_RELEVANCE_NATS = 10.0  # a gain of this much gives a relevance of 0.76
_LEAST_REST = 1e-6  # float32 cannot tell a smaller remainder of a probability from 0


class Answer(NamedTuple):
    """What the figures need of a row's first response, so that an evaluation need not hold its rollouts.

    Attributes:
        prompt: The ids that the response followed, with any observation that an environment began with.
        criteria_free: The ids of the prompt without its criteria, if the row has that form.
        thinking_end: What closes an empty thinking block after the prompt, if the response thought.
        text: What follows the thinking, in the last turn.
        tokens: `[T]`: the response's first ids.
        drawn: `[T]`: true for those that the model drew, and false for a tool's.
    """

    row: Row
    prompt_text: str
    prompt: tuple[int, ...]
    criteria_free: tuple[int, ...] | None
    thinking_end: str
    text: str
    tokens: list[int]
    drawn: np.ndarray

    @classmethod
    def of(cls, rollout: Rollout) -> "Answer":
        tokens, text = rollout.tokens[0], rollout.texts[0]
        drawn = rollout.drawn[0] if rollout.drawn else np.ones(len(tokens), bool)
        first = int(drawn.argmax()) if drawn.any() else 0  # an agent may have made no call
        thinking_end = "<think>\n\n</think>\n\n" if "</think>" in text else ""
        if ends_in_opening(rollout.prompt_text):
            thinking_end = "\n</think>\n\n"
        without = rollout.prompt_without_criteria
        return cls(
            row=rollout.row,
            prompt_text=rollout.prompt_text,
            prompt=(*rollout.prompt_tokens, *tokens[:first]),
            criteria_free=tuple(without) if without else None,
            thinking_end=thinking_end,
            text=visible_text(text),
            tokens=tokens[first : first + _REPLAYED_TOKENS],
            drawn=drawn[first : first + _REPLAYED_TOKENS],
        )

    @property
    def question(self) -> tuple[int, ...]:
        return self.criteria_free or self.prompt

    def dictated(self, policy: Policy) -> Dictated:
        return Dictated.by(self.prompt_text, [*self.row.rubric, *policy.renderer.global_rubric])

    def own_words(self, policy: Policy) -> str:
        """The text less any echo. Where the question still states the criteria, less their words too."""
        text = without_echo(self.text[:_ECHO_CHARACTERS], self.row)
        return text if self.criteria_free else self.dictated(policy).removed_from(text)


def loop_share(rollout: Rollout) -> float:
    return float(np.mean([loops(text) for text in rollout.texts]))


def quality_by_row(
    policy: Policy, answers: Sequence[Answer], decoder: Decoder, load_start: Callable[[], Decoder]
) -> list[dict[str, float]]:
    """Each row's sameness, relevance and KL. They are NaN for the rows that a figure's bound leaves out."""
    figures = {name: np.full(len(answers), np.nan) for name in ("sameness", "relevance", "kl")}

    def measure(name: str, most: int, function: Callable[[list[Answer]], Sequence[float]]) -> None:
        # Evenly spaced, since a file's rows are often sorted by kind.
        indices = np.linspace(0, len(answers), min(most, len(answers)), endpoint=False).astype(int)
        figures[name][indices] = function([answers[index] for index in indices])

    measure("sameness", _SAMENESS_ROWS, lambda chosen: sameness_of(policy, chosen))
    try:
        start = load_start()
    except UserError as error:  # a checkpoint that holds every weight outlives its starting model
        warn(
            f"quality/relevance and quality/kl are not measured, since they need the starting model. {error}"
        )
    else:
        measure("relevance", _RELEVANCE_ROWS, lambda chosen: relevance(policy, chosen, start))
        measure("kl", _KL_ROWS, lambda chosen: kl_from_start(policy, chosen, decoder, start))
    return [
        {f"quality/{name}": float(values[index]) for name, values in figures.items()}
        for index in range(len(answers))
    ]


def sameness_of(policy: Policy, answers: Sequence[Answer]) -> list[float]:
    texts = [each.text for each in answers]
    return sameness(texts, [each.question for each in answers], [each.dictated(policy) for each in answers])


def relevance(policy: Policy, answers: Sequence[Answer], start: Decoder) -> list[float]:
    """tanh of how much likelier the starting model finds each text after its question than after the next.

    The gain is summed over tokens and then saturates, so that a longer answer is not a more relevant one.
    """
    encode = policy.renderer.encode_replies
    endings = encode([each.thinking_end for each in answers])
    texts = encode([each.own_words(policy) for each in answers], begun=True)
    questions = list(dict.fromkeys(each.question for each in answers))
    if len(questions) < 2:
        return [float("nan")] * len(answers)
    following = dict(zip(questions, questions[1:] + questions[:1], strict=True))

    # Each question is computed once, with its own responses and those that it is the contrast for.
    responses: dict[tuple[int, ...], dict[int, list[int]]] = {question: {} for question in questions}
    for index, answer in enumerate(answers):
        sides = answer.question, following[answer.question]
        room = policy.files.spec.max_positions - max(map(len, sides)) - len(endings[index])
        text = texts[index][: max(0, min(_REPLAYED_TOKENS, room))]
        for question in sides:
            responses[question][index] = endings[index] + text if text else []
    groups = [TokenGroup(question, list(own.values())) for question, own in responses.items()]
    gains = np.zeros(len(answers))
    for (question, own), logps in zip(responses.items(), policy.logprobs(start, groups, 1.0), strict=True):
        for index, logp in zip(own, logps, strict=True):
            sign = 1 if question == answers[index].question else -1
            gains[index] += sign * logp[len(endings[index]) :].sum(dtype=float)
    return np.tanh(gains / _RELEVANCE_NATS).tolist()


def kl_from_start(policy: Policy, answers: Sequence[Answer], decoder: Decoder, start: Decoder) -> list[float]:
    """Each response's mean `token_kl`, in nats, over the tokens that the model drew."""
    if decoder is start:
        return [0.0] * len(answers)
    groups = [TokenGroup(each.prompt, [each.tokens]) for each in answers]
    now = policy.logprobs(decoder, groups, 1.0)
    before = policy.logprobs(start, groups, 1.0)
    return [
        known_mean(token_kl(logp, start_logp)[answer.drawn].tolist())
        for answer, [logp], [start_logp] in zip(answers, now, before, strict=True)
    ]


def token_kl(logp: np.ndarray, start_logp: np.ndarray) -> np.ndarray:
    """`[T]` and `[T]` -> `[T]`: the KL divergence over two outcomes, this token and any other.

    It is a lower bound on the KL over the vocabulary however the token was chosen, and is near it where the
    policy is sure. The usual log-ratio needs sampled tokens, and evaluation is greedy by default.
    """
    logp, start_logp = np.asarray([logp, start_logp], float)
    rest, start_rest = np.maximum(-np.expm1([logp, start_logp]), _LEAST_REST)
    return np.maximum(np.exp(logp) * (logp - start_logp) + rel_entr(rest, start_rest), 0)
