"""From a row to its `Rollout`: `begin` a group, let the sampler `extend` it, and `finish` it.

A row comes as an `Example`: `offered_in` has given it the tools' schemas, and the model's chat template has
turned its messages and those schemas into the prompt's tokens. The sampler opens a generator, which draws the
tokens. With tools or an environment, each response has an `Episode`, which answers its turns. With an agent,
the user's code asks for the responses instead.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from cort_jax.data.prompts import PromptRenderer, RenderedPrompt
from cort_jax.data.row_problems import checking_row, warn_about_rows
from cort_jax.data.rows import Row
from cort_jax.data.turns import read_tools
from cort_jax.engine.detokenizer import Detokenizer
from cort_jax.engine.sampler import Sampler
from cort_jax.engine.stream import Tokens, share_prefix
from cort_jax.engine.trajectory import Sampling, Trajectory, new_trajectories, seeds_for
from cort_jax.engine.weight_checks import check_logits
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.models.hub import ModelFiles
from cort_jax.rollouts.config import RolloutConfig
from cort_jax.rollouts.episode import Episode, EpisodeParts, begin_exchanges
from cort_jax.rollouts.exchange import describe_failures
from cort_jax.rollouts.observations import ObservationFormat
from cort_jax.rollouts.rollout import Example, Rollout
from cort_jax.terminal import warn
from cort_jax.tools.chat_format import ToolFormat
from cort_jax.tools.toolbox import Toolbox


@dataclass(eq=False)
class OpenGroup:
    """A prompt whose responses are being drawn. `episodes` is empty if each is a single turn."""

    example: Example
    trajectories: list[Trajectory]
    episodes: list[Episode]

    @property
    def ended(self) -> bool:
        return all(each.ended for each in self.trajectories)

    def cancel(self) -> None:
        for episode in self.episodes:
            episode.cancel()


class Collector:
    """Samples responses to rows, with the run's tools. It refuses a chat template that cannot show tools."""

    def __init__(
        self,
        renderer: PromptRenderer,
        files: ModelFiles,
        sampler: Sampler,
        config: RolloutConfig,
        toolbox: Toolbox | None,
    ) -> None:
        self.renderer = renderer
        self.files = files
        self.sampler = sampler
        self.config = config
        self.toolbox = toolbox
        self._has_named_a_failure = False
        self.warn_once = functools.cache(warn)
        self.detokenizer = Detokenizer(renderer, files.stop_ids, config.stop, config.include_stop)
        self._episode_parts = None
        if toolbox and not toolbox.agent:
            template = renderer.template
            calls = ToolFormat(files.tokenizer, template, files.stop_ids) if toolbox.has_tools else None
            observations = ObservationFormat(files.tokenizer, template) if toolbox.has_conversations else None
            self._episode_parts = EpisodeParts(toolbox, config, self.detokenizer, calls, observations)

    def offered_in(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows with the run's tools, as the chat template needs them."""
        if not (toolbox := self.toolbox):
            return rows
        offered = []
        for row in rows:
            with checking_row():
                offered.append(toolbox.offered_in(row))
        replaced = (row for row in rows if read_tools(row) and row.targets["tools"] != toolbox.schemas(row))
        if not toolbox.agent:  # an agent reads the row itself
            remark = "the run's tools take the place of the row's own `tools`."
            warn_about_rows((row.place, remark) for row in replaced)
        return offered

    def respond(
        self,
        decoder: Decoder,
        examples: Sequence[Example],
        n: int,
        sampling: Sampling,
        seed: Sequence[int],
        version: int = 0,
    ) -> Iterator[tuple[int, Rollout]]:
        """Each example's index and its rollout, as soon as all of its `n` responses have ended."""
        seeds = seeds_for(len(examples), n, seed)
        if self.toolbox and self.toolbox.agent:
            from cort_jax.rollouts.agents import run_agents  # it imports the web framework

            yield from run_agents(self, decoder, examples, seeds, sampling, version)
            return
        groups: list[OpenGroup] = []
        try:
            for example, trajectories in zip(examples, new_trajectories(seeds, sampling), strict=True):
                groups.append(self.begin(example, trajectories, sampling.max_new_tokens))
            for index in self.extend(decoder, groups, sampling, version):
                yield index, self.finish(groups[index], sampling)
        finally:  # if sampling ends early, as on Ctrl-C, the calls that it has queued do not go on running
            for group in groups:
                group.cancel()

    def name_first_failure(self, rollout: Rollout) -> Rollout:
        """Warns once that roll-outs fail, and returns its argument."""
        failures = describe_failures(rollout.exchanges or ())
        if failures and not self._has_named_a_failure:
            self._has_named_a_failure = True
            warn(f"Training skips failed roll-outs; see `failed_rollouts`. In one group, {failures}")
        return rollout

    def begin(self, example: Example, trajectories: list[Trajectory], new_tokens: int) -> OpenGroup:
        """Resets any environments.

        If their observations make the prompts differ, the group's prompt is their common start. Each
        trajectory then begins with the rest of its prompt as given tokens, and its limit grows by as much.
        """
        if not self._episode_parts:
            return OpenGroup(example, trajectories, [])
        row = example.row
        exchanges = begin_exchanges(self._episode_parts.toolbox, row, len(trajectories))
        prompts = [
            example.prompt if each.row is row else self._render(each.row, new_tokens) for each in exchanges
        ]
        shared = share_prefix([each.sampled for each in prompts])
        prompt = prompts[0]
        if any(shared.responses):
            prompt = replace(prompt, sampled=tuple(shared.prompt), with_criteria=None, without_criteria=None)
        else:
            row = exchanges[0].row
        episodes = [Episode(each, self._episode_parts, prompt.sampled) for each in exchanges]
        for trajectory, episode, rest in zip(trajectories, episodes, shared.responses, strict=True):
            trajectory.turns = episode
            trajectory.pending = list(rest)
            trajectory.limit += len(rest)
        return OpenGroup(Example(row, prompt), trajectories, episodes)

    def begin_unsampled(self, example: Example, count: int) -> OpenGroup:
        """For a caller that writes the responses itself, or only wants to see the prompt."""
        return self.begin(example, [Trajectory.seeded((0,), 0) for _ in range(count)], 0)

    def extend(
        self, decoder: Decoder, groups: Sequence[OpenGroup], sampling: Sampling, version: int
    ) -> Iterator[int]:
        """Yields the index of each group that ends. The caller may stop, and go on under other weights."""
        prompts = [group.example.prompt.sampled for group in groups]
        trajectories = [group.trajectories for group in groups]
        return self.sampler.extend(decoder, prompts, trajectories, sampling, version)

    def finish(self, group: OpenGroup, sampling: Sampling) -> Rollout:
        """A response's loss mask is `Trajectory.drawn`. With episodes, its text is that of its last turn."""
        trajectories = group.trajectories
        check_logits([sum(each.logp) for each in trajectories])
        for episode, trajectory in zip(group.episodes, trajectories, strict=False):
            episode.read_rest(trajectory)
        for episode in group.episodes:
            episode.finish()
        texts = [episode.last_text for episode in group.episodes]
        texts = texts or [self.response_text(group.example.prompt, each.tokens) for each in trajectories]
        exchanges = [episode.exchange for episode in group.episodes]
        rollout = Rollout.of(group.example, trajectories, texts, sampling, exchanges or None)
        return self.name_first_failure(rollout)

    def response_text(self, prompt: RenderedPrompt, tokens: Tokens) -> str:
        """What rewards see: up to any stop string, and with the `<think>` that the prompt may have opened."""
        return self.detokenizer.text(tokens, in_thinking=prompt.opens_thinking)

    def _render(self, row: Row, new_tokens: int) -> RenderedPrompt:
        [prompt] = self.renderer.encode([self.renderer.texts(row)])
        most = min(self.renderer.config.max_tokens, self.files.spec.max_positions - new_tokens)
        if len(prompt.sampled) > most:
            raise UserError(
                f"{row.place}: with the environment's observation, the prompt has {len(prompt.sampled):,} "
                f"tokens, and {most:,} fit. Raise prompt.max_tokens, or have `reset` return less."
            )
        return prompt
