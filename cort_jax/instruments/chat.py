"""`cort chat`: a conversation with a model, which is prompted as it was in training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cort_jax.algorithms.policy import Policy
from cort_jax.data.rows import Criterion, Message, Row
from cort_jax.engine.stream import Tokens
from cort_jax.engine.trajectory import Sampling
from cort_jax.errors import UserError
from cort_jax.models.decoder import Decoder
from cort_jax.rollouts.rollout import Example
from cort_jax.runs.folder import RunFolder, StepChoice
from cort_jax.runs.load import WeightSource, open_source, warn_of_unread_settings
from cort_jax.runs.progress import Progress
from cort_jax.runs.prompting import Prompting, Shared
from cort_jax.terminal import warn
from cort_jax.verifiers.thinking import visible_text


@dataclass
class Conversation:
    """One model's side of a chat. As in training, the `rules` follow the last user turn."""

    policy: Policy
    decoder: Decoder
    rules: tuple[Criterion, ...]
    sampling: Sampling
    seed: int
    exchanges: list[list[Message]] = field(default_factory=list)
    replies: int = 0

    def reply(self, message: str, place: str, write: Callable[[str], None]) -> bool:
        """Gives `write` the reply piece by piece, and keeps it. Returns whether it was cut off."""
        question = {"role": "user", "content": message}
        example = self._fitted(question, place)
        collector = self.policy.collector
        text = ""
        written = 0

        def show(tokens: Tokens) -> None:
            nonlocal text, written
            text = collector.response_text(example.prompt, tokens)
            end = max(written, len(collector.detokenizer.settled(text)))
            write(text[written:end])
            written = end

        self.replies += 1
        sampling = replace(self.sampling, on_burst=show)
        [(_, rollout)] = collector.respond(self.decoder, [example], 1, sampling, (self.seed, self.replies))
        write(text[written:])
        answer = [{"role": "assistant", "content": visible_text(text)}]
        self.exchanges.append([question, *(rollout.messages[0] if rollout.messages else answer)])
        return rollout.truncated[0]

    def _fitted(self, question: Message, place: str) -> Example:
        """The prompt, less the oldest exchanges if it has outgrown the limit."""
        renderer = self.policy.renderer
        new_tokens = self.sampling.max_new_tokens
        room = min(renderer.config.max_tokens, self.policy.files.spec.max_positions - new_tokens)

        def row(first: int) -> Row:
            earlier = [turn for exchange in self.exchanges[first:] for turn in exchange]
            return Row(place, [*earlier, question], self.rules)

        def fits(first: int) -> bool:
            return len(renderer.encode([renderer.texts(row(first))])[0].sampled) <= room

        [alone] = self.policy.examples([row(len(self.exchanges))], new_tokens)  # refuses a message too long
        first = next((first for first in range(len(self.exchanges)) if fits(first)), len(self.exchanges))
        if first:
            warn(
                f"The conversation is over {room:,} tokens, so the model no longer sees its first "
                f"{'exchange' if first == 1 else f'{first} exchanges'}."
            )
            del self.exchanges[:first]
        return self.policy.examples([row(0)], new_tokens)[0] if self.exchanges else alone


def open_chat(
    model: str,
    overrides: Sequence[str],
    step: StepChoice,
    *,
    before: bool,
    rules: Sequence[str],
    max_new_tokens: int | None,
    temperature: float,
    seed: int,
) -> dict[str, Conversation]:
    """The model's conversation as `after` and, if asked for, the starting model's as `before`."""
    with Progress() as progress:
        progress.doing("downloading or reading the tokenizer")
        source, step, prompting = _open(model, overrides, step)
        warn_of_unread_settings(overrides)
        config, policy = source.config, source.policy
        if policy.toolbox and policy.toolbox.has_environments:
            what, key = ("an agent", "agent") if policy.toolbox.agent else ("an environment", "environment")
            raise UserError(f"{model} has {what}, which needs a row. Add rollout.{key}=null.")
        if before and not (source.folder or prompting.base):
            raise UserError(
                f"{model} names no starting model. --before needs a run, or the export of a run that began "
                "with a model on the Hub."
            )
        if rules and config.prompt.rubric == "hidden":
            raise UserError(f"{model} is shown no criteria, so --rule needs prompt.rubric=shown.")
        criteria = [Criterion(rule.text, rule.weight) for rule in prompting.rules]
        criteria = [*(criteria if config.prompt.rubric == "shown" else ()), *map(Criterion, rules)]
        sampling = policy.sampling(temperature, max_new_tokens or config.rollout.max_new_tokens)
        progress.doing("downloading or reading the weights")
        decoders = {}
        if before:
            start = config if source.folder else config.changed("model", name=prompting.base)
            decoders["before"] = WeightSource(start, policy, source.folder).weights(0)
        decoders["after"] = source.weights(step)
    return {
        name: Conversation(policy, decoder, tuple(criteria), sampling, seed)
        for name, decoder in decoders.items()
    }


def _open(model: str, overrides: Sequence[str], step: StepChoice) -> tuple[WeightSource, int, Prompting]:
    folder = RunFolder(model)
    shared = _shared_by_rows(folder) if folder.is_run() else Shared()
    exported = None if folder.is_run() else Prompting.stored_with(model)
    # A message is never skipped, and the rows' own system turn comes before the config's.
    first = ["prompt.too_long=error"]
    if shared.system is not None:
        first.append(f"prompt.system={shared.system}")
    defaults = exported.settings() if exported else None
    source, step = open_source(model, [*first, *overrides], step, defaults=defaults)
    return source, step, exported or Prompting.of(source.config, shared)


def _shared_by_rows(folder: RunFolder) -> Shared:
    if (shared := folder.shared_by_rows()) is None:
        warn(
            f"{folder.home} is from a release that did not record its rows' criteria or system turn. "
            "Give any with --rule TEXT and prompt.system=TEXT."
        )
        return Shared()
    if shared.other_criteria and folder.config().prompt.rubric == "shown":
        warn("The run's rows had criteria of their own, which a chat lacks. Give any with --rule TEXT.")
    if shared.other_systems:
        warn("The run's rows had system turns of their own, which a chat lacks. Give prompt.system=TEXT.")
    return shared
