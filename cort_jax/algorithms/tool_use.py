"""Joins a toolbox to a policy: what the sampler needs for roll-outs with tools, and what comes back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from cort_jax.algorithms.config import RolloutConfig
from cort_jax.algorithms.rollouts import Rollout
from cort_jax.data.prompts import PromptRenderer, RenderedPrompt
from cort_jax.data.row_problems import checking_row, warn_about_rows
from cort_jax.data.rows import Row
from cort_jax.data.turns import read_tools
from cort_jax.engine.scheduler import Sample
from cort_jax.engine.stream import Tokens, share_prefix
from cort_jax.errors import UserError
from cort_jax.models.hub import ModelFiles
from cort_jax.tools.chat_format import ToolFormat
from cort_jax.tools.episode import Episode, begin_exchange
from cort_jax.tools.toolbox import Factory, Tool, Toolbox
from cort_jax.user_code import load_function, load_object
from cort_jax.verifiers.thinking import ends_in_opening

_TAIL = 16  # tokens before a turn that are searched for an opening <think>


def open_toolbox(
    config: RolloutConfig, tools: Sequence[Tool] = (), factory: Factory | Mapping[str, Factory] | None = None
) -> Toolbox | None:
    """With the tools that the config names and those that are given. None if there is nothing to call."""
    tools = [*(load_function(name, "Tool") for name in config.tools), *tools]
    if factory and config.environment:
        raise UserError("rollout.environment and `environment_factory` are both given. Keep one.")
    factory = load_object(config.environment, "Environment") if config.environment else factory
    if (tools or factory) and (config.stop or config.min_new_tokens):
        raise UserError("With tools, only the model ends a turn. Leave out rollout.stop and min_new_tokens.")
    if not (tools or factory):
        return None
    return Toolbox(tools, factory, config.tool_seconds, config.environment_seconds)


class ToolUse:
    """Refuses a chat template that cannot do tools."""

    def __init__(
        self, toolbox: Toolbox, renderer: PromptRenderer, files: ModelFiles, config: RolloutConfig
    ) -> None:
        self._toolbox, self._renderer, self._files, self._config = toolbox, renderer, files, config
        self._format = ToolFormat(files.tokenizer, renderer.template, files.stop_ids)

    def offered_in(self, rows: Sequence[Row]) -> list[Row]:
        offered = []
        for row in rows:
            with checking_row():
                offered.append(self._toolbox.offered_in(row))
        own = (
            row.place
            for row in rows
            if read_tools(row) and row.targets["tools"] != self._toolbox.schemas(row)
        )
        warn_about_rows((place, "the run's tools take the place of the row's own `tools`.") for place in own)
        return offered

    def begin(
        self, row: Row, prompt: RenderedPrompt, count: int, new_tokens: int
    ) -> tuple[Row, RenderedPrompt, list[tuple[Episode, Tokens]]]:
        """The group's row and prompt; and each response's episode, with the tokens that it is given first.

        Where the environments add different observations, the prompts' common start is still shared.
        """
        exchanges = [begin_exchange(self._toolbox, row) for _ in range(count)]
        prompts = [prompt if each.row is row else self._render(each.row, new_tokens) for each in exchanges]
        shared, prompt = share_prefix([each.sampled for each in prompts]), prompts[0]
        if any(shared.responses):
            prompt = replace(prompt, sampled=tuple(shared.prompt), with_criteria=None, without_criteria=None)
        else:
            row = exchanges[0].row
        settings = (
            self._format,
            prompt.sampled,
            self._text,
            self._config.max_turns,
            self._config.tool_characters,
        )
        episodes = [Episode(each, self._toolbox, *settings) for each in exchanges]
        return row, prompt, list(zip(episodes, shared.responses, strict=True))

    def _render(self, row: Row, new_tokens: int) -> RenderedPrompt:
        [prompt] = self._renderer.encode([self._renderer.texts(row)])
        most = min(self._renderer.config.max_tokens, self._files.spec.max_positions - new_tokens)
        if len(prompt.sampled) > most:
            raise UserError(
                f"{row.place}: with the environment's observation, the prompt has {len(prompt.sampled):,} "
                f"tokens, and {most:,} fit. Raise prompt.max_tokens, or have `reset` return less."
            )
        return prompt

    def _text(self, before: Tokens, tokens: Tokens) -> str:
        decode = self._renderer.template.controls.decode
        written = tokens[:-1] if tokens[-1] in self._files.stop_ids else tokens
        return "<think>" * ends_in_opening(decode(before[-_TAIL:])) + decode(written, self._format.markers)


@contextmanager
def cancelling_calls(turns: Sequence[Sequence[tuple[Episode, Tokens]]]) -> Iterator[None]:
    """If sampling ends early, as on Ctrl-C, the calls that it has queued do not go on running."""
    try:
        yield
    finally:
        for group in turns:
            for episode, _ in group:
                episode.cancel()


def with_exchanges(rollout: Rollout, samples: Sequence[Sample]) -> Rollout:
    """Each text becomes its response's last turn without its calls, and the tools' tokens leave the loss."""
    episodes: list[Any] = [sample.turns for sample in samples]
    for episode, sample in zip(episodes, samples, strict=True):
        episode.finish(sample)
    drawn = [~np.isin(np.arange(len(sample.tokens)), sample.given) for sample in samples]
    texts, exchanges = [each.last_text for each in episodes], [each.exchange for each in episodes]
    return replace(
        rollout, texts=texts, loss_mask=list(map(np.copy, drawn)), drawn=drawn, exchanges=exchanges
    )
