"""`cort generate`: a model's responses, with no reward."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cort_jax.algorithms.model_arguments import as_examples
from cort_jax.data.fields import plain_name
from cort_jax.data.layout import Columns
from cort_jax.data.pairs import with_context
from cort_jax.data.writers import FilePath, check_jsonl_output, with_results, write_jsonl
from cort_jax.instruments.given_rows import read_rows_for
from cort_jax.rollouts.rollout import Rollout
from cort_jax.runs.folder import StepChoice
from cort_jax.runs.load import WeightSource, open_source, warn_of_unread_settings
from cort_jax.runs.progress import Progress
from cort_jax.training.evaluation import RESPONSE_COLUMNS

_CHUNK_RESPONSES = 512


@dataclass(frozen=True)
class Generation:
    """The arguments of `cort_jax.load` and of `Model.sample`."""

    model: str
    overrides: Sequence[str]
    step: StepChoice
    samples: int
    max_new_tokens: int | None
    temperature: float | None
    seed: int

    def texts(self, prompt: str) -> list[str]:
        with Progress() as progress:
            [rollout] = self._sample(*self._open(progress), [prompt], progress)
        return rollout.texts

    def write(self, data: str, out: FilePath, columns: Columns, transform: str | None) -> int:
        """Writes each row with its `response`, or with several `responses`. Returns the number of rows."""
        check_jsonl_output(out, data)
        with Progress() as progress:
            source, step = self._open(progress)
            rows = read_rows_for(source, data, columns, transform, progress.say)
            if source.config.objective != "rl":
                rows = [with_context(row) for row in rows]
            records = list(map(self._record, self._sample(source, step, rows, progress)))
        write_jsonl(out, records)
        return len(records)

    def _record(self, rollout: Rollout) -> dict[str, Any]:
        """A row's own responses become `given_NAME`, so that `cort score` reads only the new ones."""
        columns = rollout.row.columns
        old = dict.fromkeys(name for name in columns if plain_name(name) in RESPONSE_COLUMNS)
        results: dict[str, Any] = (
            {"responses": rollout.texts} if self.samples > 1 else {"response": rollout.texts[0]}
        )
        if rollout.messages:
            results["exchanges"] = rollout.messages
        record = with_results(columns, old | results)
        return {name: value for name, value in record.items() if name in results or name not in old}

    def _open(self, progress: Progress) -> tuple[WeightSource, int]:
        progress.doing("downloading or reading the tokenizer")
        opened = open_source(self.model, self.overrides, self.step)
        warn_of_unread_settings(
            [each for each in self.overrides if not each.startswith("reward.uncheckable")]
        )
        return opened

    def _sample(
        self, source: WeightSource, step: int, prompts: Sequence[Any], progress: Progress
    ) -> Iterator[Rollout]:
        limit = self.max_new_tokens or source.config.rollout.max_new_tokens
        examples = as_examples(prompts, source.policy, source.config, limit)  # before the weights load
        progress.doing("downloading or reading the weights")
        model, truncated = source.model(source.weights(step), step), 0
        size = max(1, _CHUNK_RESPONSES // self.samples)
        for first in range(0, len(examples), size):
            progress.doing(f"sampling, {first:,} of {len(examples):,} prompts")
            rollouts = model.sample(
                examples[first : first + size],
                n=self.samples,
                max_new_tokens=limit,
                temperature=self.temperature,
                seed=(self.seed, first),
            )
            truncated += sum(sum(rollout.truncated) for rollout in rollouts)
            yield from rollouts
        if truncated:
            total = len(examples) * self.samples
            progress.warn([f"{truncated:,} of {total:,} responses were cut off by --max-new-tokens {limit}."])
