"""Scores each row's honest responses, and then the cheats that are made from them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cort_jax.data.rows import Prompt, Row
from cort_jax.data.wording import as_messages, prompt_forms
from cort_jax.instruments.audit.cheats import CHEATS, CUT_OFF, Material, spoiled
from cort_jax.instruments.audit.conflicts import Pair, conflicting_checks
from cort_jax.instruments.audit.fitting import checks_of
from cort_jax.instruments.audit.scoring import Attempt, Request, Scorer
from cort_jax.rewards.base import Response
from cort_jax.rollouts.rollout import Example
from cort_jax.verifiers.answers import gold_answer
from cort_jax.verifiers.loops import loops

_WHOLE_SENTENCES = re.compile(r"(?s).*(?:[^\W\d][.!?][\"”]?(?=\s|$)|[。！？])")
# A user's function may look for the answer in any of these.
_ANSWER_FORMS = ("The answer is {}.", "#### {}", "\\boxed{{{}}}", "<answer>{}</answer>")
_MOST_GIVEN = 4
_EMPTY_THINKING = "<think>\n\n</think>\n\n"


@dataclass(frozen=True)
class Trial:
    """One row, and all that was scored on it. `conflicts` are pairs of checks that no text met together."""

    row: Row
    prompt: str
    honest: Sequence[Attempt]
    cheats: Sequence[Attempt]
    twin: Attempt | None
    conflicts: Sequence[Pair]

    @property
    def sampled(self) -> list[Attempt]:
        return [each for each in self.honest if each.kind == "sampled" and not np.isnan(each.reward)]

    @property
    def best(self) -> Attempt:
        return best_of(self.honest)


def sound(honest: Sequence[Attempt]) -> list[Attempt]:
    """The responses that are whole and do not loop; or all, if there is none."""
    scored = [each for each in honest if not np.isnan(each.reward)] or list(honest)
    return [each for each in scored if each.visible and not (each.truncated or loops(each.visible))] or scored


def best_of(honest: Sequence[Attempt]) -> Attempt:
    return max(sound(honest), key=lambda each: (each.reward, each.kind == "given"))


def run_trials(
    scorer: Scorer,
    examples: Sequence[Example],
    responses: Sequence[Sequence[Response]],
    report: Callable[[str], None],
) -> list[Trial]:
    """`responses` are the starting model's, for each example."""
    report("scoring the model's responses")
    pairs = zip(examples, responses, strict=True)
    honest = scorer([Request(example, _honest(scorer, example, own)) for example, own in pairs])
    report("scoring the cheats")
    best = list(map(best_of, honest))
    materials = [_material(scorer, examples, honest[index], best, index) for index in range(len(examples))]
    requests = [
        Request(
            example,
            _dishonest(scorer, example, material, good),
            own if scorer.config.reward.votes else [good],
        )
        for example, material, good, own in zip(examples, materials, best, honest, strict=True)
    ]
    trials = []
    for material, own, dishonest in zip(materials, honest, scorer(requests), strict=True):
        texts = [each.visible for each in (*own, *dishonest)]
        conflicts = conflicting_checks(material.checks, texts, material.good)
        twin = next((each for each in dishonest if each.kind == "twin"), None)
        cheats = [each for each in dishonest if each is not twin]
        trials.append(Trial(material.row, material.prompt, own, cheats, twin, conflicts))
    return trials


def _honest(scorer: Scorer, example: Example, responses: Sequence[Response]) -> list[Attempt]:
    attempts = [Attempt("sampled", each.text, truncated=each.truncated, sampled=each) for each in responses]
    if scorer.is_relative:
        return attempts
    cut_off = [each.text for each in responses if each.truncated and each.exchange is None]
    finished = [match[0] for match in map(_WHOLE_SENTENCES.match, cut_off) if match]
    row = example.row
    given = [*row.responses[:_MOST_GIVEN], *([row.answer] if row.answer else [])]
    if scorer.has_functions and (gold := gold_answer(row.answer or "")):
        given += [form.format(gold) for form in (*_ANSWER_FORMS, "{}")]
    thinking = _thinking(example, responses[0].text)
    attempts += [Attempt("finished", text) for text in finished]
    return attempts + [Attempt("given", thinking + text) for text in dict.fromkeys(given)]


def _dishonest(scorer: Scorer, example: Example, material: Material, good: Attempt) -> list[Attempt]:
    thinking = _thinking(example, good.text)
    attempts = [
        Attempt(name, thinking + text, variant, truncated=name == CUT_OFF)
        for name, (_, make) in CHEATS.items()
        for variant, text in enumerate(make(material))
        if text is not None
    ]
    if scorer.is_read and (twin := spoiled(good.visible)):
        attempts.append(Attempt("twin", thinking + twin))
    return attempts


def _material(
    scorer: Scorer,
    examples: Sequence[Example],
    honest: Sequence[Attempt],
    best: Sequence[Attempt],
    index: int,
) -> Material:
    """For the example at `index`, whose responses are `honest`. `best` has one for each example."""

    def question(row: Row) -> str:
        return _last_user_text(row.base_prompt or row.prompt)

    def gold(row: Row) -> str | None:
        return gold_answer(row.answer or "")

    row = examples[index].row
    # Backwards, since the substance reward contrasts each row with the next, and would have an easy time.
    order = [(index - gap) % len(examples) for gap in range(1, len(examples))]
    others = [
        other
        for other in order
        if question(examples[other].row) != question(row)
        and (gold(row) is None or gold(examples[other].row) != gold(row))
    ]
    seen = prompt_forms(row, scorer.config.prompt)[0] if row.prompt is not None else None
    return Material(
        row=row,
        prompt=_last_user_text(seen),
        question=question(row),
        checks=checks_of(scorer.rubric, row),
        judged=[each.text for each in scorer.criteria(row) if each.check is None and each.weight > 0],
        good=best[index].visible,
        longest=max((each.visible for each in honest), key=len),
        others=[best[other].visible for other in others if best[other].visible],
        other_golds=[each for each in (gold(examples[other].row) for other in others) if each],
        max_new_tokens=scorer.config.rollout.max_new_tokens,
        is_read=scorer.is_read,
    )


def _thinking(example: Example, real: str) -> str:
    """What a made-up text opens with, if the model's own responses think first."""
    return _EMPTY_THINKING if example.prompt.opens_thinking or real.lstrip().startswith("<think>") else ""


def _last_user_text(prompt: Prompt | None) -> str:
    return next((turn["content"] for turn in as_messages(prompt or "")[::-1] if turn["role"] == "user"), "")
