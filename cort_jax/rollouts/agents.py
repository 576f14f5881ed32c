"""Runs a user's agent once for each response, against an endpoint on loopback that records its calls."""

import functools
import inspect
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from cort_jax.data.rows import Message, Row
from cort_jax.data.wording import as_messages
from cort_jax.engine.trajectory import Sampling
from cort_jax.models.decoder import Decoder
from cort_jax.rollouts.exchange import Exchange
from cort_jax.rollouts.observations import checked_reward
from cort_jax.rollouts.rollout import Example, Rollout
from cort_jax.rollouts.sequences import Chain, agent_rollout, chained
from cort_jax.serving.endpoint import Caller, Endpoint
from cort_jax.serving.prompts import Prompts
from cort_jax.serving.protocol import ApiError, Body
from cort_jax.serving.replies import ChatChoice, Choice
from cort_jax.serving.server import LOOPBACK, listen, serving
from cort_jax.serving.service import Service, Task
from cort_jax.time_limit import TimeLimit
from cort_jax.tools.threads import EventLoop, Job, Worker
from cort_jax.user_code import describe_error, function_name, private_copy

if TYPE_CHECKING:
    from cort_jax.rollouts.collector import Collector

_MOST_AT_ONCE = 256  # each holds two of the 1,024 files that a process may usually open
_NO_LIMIT = TimeLimit(10**9)  # `AgentRun` keeps the time, since waiting for the policy does not count


class AgentRun(Caller):
    """One roll-out. Its key tells the endpoint whose a call is.

    Attributes:
        seconds: The time so far in which it had no call under way.
    """

    def __init__(self, collector: "Collector", row: Row, seed: Sequence[int]) -> None:
        self.key = secrets.token_urlsafe(24)
        self.exchange = Exchange(row)
        self.seconds = 0.0
        self.is_over = False
        self._collector = collector
        self._seed = seed
        self._calls: list[tuple[Task, Sequence[Choice]]] = []

    def start(self, agent: Callable[..., Any], url: str) -> None:
        row = self.exchange.row
        fields = {name: value for name, value in (("prompt", row.prompt), ("answer", row.answer)) if value}
        call = functools.partial(agent, private_copy(fields | dict(row.columns)), url, self.key)
        self._job = Job(call, f"the agent '{function_name(agent)}'", _NO_LIMIT)
        if inspect.iscoroutinefunction(call):
            EventLoop.submit(self._job)
        else:  # on a thread of its own, so that its calls share a batch with the others'
            jobs = SimpleQueue[Job | None]()
            jobs.put(self._job)
            jobs.put(None)
            Worker(jobs)

    def begin(self, body: Body, usual: Sampling, limit: int | None) -> tuple[Sampling, Sequence[int]]:
        """The run's own settings apply, or the gradient would be that of another policy."""
        most_calls = self._collector.config.agent_calls
        if self.calls >= most_calls:
            raise ApiError(
                400, f"This roll-out has made its {most_calls:,} calls. Raise rollout.agent_calls."
            )
        if body.temperature not in (None, usual.temperature) or body.top_p not in (None, usual.top_p):
            self._collector.warn_once("The run's temperature and top_p take the place of the agent's.")
        if body.seed is not None:
            self._collector.warn_once("The run's seed takes the place of the agent's.")
        most = usual.max_new_tokens
        if limit and limit > most:
            self._collector.warn_once(
                f"The agent asks for more tokens than the run's limit of {most:,}, which applies."
            )
        return replace(usual, max_new_tokens=min(limit or most, most)), (*self._seed, self.calls)

    def submitted(self, task: Task, choices: Sequence[Choice]) -> None:
        self._calls.append((task, choices))

    @property
    def calls(self) -> int:
        return len(self._calls)

    @property
    def is_waiting(self) -> bool:
        return any(not (task.ended or task.is_cancelled) for task, _ in self._calls)

    def poll(self, limit: TimeLimit) -> None:
        """Ends the roll-out if the agent has returned, has raised, or is out of time."""
        job = self._job
        if not job.future.done():
            if job.started is None:  # its time has not begun, but another agent may be blocking its turn
                self.seconds = 0.0
                if EventLoop.retire_if_blocked(job, limit.seconds):
                    self._collector.warn_once(
                        "An `async` agent blocked the event loop, and with it the agents that had begun. "
                        "The others take a new loop. Make an agent that blocks a plain function."
                    )
            limit.notice(job.title, self.seconds)
            if self.seconds <= limit.seconds:
                return
            self.exchange.failure = str(limit.overdue(job.title))
        elif error := job.future.exception():
            if not isinstance(error, Exception):
                raise error
            self.exchange.failure = f"{job.title} raised {describe_error(error)}."
        else:
            self.exchange.reward = checked_reward(
                job.future.result(), f"{self.exchange.row.place}: {job.title}"
            )
        self.stop()

    def stop(self) -> None:
        self.is_over = True
        self._job.future.cancel()
        for task, _ in self._calls:
            task.is_cancelled = not task.ended

    def finish(self) -> tuple[list[Chain], str]:
        """Its chains and its last reply. The exchange gets the last call's turns from the first reply on."""
        answered = []
        for task, choices in self._calls:
            for choice in choices:
                if task.is_cancelled:  # the agent may have acted on the start of a stream
                    choice.trajectory = choice.trajectory.first(choice.tokens_sent)
                if choice.trajectory.tokens:
                    answered.append(choice)
        detokenizer = self._collector.detokenizer
        reply: Message = {"role": "assistant", "content": ""}
        history: list[Message] = []
        if answered and isinstance(last := answered[-1], ChatChoice):
            reply = last.message()
            history = as_messages(last.chat.row.prompt or [])
        elif answered:
            reply["content"] = detokenizer.text(answered[-1].trajectory.tokens)
        roles = [*(each["role"] for each in history), "assistant"]
        self.exchange.messages = [*history, reply][roles.index("assistant") :]
        self.exchange.text = "\n".join(detokenizer.text(each.trajectory.tokens) for each in answered)
        self.exchange.turns = len(answered)
        self.exchange.longest_call = max((len(each.trajectory.tokens) for each in answered), default=0)
        return chained([Chain(each.prompt, each.trajectory) for each in answered]), reply["content"]


def run_agents(
    collector: "Collector",
    decoder: Decoder,
    examples: Sequence[Example],
    seeds: Sequence[Sequence[Sequence[int]]],
    sampling: Sampling,
    version: int,
) -> Iterator[tuple[int, Rollout]]:
    """Each example's index and its rollout, which has one run of the agent for each of its seeds."""
    toolbox = collector.toolbox
    assert toolbox and toolbox.agent
    groups = {
        index: [AgentRun(collector, example.row, seed) for seed in of_group]
        for index, (example, of_group) in enumerate(zip(examples, seeds, strict=True))
    }
    waiting = deque(run for group in groups.values() for run in group)
    running: dict[str, AgentRun] = {}
    endpoint = _endpoint(collector, decoder, sampling, version, len(waiting), running.get)
    with serving(endpoint.app(), listen(LOOPBACK, 0)) as url:
        try:
            while groups:
                while waiting and len(running) < _MOST_AT_ONCE:
                    run = waiting.popleft()
                    running[run.key] = run
                    run.start(toolbox.agent, url)
                _step(endpoint.service, running, toolbox.limit)
                for index in [index for index, group in groups.items() if all(run.is_over for run in group)]:
                    runs = groups.pop(index)
                    chains, texts = zip(*(run.finish() for run in runs), strict=True)
                    exchanges = [run.exchange for run in runs]
                    rollout = agent_rollout(examples[index], chains, list(texts), exchanges, sampling)
                    yield index, collector.name_first_failure(rollout)
        finally:
            for run in running.values():
                run.stop()
            endpoint.service.close()


def _step(service: Service, running: dict[str, AgentRun], limit: TimeLimit) -> None:
    """An agent's time counts only if it neither had a call under way before the step, nor made one in it."""
    working = [run for run in running.values() if not run.is_waiting]
    calls = [run.calls for run in working]
    started = time.monotonic()
    service.step()
    for run, before in zip(working, calls, strict=True):
        if run.calls == before:
            run.seconds += time.monotonic() - started
    for run in list(running.values()):
        run.poll(limit)
        if run.is_over:
            del running[run.key]


def _endpoint(
    collector: "Collector",
    decoder: Decoder,
    sampling: Sampling,
    version: int,
    agents: int,
    find_caller: Callable[[str], Caller | None],
) -> Endpoint:
    limit = sampling.max_new_tokens
    longest = min(collector.renderer.config.max_tokens, collector.files.spec.max_positions - limit)
    generator = collector.sampler.open(
        decoder,
        rows=min(agents, _MOST_AT_ONCE),
        longest_prompt=longest,
        limit=limit,
        version=version,
        mixed=False,
    )
    return Endpoint(
        name="policy",
        prompts=Prompts(collector.renderer, collector.files, longest),
        service=Service(generator),
        context=longest + limit,
        usual=sampling,
        detokenizer=collector.detokenizer,
        find_caller=find_caller,
    )
