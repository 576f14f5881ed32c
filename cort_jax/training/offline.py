"""The `dpo` and `sft` objectives: their rows as tokens, their reference scores and their evaluation."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cort_jax.algorithms.model import Model
from cort_jax.algorithms.offline_step import offline_step
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.algorithms.policy import Policy
from cort_jax.algorithms.step_record import StepRecord
from cort_jax.config import Config
from cort_jax.data.imitation import replies_to_learn
from cort_jax.data.pairs import ranked_pairs, shared_start
from cort_jax.data.row_problems import checking_row, warn_about_rows
from cort_jax.data.rows import Row
from cort_jax.data.targets import Targets
from cort_jax.data.turns import is_wanted
from cort_jax.data.wording import as_messages
from cort_jax.data.writers import write_jsonl
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.rollouts.rollout import Example
from cort_jax.runs.load import WeightSource
from cort_jax.runs.logs import read_log
from cort_jax.runs.progress import Progress
from cort_jax.runs.records import Evaluation
from cort_jax.training.data_order import DataOrder
from cort_jax.training.metrics import source_shares

_CHUNK_ROWS = 256
_EARLIER_REPLIES = "only a conversation's last reply is trained on. To train on all, set data.turns=all."
_TRANSCRIPTS = (
    "there is no `prompt`, so the shared start of `chosen` and `rejected` is the prompt. It becomes one "
    "user turn, unless prompt.chat_template is none."
)


class LossEvaluator(NamedTuple):
    """The objective itself, on held-out rows."""

    method: "Offline"
    examples: Sequence[Example]

    def __call__(self, decoder: Decoder, _report: object, _load_start: object = None) -> Evaluation:
        return Evaluation.of(list(self.method.records(self.examples, decoder)))


class Offline:
    """Takes the steps of a DPO or supervised run. A pair is a group of two, the chosen response first."""

    batches = None  # nothing is sampled

    def __init__(
        self, config: Config, open_policy: Callable[[], Policy], rows: Sequence[Row], progress: Progress
    ) -> None:
        self._config, self._pairs, self._progress = config, config.objective == "dpo", progress
        rows = self._targets(rows, "training") if rows else []
        self.policy = open_policy()
        self.examples = self._tokenize(rows, self.policy, "training rows")
        weights, kept = config.data.weights if rows else {}, [each.row for each in self.examples]
        self.order = DataOrder(kept, weights, config.rollout.prompts, config.run.seed, config.data.shuffle)
        self._held_out: list[Example] = []
        self._reference: dict[str, list[float]] = {}

    def evaluator(self, config: Config, policy: Policy, rows: Sequence[Row], what: str) -> LossEvaluator:
        """Call it before `prepare_frozen_models`."""
        examples = self._tokenize(self._targets(rows[: config.eval.limit], "held-out"), policy, what)
        self._held_out += examples
        return LossEvaluator(self, examples)

    def prepare_frozen_models(self, source: WeightSource, path: Path | None) -> None:
        """Scores each pair that the run will meet under the starting model, unless `path` already has it."""
        if not self._pairs:
            return
        self._reference = {record["tokens"]: record["logp"] for record in (read_log(path) if path else ())}
        used: dict[int, None] = {}
        for step in range(source.config.run.steps):
            if len(used) == len(self.examples):
                break
            used |= dict.fromkeys(self.order.rows(step))
        needed = {_key(each): each for each in (*(self.examples[index] for index in used), *self._held_out)}
        if missing := [example for key, example in needed.items() if key not in self._reference]:
            scored = self._sums(source.weights(0), missing, "scoring under the reference")
            self._reference |= dict(zip(map(_key, missing), scored, strict=True))
        if missing and path:
            write_jsonl(path, ({"tokens": key, "logp": logp} for key, logp in self._reference.items()))

    def step(self, model: Model, optimizer: Optimizer) -> StepRecord:
        batch = [self.examples[index] for index in self.order.rows(model.step)]
        reference = [self._reference[_key(example)] for example in batch if self._pairs]
        record = offline_step(model, batch, reference, optimizer)
        record.metrics |= {**record.updates[0].sums, **source_shares([example.row for example in batch])}
        record.metrics["tokens"] = sum(len(target) for example in batch for target in example.targets)
        return record

    def close(self) -> None:
        """Nothing runs in the background."""

    def records(self, examples: Sequence[Example], decoder: Decoder) -> Iterator[dict[str, Any]]:
        for example, logp in zip(examples, self._sums(decoder, examples, "evaluating"), strict=True):
            if self._pairs:
                chosen, rejected = np.subtract(logp, self._reference[_key(example)]) * self._config.loss.beta
                margin = float(chosen - rejected)
                metrics = {"reward": margin, "loss": float(np.logaddexp(0, -margin)), "margin": margin}
                metrics["pair_accuracy"] = float(margin > 0)
            else:
                loss = -logp[0] / len(example.targets[0])
                metrics = {"reward": -loss, "loss": loss}
            place, prompt = example.row.place, example.prompt.text
            yield {"place": place, "rendered_prompt": prompt, "logp": logp, "metrics": metrics}

    def _sums(self, decoder: Decoder, examples: Sequence[Example], what: str) -> Iterator[list[float]]:
        """Each example's responses' log-probabilities."""
        for first in range(0, len(examples), _CHUNK_ROWS):
            self._progress.doing(f"{what}, {first:,} of {len(examples):,} rows")
            chunk = examples[first : first + _CHUNK_ROWS]
            logps = self.policy.logprobs(decoder, [example.token_group for example in chunk], 1.0)
            for example, own in zip(chunk, logps, strict=True):
                masks = (target.loss_mask for target in example.targets)
                yield [logp[mask].sum(dtype=float).item() for logp, mask in zip(own, masks, strict=True)]

    def _targets(self, rows: Sequence[Row], which: str) -> list[Row]:
        if not self._pairs:
            all_turns = self._config.data.turns == "all"
            kept, skipped = replies_to_learn(rows, all_turns=all_turns)
            for what, count in skipped.items():
                self._progress.say(f"Left out of the {which} data: {count:,} {what}.")
            if not all_turns:
                warn_about_rows((row.place, _EARLIER_REPLIES) for row in kept if _has_earlier_reply(row))
            return kept
        kept, skipped = ranked_pairs(rows)
        places = {row.place for row in kept}
        warn_about_rows(
            (row.place, _TRANSCRIPTS) for row in rows if row.place in places and shared_start(row)
        )
        for reason, count in skipped.items():
            self._progress.say(f"Skipped {count:,} {which} pairs {reason}.")
        return kept

    def _tokenize(self, rows: Sequence[Row], policy: Policy, what: str) -> list[Example]:
        rendered, positions = policy.render(rows, what), policy.files.spec.max_positions
        encoder = Targets(policy.renderer, policy.files.stop_ids, positions)
        examples, too_long = [], 0
        for row, prompt, _ in rendered:
            with checking_row():
                targets = encoder.encode(row, prompt)
                if targets and len(prompt.sampled) + max(map(len, targets)) <= positions:
                    policy.check_fit(row, prompt, 0, contrast=False)
                    examples.append(Example(row, prompt, targets))
                elif policy.renderer.config.too_long == "skip" and too_long + 1 < len(rendered):
                    too_long += 1
                else:
                    raise UserError(
                        f"{row.place}: the prompt and a response are over the model's {positions:,} "
                        "positions. Shorten the row, or skip such rows with prompt.too_long=skip."
                    )
        warn_about_rows(encoder.remarks)
        if too_long:
            self._progress.say(f"Skipped {too_long:,} {what} over {positions:,} positions.")
        return examples


def _has_earlier_reply(row: Row) -> bool:
    """Whether the response came as the end of a conversation in which the assistant had already spoken.

    Turns that are marked as not to be learned do not count.
    """
    given_whole = "messages" in row.targets or isinstance(row.targets.get("completion"), list)
    earlier = [turn for turn in as_messages(row.prompt or "")[:-1] if turn["role"] == "assistant"]
    with checking_row(row.place):
        return given_whole and any(map(is_wanted, earlier))
    return False


def _key(example: Example) -> str:
    """Of all that decides the sums of its log-probabilities."""
    left_out = [target.by_others for target in example.targets if target.by_others]
    text = repr((example.prompt.sampled, example.targets, *left_out))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
