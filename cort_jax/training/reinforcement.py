"""The `rl` objective: its rows, reward and credit rule, and the metrics of its step."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cort_jax.algorithms.batches import Batches, PartialBatches
from cort_jax.algorithms.credit.base import RunParts
from cort_jax.algorithms.credit.composed import ComposedCredit
from cort_jax.algorithms.losses import PolicyLoss, named_loss
from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.algorithms.policy import Policy
from cort_jax.algorithms.rl_step import rl_step
from cort_jax.algorithms.step_record import StepRecord
from cort_jax.config import Config
from cort_jax.data.rows import Row
from cort_jax.errors import UserError
from cort_jax.judges.chat import ModelFailure
from cort_jax.rewards.base import Group, Scores
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.combined import check_rows
from cort_jax.rollouts.exchange import require_a_success
from cort_jax.rollouts.rollout import Rollout
from cort_jax.runs import hosts
from cort_jax.runs.load import WeightSource, open_frozen
from cort_jax.runs.progress import Progress
from cort_jax.tools.outage import ToolOutage
from cort_jax.training.data_order import DataOrder
from cort_jax.training.evaluation import Evaluator
from cort_jax.training.from_python import FromPython
from cort_jax.training.metrics import sampling_metrics, staleness_metrics

_MOST_UNSCORED_BATCHES = 5


class Reinforcement:
    """Takes the steps of an RL run. The constructor checks the rows, and loads no weights."""

    def __init__(
        self,
        config: Config,
        open_policy: Callable[[], Policy],
        rows: Sequence[Row],
        rewards: Rewards,
        given: FromPython,
        progress: Progress,
    ) -> None:
        self._reward = rewards.build(config.reward, given.reward_functions, config.prompt)
        self._rewards, self._chats = rewards, list(rewards.chats)  # so far, only the judges of training
        check_rows(self._reward, rows, all_parts=True)
        self._reward.check_trainable(rows)
        rule = self.credit = config.credit.composed()
        if config.reward.kind == "none":
            _check_unrewarded(config, rule)
        self._loss_config = config.changed("loss", aggregate=config.loss.aggregate or rule.aggregate).loss
        self._loss_function, self._prompts = named_loss(config.loss), config.rollout.prompts
        self._shares_devices = _check_lag(config)

        self._tool_outage = ToolOutage() if config.rollout.failing_tools == "stop" else None
        self.policy = open_policy()
        self._has_agent = bool(self.policy.toolbox and self.policy.toolbox.agent)
        if self._has_agent and config.credit.built_in not in ("uniform", "function"):
            raise UserError(
                f"The credit rule '{config.credit.built_in}' needs the prompt of a response, but an agent "
                "writes its own. Use credit.kind=uniform, or a credit function."
            )
        if self._has_agent and config.prompt.template != "{prompt}":
            raise UserError("An agent writes its own prompts. Leave out prompt.template.")
        limit = config.rollout.max_new_tokens
        self.examples = self.policy.examples(rows, limit, rule.criteria_free_prompts, "training rows")
        lacking = [each.row.place for each in self.examples if each.prompt.without_criteria is None]
        if lacking and rule.criteria_free_prompts == "optional":
            count, total = len(lacking), len(self.examples)
            share = f"{count:,} of {total:,} rows ({count / total:.0%})"
            progress.warn(
                [f"{share} have no criteria-free prompt, so get uniform credit, as {lacking[0]} does."]
            )
        data, kept = config.data, [each.row for each in self.examples]
        self.order = DataOrder(kept, data.weights, config.rollout.prompts, config.run.seed, data.shuffle)
        steps = config.with_steps_for(len(kept)).run.steps
        self.batches = (PartialBatches if config.rollout.partial else Batches)(
            config.rollout,
            lambda *when: [self.examples[i] for i in self.order.rows(*when)],
            self._start_judging,
            steps,
        )
        self._unscored_batches, open_model = 0, functools.partial(open_frozen, config=config)
        self.credit = config.with_steps_for(len(kept)).credit.composed()  # a ramp follows the length
        self.credit.start(RunParts(config, self.policy, kept, self._reward, given.credit, open_model))

    def evaluator(self, config: Config, policy: Policy, rows: Sequence[Row], what: str) -> Evaluator:
        return Evaluator(config, policy, rows, self._reward, self._rewards, what)

    def prepare_frozen_models(self, source: WeightSource, path: Path | None) -> None:
        """Loads the credit rule's teacher, if it has one."""
        self.credit.load_weights()

    def step(self, model: Model, optimizer: Optimizer) -> StepRecord:
        config, before = model.config, [chat.usage.counts() for chat in self._chats]
        self.batches.idle_seconds, tools_before = 0.0, self.policy.sampler.programs.seconds_waited
        limit = config.rollout.max_new_tokens
        loss = PolicyLoss(self._loss_config, limit, self.policy, model.reference, self._loss_function)

        record = rl_step(model, self.batches, self._score, self.credit, loss, optimizer)

        for_rewards = 0 if self._shares_devices else self.batches.idle_seconds
        record.metrics["seconds/devices_waited"] = (
            for_rewards + self.policy.sampler.programs.seconds_waited - tools_before
        )
        record.metrics |= sampling_metrics(record.sampled) | self.credit.take_metrics()
        record.metrics |= loss.token_metrics(*(each.sums for each in record.updates if not each.skipped))
        if config.rollout.lag:
            record.metrics |= staleness_metrics(record.sampled, model.step)
        if config.reward.kind == "none":
            del record.metrics["constant_groups"]  # all are, and that is no fault to warn of
        for chat, old in zip(self._chats, before, strict=True):
            for name, count in chat.usage.counts().items():
                record.metrics[f"judge/{name}"] += count - old[name]
        return record

    def close(self) -> None:
        """Stops sampling and judging what no step will take."""
        self.batches.close()
        self._reward.abandon()

    def _start_judging(self, index: int, rollout: Rollout) -> None:
        if index in hosts.own_share(self._prompts):
            self._reward.start(rollout.group)

    def _score(self, groups: Sequence[Group]) -> list[Scores]:
        """Scores the groups. If the tools or a judge are down, it raises before the update."""
        require_a_success([response.exchange for group in groups for response in group.responses])
        if self._tool_outage:
            self._tool_outage.check(groups)
        scores = hosts.score_across_hosts(self._reward, groups, before_sharing=self.batches.wait)
        self._reward.require_verdicts(groups, scores)
        unscorable = [np.isnan(each.rewards) for each in scores]
        is_first_step = not self._rewards.state.global_step
        if self._has_agent and is_first_step and np.all(unscorable) and not self._chats:
            raise UserError(
                "The agent returned None for every roll-out, and no other reward scored one. "
                "Return a number, or set reward.kind or reward.functions."
            )
        varied = any(len(set(each.rewards[~lost])) > 1 for each, lost in zip(scores, unscorable, strict=True))
        lost = np.mean(unscorable) > 0.5 and not varied  # blank ones are scored without the judge
        self._unscored_batches = self._unscored_batches + 1 if lost else 0
        if self._chats and self._unscored_batches >= _MOST_UNSCORED_BATCHES:
            raise ModelFailure(
                f"Too few responses were scored to learn from, in {self._unscored_batches} batches in a row. "
                f"Check {self._chats[-1].config.model} and its settings: {self._chats[-1].usage}."
            )
        return scores


def _check_lag(config: Config) -> bool:
    """Returns whether the reward runs a model on the run's own devices."""
    shares = config.reward.runs_a_model
    if shares and config.rollout.lag and not config.rollout.partial:
        raise UserError(
            "rollout.lag hides a wait for rewards, but this reward's model needs the same devices as "
            "sampling. Set rollout.lag=0, or put the judge on a server."
        )
    return shares


def _check_unrewarded(config: Config, rule: ComposedCredit) -> None:
    if rule.needs_reward:
        raise UserError(
            "reward.kind=none leaves nothing to learn from. "
            "Set credit.kind=distill, a credit function, or a reward."
        )
    if config.loss.preset.sampling_rounds > 1:
        raise UserError(
            "With no reward, every group's rewards are equal, so resampling would drop them all. "
            "Set loss.sampling_rounds=1."
        )
