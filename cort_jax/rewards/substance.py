"""The `substance` reward: whether a response is fluent and says something of its own about its question.

It needs no judge and no labels, only a language model's probabilities. docs/rewards.md defines it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from cort_jax.data.prompts import PromptRenderer
from cort_jax.data.rows import Criterion, Prompt, Row
from cort_jax.data.wording import PromptConfig, as_plain_text, prompt_forms
from cort_jax.engine.stream import TokenGroup
from cort_jax.rewards.base import Group, Reward, Scores
from cort_jax.rewards.scoring_model import ScoringModel
from cort_jax.verifiers.constraints.as_worded.text import folded_words, without_words
from cort_jax.verifiers.constraints.lexicon import STOP_WORDS
from cort_jax.verifiers.loops import loops
from cort_jax.verifiers.thinking import ends_in_opening, visible_text

_READ_TOKENS = 64  # of each response
_READ_CHARACTERS = 2000
_NO_QUESTION = "Say something."
_FULL_GAIN = 4.0  # nats
# Mean log-probabilities of a token. Shuffled sentences lie under the first, and sound ones over the second.
_GARBLED = -6.0
_FLUENT = -4.5
_CUT_OFF_SHARE = 0.25

Reading = tuple[str, str]  # a rendered question, and a text that follows it


class LanguageModel(ScoringModel):
    def logprobs(self, renderer: PromptRenderer, readings: Iterable[Reading]) -> dict[Reading, np.ndarray]:
        """`[T]` for the first tokens of each text, which is not blank. A question is computed once."""
        texts: dict[str, list[str]] = defaultdict(list)
        for question, text in dict.fromkeys(readings):
            texts[question].append(text)
        if not texts:
            return {}
        prompts = renderer.encode([(question, None, None) for question in texts])
        room = self.files.spec.max_positions - _READ_TOKENS
        groups = [
            TokenGroup(prompt.sampled[-room:], [ids[:_READ_TOKENS] for ids in renderer.encode_replies(own)])
            for prompt, own in zip(prompts, texts.values(), strict=True)
        ]
        found = self._passes.score(self._decoder, groups, 1.0)
        return {
            (question, text): np.asarray(found[index, member], float)
            for index, (question, own) in enumerate(texts.items())
            for member, text in enumerate(own)
        }


class SubstanceReward(Reward):
    """`topic · fluency`, from 0 to 1. A blank or looping response earns 0, and a cut-off one a quarter."""

    def __init__(self, model: LanguageModel, prompt: PromptConfig, shared: Sequence[Criterion] = ()) -> None:
        """`shared` are the criteria of the global rubric."""
        self._model = model
        self._prompt = prompt
        self._shared = shared
        # A template file and its variables belong to the policy, which may be another model.
        form = "none" if prompt.chat_template == "none" else "model"
        own = prompt.model_copy(update={"chat_template": form, "chat_template_args": {}})
        self._renderer = PromptRenderer(model.files.tokenizer, own)
        self._no_question = self._rendered(_NO_QUESTION, "reward.substance_model")

    def check_row(self, row: Row) -> None:
        if row.prompt is not None:  # else an environment gives it
            self._question(row)

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        rows = [_row_as_seen(group) for group in groups]
        questions = list(map(self._question, rows))
        distinct = list(dict.fromkeys(questions))
        # Another row's question discounts what suits any row of this data, such as a stock apology.
        contrasts = {
            question: [self._no_question, *([following] if following != question else [])]
            for question, following in zip(distinct, distinct[1:] + distinct[:1], strict=True)
        }
        # By group and response: its question, its text, and that text without the words that it was given.
        cases: dict[tuple[int, int], tuple[str, str, str]] = {}
        for index, (group, row) in enumerate(zip(groups, rows, strict=True)):
            given = self._given_words(row)
            for member, response in enumerate(group.responses):
                text = visible_text(response.text).strip()
                own = without_words(text[:_READ_CHARACTERS], given)
                if set(folded_words(own)) - STOP_WORDS and not loops(text):
                    cases[index, member] = questions[index], text[:_READ_CHARACTERS], own

        whole = self._model.logprobs(
            self._renderer, [(question, text) for question, text, _ in cases.values()]
        )
        fluency = {key: np.interp(logp.mean(), (_GARBLED, _FLUENT), (0, 1)) for key, logp in whole.items()}
        cases = {key: case for key, case in cases.items() if fluency[case[:2]]}
        readings = [
            (each, own) for question, _, own in cases.values() for each in (question, *contrasts[question])
        ]
        logps = self._model.logprobs(self._renderer, readings)

        rewards = [np.zeros(len(group.responses)) for group in groups]
        for (index, member), (question, text, own) in cases.items():
            gain = logps[question, own].sum() - max(logps[each, own].sum() for each in contrasts[question])
            share = _CUT_OFF_SHARE if groups[index].responses[member].truncated else 1
            rewards[index][member] = share * np.clip(gain / _FULL_GAIN, 0, 1) * fluency[question, text]
        return [Scores(each) for each in rewards]

    def _question(self, row: Row) -> str:
        sampled, _, criteria_free = prompt_forms(row, self._prompt)
        return self._rendered(criteria_free or sampled, row.place)

    def _rendered(self, prompt: Prompt, place: str) -> str:
        text = self._renderer.text(prompt, place)
        return text + "\n</think>\n\n" if ends_in_opening(text) else text

    def _given_words(self, row: Row) -> set[str]:
        """Those that a response could copy from its prompt, or learn from its criteria."""
        texts = [as_plain_text(prompt_forms(row, self._prompt)[0])]
        for criterion in (*row.rubric, *self._shared):
            texts += map(str, criterion.args.values())
            texts += [criterion.text] if criterion.check else []
        return set(folded_words(" ".join(texts))) - STOP_WORDS


def _row_as_seen(group: Group) -> Row:
    """With what an environment added to the prompt."""
    exchange = group.responses[0].exchange if group.responses else None
    return exchange.row if exchange else group.row
