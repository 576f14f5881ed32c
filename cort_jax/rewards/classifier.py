"""Scores responses with a sequence-classification reward model, in this process."""

from collections.abc import Sequence

import numpy as np

from cort_jax.data.prompts import PromptRenderer
from cort_jax.data.rows import Row
from cort_jax.data.wording import PromptConfig, as_messages, frame, prompt_forms
from cort_jax.engine.config import EngineConfig
from cort_jax.engine.stream import Tokens, share_prefix
from cort_jax.errors import UserError
from cort_jax.models.families import text_config
from cort_jax.rewards.base import Group, Reward, Scores
from cort_jax.rewards.scoring_model import ScoringModel
from cort_jax.terminal import warn
from cort_jax.verifiers.thinking import visible_text


class Classifier(ScoringModel):
    def __init__(self, name: str, engine: EngineConfig) -> None:
        super().__init__(name, engine, classifier=True)
        self.renderer = PromptRenderer(self.files.tokenizer, PromptConfig())
        self._padding, self._warned = text_config(self.files.folder).pad_token_id, False

    def __call__(self, texts: Sequence[Sequence[str]], *, templated: bool) -> list[np.ndarray]:
        """Each group's scores, NaN for a text that is too long. A group's common start is computed once."""
        encode = self.renderer.template.controls.encode
        encoded = [[self._scored_part(ids, templated) for ids in encode(own)] for own in texts]
        fitting = [{place: ids for place, ids in enumerate(own) if ids} for own in encoded]
        # Texts whose first tokens differ have no start in common.
        families: dict[tuple[int, int], list[int]] = {}
        for index, own in enumerate(fitting):
            for place, ids in own.items():
                families.setdefault((index, ids[0]), []).append(place)
        groups = [
            share_prefix([fitting[index][each] for each in own]) for (index, _), own in families.items()
        ]
        logits = self._passes.next_logits(self._decoder, groups, [0]) if groups else {}
        scores = [np.full(len(own), np.nan) for own in texts]
        for number, ((index, _), places) in enumerate(families.items()):
            scores[index][places] = [logits[number, member][0] for member in range(len(places))]
        return scores

    def _scored_part(self, ids: list[int], templated: bool) -> Tokens:
        """As in `transformers`: plain text gets a BOS token, and padding at the end is not scored."""
        ids = ids if templated else self.renderer.with_bos(ids)
        while len(ids) > 1 and ids[-1] == self._padding:
            ids.pop()
        if len(ids) <= (positions := self.files.spec.max_positions):
            return ids
        if not self._warned:
            self._warned = True
            warn(
                f"{self.files.name} reads at most {positions:,} tokens. A longer exchange ranks last in its "
                "group, and a group in which none fits has no reward."
            )
        return ()


class ClassifierReward(Reward):
    """The model reads the prompt and the response, less any thinking, in its own chat template.

    Without a template on either side, the two are joined as they are.
    """

    def __init__(self, classifier: Classifier, prompt: PromptConfig) -> None:
        self._classifier, self._prompt, self._template = classifier, prompt, classifier.renderer.template
        self._templated = prompt.chat_template != "none" and self._template.exists

    def check_row(self, row: Row) -> None:
        self._text(row, "A reply.")

    def __call__(self, groups: Sequence[Group]) -> list[Scores]:
        texts = [
            [
                self._text(each.exchange.row if each.exchange else g.row, visible_text(each.text))
                for each in g.responses
            ]
            for g in groups
        ]
        return [Scores(_too_long_last(each)) for each in self._classifier(texts, templated=self._templated)]

    def _text(self, row: Row, response: str) -> str:
        turns = frame(as_messages(prompt_forms(row, self._prompt)[0]), self._prompt)
        if not self._templated:
            return self._template.controls.as_text("\n\n".join(turn["content"] for turn in turns) + response)
        begun = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
        exchange = [*turns, {"role": "assistant", "content": begun + response}]
        try:
            prepared = self._template.prepare(exchange)
            self._template.check_turns(prepared, {})
            return self._template.render(prepared, {})
        except UserError as error:
            raise UserError(f"{row.place}: for reward.model, {error}") from error.__cause__


def _too_long_last(scores: np.ndarray) -> np.ndarray:
    """`[G]`. Otherwise a bad response could escape its penalty by running on. The scale has no lower end."""
    too_long = np.isnan(scores)
    return scores if too_long.all() else np.where(too_long, np.nanmin(scores) - 1, scores)
