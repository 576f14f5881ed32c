"""All of a model but its weights: its tokenizer, its prompts and its compiled programs.

Rows can therefore be checked before any weights load.
"""

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import jax
import numpy as np

from cort_jax.algorithms.config import AlgorithmConfig, ParallelConfig
from cort_jax.data.criteria import parse_rubric
from cort_jax.data.prompts import PromptRenderer, RenderedPrompt, render_rows
from cort_jax.data.row_problems import checking_row
from cort_jax.data.rows import Criterion, Row
from cort_jax.data.token_ends import TokenEnds
from cort_jax.data.wording import PromptConfig
from cort_jax.engine.devices import Devices
from cort_jax.engine.divergences import Divergences
from cort_jax.engine.mesh import MeshDevices
from cort_jax.engine.passes import Passes
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.startup import cache_compiles, claim_gpu_memory
from cort_jax.engine.stream import TokenGroup, Tokens
from cort_jax.engine.trajectory import Sampling
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import ModelFiles
from cort_jax.models.lora import remarks_on_targets
from cort_jax.models.spec import Spec
from cort_jax.models.split import check_split
from cort_jax.rewards.config import RewardConfig
from cort_jax.rollouts.collector import Collector
from cort_jax.rollouts.given_code import open_toolbox
from cort_jax.rollouts.rollout import Example, Rollout
from cort_jax.terminal import say, warn
from cort_jax.tools.toolbox import Toolbox


def temperature_of(rollouts: Sequence[Rollout]) -> float:
    found = sorted({rollout.temperature for rollout in rollouts}) or [1.0]
    if len(found) > 1:
        raise UserError(
            f"The rollouts were sampled at different temperatures, {found}. Pass each kind apart."
        )
    return found[0]


def check_divisible(spec: Spec, count: int) -> None:
    if spec.width % count or spec.mlp_width % count:
        raise UserError(
            f"fsdp cannot cut widths of {spec.width:,} and {spec.mlp_width:,} over {count} devices. "
            "Use a number that divides both, such as a power of two."
        )


def _open_devices(parallel: ParallelConfig, spec: Spec) -> Devices:
    wanted, present = parallel.devices, jax.devices()
    if wanted and wanted > len(present):
        raise UserError(f"parallel.devices is {wanted}, but JAX finds {len(present)}. Lower it.")
    if parallel.processes > jax.process_count():
        raise UserError("Only `cort train` runs on several hosts. Leave parallel.processes out.")
    check_split(spec, parallel.tensor, wanted or len(present))
    if parallel.kind == "fsdp":
        check_divisible(spec, wanted or len(present))
    elif jax.process_count() == 1:
        return Devices(present[:wanted], tensor=parallel.tensor)
    return MeshDevices(present[:wanted], sharded=parallel.kind == "fsdp", tensor=parallel.tensor)


def _global_rubric(reward: RewardConfig) -> tuple[Criterion, ...]:
    """The criteria that every row is rewarded for, and that the prompt with all criteria therefore states."""
    if not (reward.global_rubric and reward.alpha and "rubric" in reward.kinds):
        return ()
    return parse_rubric(reward.global_rubric, in_prompt=False, own=reward.own_checkers())


class Policy:
    def __init__(
        self,
        files: ModelFiles,
        config: AlgorithmConfig,
        now: datetime | None = None,
        toolbox: Toolbox | None = None,
    ) -> None:
        """`toolbox` takes the place of the tools that the config names."""
        claim_gpu_memory()
        cache_compiles()
        self._now = now
        self.renderer = PromptRenderer(files.tokenizer, config.prompt, now, _global_rubric(config.reward))
        spec = config.applied_to(files.spec)
        for remark in remarks_on_targets(spec):
            warn(remark)
        stop_ids = self.renderer.template.stop_ids(files.stop_ids)
        self.files = files = replace(files, spec=spec, stop_ids=stop_ids)
        self._rollout, self._engine = config.rollout, config.engine
        self.toolbox = toolbox or open_toolbox(config.rollout)
        self.devices = _open_devices(config.parallel, files.spec)
        self.sampler = Sampler(files.vocabulary, files.stop_ids, config.engine, self.devices)
        self.passes = Passes(files.spec, files.vocabulary, config.engine, self.devices)
        self.collector = Collector(self.renderer, files, self.sampler, config.rollout, self.toolbox)

    def with_prompt(self, config: PromptConfig) -> "Policy":
        """The same model and programs, with prompts rendered another way."""
        other = copy.copy(self)
        other.renderer = PromptRenderer(self.files.tokenizer, config, self._now, self.renderer.global_rubric)
        if (stop_ids := other.renderer.template.stop_ids(self.files.stop_ids)) != self.files.stop_ids:
            other.files = replace(self.files, stop_ids=stop_ids)
            other.sampler = Sampler(self.files.vocabulary, stop_ids, self._engine, self.devices)
        other.collector = Collector(other.renderer, other.files, other.sampler, self._rollout, self.toolbox)
        return other

    def render(self, rows: Sequence[Row], what: str, criteria_free: str = "unused") -> list[Example]:
        """The rows that fit `prompt.max_tokens`. If some are skipped, a message calls them `what`, if given.

        `criteria_free` says whether the prompt without its criteria is `unused`, `optional` or `required`.
        """
        contrast, missing_ok = criteria_free != "unused", criteria_free == "optional"
        rows = self.collector.offered_in(rows)
        rendered, skipped = render_rows(rows, self.renderer, contrast=contrast, missing_ok=missing_ok)
        if skipped and what and jax.process_index() == 0:
            say(f"Skipped {skipped:,} {what} over prompt.max_tokens={self.renderer.config.max_tokens}.")
        return [Example(*pair) for pair in rendered]

    def examples(
        self, rows: Sequence[Row], new_tokens: int, criteria_free: str = "unused", what: str = "rows"
    ) -> list[Example]:
        """`render`, which also refuses a row that leaves the model no room for `new_tokens`."""
        for row, prompt, _ in (examples := self.render(rows, what, criteria_free)):
            with checking_row():
                self.check_fit(row, prompt, new_tokens, contrast=criteria_free != "unused")
        return examples

    def check_fit(self, row: Row, prompt: RenderedPrompt, new_tokens: int, *, contrast: bool) -> None:
        for form in (prompt.sampled, prompt.with_criteria, prompt.without_criteria)[: 3 if contrast else 1]:
            if form is not None:
                self.check_length(row.place, len(form), new_tokens)

    def check_length(self, place: str, prompt_tokens: int, new_tokens: int) -> None:
        positions = self.files.spec.max_positions
        if not prompt_tokens:
            raise UserError(f"{place}: the prompt has no tokens. Give it some text.")
        if prompt_tokens + new_tokens > positions:
            raise UserError(
                f"{place}: {prompt_tokens:,} prompt tokens and {new_tokens:,} response tokens are over the "
                f"model's {positions:,} positions. Shorten the row, or lower max_new_tokens."
            )

    def sampling(self, temperature: float, max_new_tokens: int) -> Sampling:
        rollout = self._rollout
        stops_at = self.collector.detokenizer.holds_stop_string if rollout.stop else None
        return Sampling(
            max_new_tokens, rollout.min_new_tokens, temperature, rollout.top_k, rollout.top_p, stops_at
        )

    def greedy(self, decoder: Decoder, prompts: Sequence[Tokens], limit: int) -> list[tuple[str, bool]]:
        """For each prompt, the likeliest response's text, and whether it ended within `limit` tokens."""
        sampling = replace(self.sampling(0, limit), min_new_tokens=min(self._rollout.min_new_tokens, limit))
        groups = self.sampler.sample(decoder, prompts, 1, sampling, (0,))
        return [(self.collector.detokenizer.text(each.tokens), each.stopped) for [each] in groups]

    def logprobs(
        self, decoder: Decoder, groups: Sequence[TokenGroup], temperature: float
    ) -> list[list[np.ndarray]]:
        """`[group][response]` of `[T]`. An empty response costs nothing."""
        found = self.passes.score(decoder, groups, temperature)
        return [
            [np.array(found.get((index, member), ()), np.float32) for member in range(len(group.responses))]
            for index, group in enumerate(groups)
        ]

    @functools.cached_property
    def divergences(self) -> Divergences:
        return Divergences(self.passes, self.devices, max(1, self._engine.pass_budget // 4))

    @functools.cached_property
    def token_ends(self) -> TokenEnds:
        controls = self.renderer.template.controls
        return TokenEnds(
            functools.partial(controls.decode, keep=self._rollout.stop),
            controls.encode(["a"])[0][-1],
            functools.partial(controls.channels.shown, keep=self._rollout.stop),
        )
