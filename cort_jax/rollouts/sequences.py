"""Turns an agent's calls into sequences to train on, from their token ids."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cort_jax.engine.stream import Tokens, shared_length
from cort_jax.engine.trajectory import Sampling, Trajectory
from cort_jax.rollouts.exchange import Exchange
from cort_jax.rollouts.rollout import Branch, Example, Rollout


class Chain(NamedTuple):
    """Calls that continue each other: the first one's prompt, and all that follows it."""

    prompt: Tokens
    trajectory: Trajectory

    @property
    def tokens(self) -> list[int]:
        return [*self.prompt, *self.trajectory.tokens]


def chained(calls: Sequence[Chain]) -> list[Chain]:
    """Joins a call to an earlier one if its prompt extends that one's prompt and reply, token for token.

    The chain of the last call comes last.
    """
    chains: list[Chain] = []
    for prompt, reply in calls:
        extended = [each for each in chains if list(prompt[: len(each.tokens)]) == each.tokens]
        start = max(extended, key=lambda each: len(each.tokens), default=Chain(prompt, _joined()))
        chains = [each for each in chains if each is not start]
        chains.append(Chain(start.prompt, _joined(start.trajectory, prompt[len(start.tokens) :], reply)))
    return chains


def agent_rollout(
    example: Example,
    chains: Sequence[Sequence[Chain]],
    texts: list[str],
    exchanges: list[Exchange],
    sampling: Sampling,
) -> Rollout:
    """`chains` has each roll-out's. Its last is its response, behind the start that all of those share."""
    first_token = next((each[-1].prompt[0] for each in chains if each), None)
    last = {
        member: each[-1] for member, each in enumerate(chains) if each and each[-1].prompt[0] == first_token
    }
    prompts = [chain.prompt for chain in last.values()] or [example.prompt.sampled]
    shared = prompts[0][: shared_length(prompts)]
    responses = [_joined() for _ in chains]
    for member, chain in last.items():
        responses[member] = _joined(chain.prompt[len(shared) :], chain.trajectory)
    branches = []
    for member, of_member in enumerate(chains):
        for prompt, trajectory in of_member[:-1] if member in last else of_member:
            branch = Rollout.of(_after(example, prompt), [trajectory], [""], sampling, [exchanges[member]])
            branches.append(Branch(member, branch))
    rollout = Rollout.of(_after(example, shared), responses, texts, sampling, exchanges)
    return replace(rollout, branches=branches)


def _after(example: Example, prompt: Tokens) -> Example:
    forms = replace(example.prompt, sampled=tuple(prompt), with_criteria=None, without_criteria=None)
    return Example(example.row, forms)


def _joined(*parts: Trajectory | Tokens) -> Trajectory:
    """One after another. Plain tokens count as given."""
    whole = Trajectory.seeded((0,), 0)
    whole.stopped = True
    for part in parts:
        start = len(whole.tokens)
        if isinstance(part, Trajectory):
            whole.given += [start + place for place in part.given]
            whole.tokens += part.tokens
            whole.logp += part.logp
            whole.entropy += part.entropy
            whole.versions += part.versions
            whole.stopped = part.stopped
        else:
            whole.given += range(start, start + len(part))
            whole.tokens += part
            whole.logp += [0.0] * len(part)
            whole.entropy += [0.0] * len(part)
            whole.versions += [0] * len(part)
    return whole
