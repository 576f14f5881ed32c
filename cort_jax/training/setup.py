"""Reads and checks all of a run's input, and only then loads its weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import jax

from cort_jax.algorithms.model import Model
from cort_jax.algorithms.optimizer import Optimizer
from cort_jax.algorithms.own_optimizer import check_and_describe
from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config
from cort_jax.data.config import Source
from cort_jax.data.rows import Row
from cort_jax.data.sources import Data, describe_dropped
from cort_jax.engine.attention_kernel import gpu_generation
from cort_jax.engine.startup import cache_compiles
from cort_jax.errors import UserError
from cort_jax.judges.cache import CACHE_FILE
from cort_jax.judges.keys import check_key_has_one_server
from cort_jax.models.hub import open_model
from cort_jax.rewards.build import Rewards
from cort_jax.rollouts.given_code import GivenCode, open_toolbox
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.load import WeightSource, resume_newest
from cort_jax.runs.progress import Progress
from cort_jax.runs.storage import COMPILED
from cort_jax.runs.trackers import check_trackers
from cort_jax.training.evaluation import Evaluator
from cort_jax.training.fitting import Budget, check_fit
from cort_jax.training.from_python import FromPython
from cort_jax.training.halves import half_of
from cort_jax.training.holdout import Split, divide_rows, read_source
from cort_jax.training.offline import LossEvaluator, Offline
from cort_jax.training.other_models import other_models
from cort_jax.training.recipe import with_rate, with_recipe
from cort_jax.training.reinforcement import Reinforcement
from cort_jax.training.resuming import describe_kept
from cort_jax.training.unused_settings import unused_settings


class Setup:
    """A run that is ready to load its weights. `started` gives the date for chat templates that print it.

    Attributes:
        objective: Holds the training rows as tokens, and takes the steps.
        held_out: The rows of each held-out set, by its name. `evaluators` has the same keys.
        split: Which rows are not trained on. A resumed run is given its own as `stored_split`.
        trained_on: For each held-out set that shares rows with training, the places of those rows.
        dropped: The places of the records that a transform dropped.
    """

    def __init__(
        self,
        config: Config,
        given: FromPython,
        started: Callable[[], datetime],
        progress: Progress,
        stored_split: Split | None = None,
    ) -> None:
        check_trackers(config)
        config.check_trainable()
        config = given.applied_to(config)
        self.config, self.given, self.progress = config, given, progress
        code = GivenCode(given.tools, given.environment_factory, given.agent)
        self.toolbox = toolbox = open_toolbox(config.rollout, code)
        if toolbox and (config.objective != "rl" or config.parallel.processes > 1):
            raise UserError(
                "Tools, environments and agents need objective=rl, on one host. "
                "To imitate calls, put them in the rows."
            )
        if toolbox and toolbox.reward_functions:
            config = self.config = config.with_environment_reward()
        progress.doing("reading the data")
        self.dropped: list[str] = []
        self.rows = self._training_rows()
        self.held_out = {
            name: self._read(source.path, source, config.for_eval_set(name), "held-out rows")
            for name, source in config.data.eval_sets.items()
        }
        if given.eval_rows is not None:
            self.held_out[""] = self._read(given.eval_rows, None, config, "held-out rows")

        config = self.config = config.with_implied_reward(self.rows)
        if config.reward.kind == "none":
            progress.say("There is no reward, so the credit rule alone trains.")
        by_columns = bool(toolbox and toolbox.has_environments)
        divided = divide_rows(
            config,
            self.rows,
            self.held_out,
            progress.say,
            stored=stored_split,
            by_columns=by_columns,
            measures_training=given.rows is not None and given.eval_rows is given.rows,
        )
        self.rows = divided.training
        self.held_out = {
            name: half_of(rows, config.eval.half, divided.split) for name, rows in divided.held_out.items()
        }
        self.split = divided.split
        self.trained_on = divided.trained_on
        functions = bool(given.reward_functions)
        config, chosen = with_recipe(config, self.rows, tools=bool(toolbox), functions=functions)
        self.config = config

        def open_policy() -> Policy:
            progress.doing("downloading or reading the tokenizer")
            return Policy(open_model(config.model.name), config, started(), toolbox)

        self.rewards = Rewards(config.engine, progress.working, toolbox)
        self.objective = (
            Reinforcement(config, open_policy, self.rows, self.rewards, given, progress)
            if config.objective == "rl"
            else Offline(config, open_policy, self.rows, progress)
        )
        own_optimizer = given.optimizer is not None
        progress.warn(
            unused_settings(
                config, self.held_out, own_optimizer=own_optimizer, tools=bool(toolbox), chosen=chosen
            )
        )
        config, rate = with_rate(config, self.objective.policy.files.spec)
        chosen |= rate
        shown = {key: value for key, value in chosen.items() if _applies(key, config, own_optimizer)}
        if shown:
            progress.say(f"Chosen for this reward and model: {describe_kept(shown)}.")
        self.evaluators = {name: self._evaluator(name, rows) for name, rows in self.held_out.items()}
        check_key_has_one_server(chat.config for chat in self.rewards.chats)
        self.config = config.with_steps_for(len(self.objective.examples))

    def load(self, folder: RunFolder) -> tuple[Model, Optimizer]:
        """Starts the run in `folder`, or resumes it from its newest checkpoint."""
        self._check_fit()
        config, progress = self.config, self.progress
        policy, examples = self.objective.policy, self.objective.examples
        optimizer = Optimizer(config.optim, config.run.steps, self.given.optimizer)
        described = {"name": f"optim.kind={config.optim.kind}"}
        if self.given.optimizer is not None:
            described = check_and_describe(optimizer.rule(), policy.files.spec)
        step, changes = folder.open(config, policy.files, examples, self.given.names(), described)
        if folder.path == folder.home:  # not a scratch copy, as for a bucket or a second host
            for chat in self.rewards.chats:
                chat.cache_in(folder.path / CACHE_FILE)
        for judge in self.rewards.judges if step < config.run.steps else ():
            judge.check_threshold()
        if jax.process_count() > 1:
            cache_compiles(shared=str(folder.home / COMPILED))
        progress.say(
            f"Training {config.model.name} on {len(examples):,} rows, with {policy.devices.count} x "
            f"{policy.devices.devices[0].device_kind} in {config.engine.compute_type.name}."
        )
        if not (self.toolbox and self.toolbox.agent):  # which writes its own
            progress.say(f"The first prompt:\n{examples[0].prompt.text}")

        progress.doing("downloading or reading the weights")
        # A Hub model that has kept its name is not downloaded just to check it.
        if step and ("model.name" in changes or Path(config.model.name).expanduser().is_dir()):
            with folder.open_weights(config.model.name, policy.files.spec):
                pass
        source = WeightSource(config, policy, folder)
        self.objective.order.resume(folder.stretches(config, step))
        self.objective.prepare_frozen_models(source, folder.reference)
        if step:
            model = resume_newest(source, folder, optimizer, progress.say)
            stretches = folder.stretches(config, model.step)
            if model.step < step:  # a damaged checkpoint was set aside, so other rows lie ahead
                self.objective.order.resume(stretches)
                if config.objective == "dpo":
                    self.objective.prepare_frozen_models(source, folder.reference)
            if self.objective.batches and model.step < config.run.steps:
                sampled = folder.checkpoints.optional(model.step, "sampled") if config.rollout.lag else {}
                self.objective.batches.restore(model, sampled, stretches[-2].config.rollout)
        else:
            model = source.model(source.weights(0), 0)
            optimizer.state = policy.passes.new_state(model.decoder, optimizer.rule()).optimizer
        jax.block_until_ready((model.decoder, optimizer.state))
        if config.keeps_starting_weights:
            model.reference()  # now, so that the sampler's cache is sized for the memory that is left
        return model, optimizer

    def _check_fit(self) -> None:
        """With the longest prompt that the run has, in place of the limit."""
        policy = self.objective.policy
        devices = policy.devices
        if memory := devices.capacity():
            longest = max(len(example.prompt.sampled) for example in self.objective.examples)
            config = self.config.changed("prompt", max_tokens=longest)
            generation = gpu_generation(devices.devices[0])
            machine = devices.count, memory, devices.platform, generation
            budget = Budget(policy.files.spec, other_models(config), *machine)
            check_fit(config, budget)
            if config.engine.remat == "auto" and budget.needs_remat(config):
                self.progress.say("The update would not fit otherwise, so it uses engine.remat=true.")
                policy.passes.use_remat()
                self.config = self.config.changed("engine", remat=True)  # for whoever loads the run

    def _training_rows(self) -> list[Row]:
        config = self.config
        if self.given.rows is not None:
            return self._read(self.given.rows, None, config, "training rows")
        if config.data.train is None and self.toolbox and self.toolbox.has_environments:
            return [Row("the environment's prompt")]
        if config.data.train is None:
            raise UserError(
                "There is nothing to train on. Set data.train to a file, hf:NAME or builtin:NAME."
            )
        return [
            replace(row, source=name) if name else row
            for name, source in config.data.training_sources.items()
            for row in self._read(source.path, source, config, "training rows")
        ]

    def _read(self, data: Data, source: Source | None, config: Config, what: str) -> list[Row]:
        rows, dropped = read_source(data, source, config)
        if dropped:
            self.dropped += dropped
            self.progress.say(describe_dropped(dropped, len(rows), what))
        return rows

    def _evaluator(self, name: str, rows: Sequence[Row]) -> Evaluator | LossEvaluator:
        """A set is measured as the objective measures itself, unless it has a reward or prompt of its own."""
        config, own = self.config.for_eval_set(name), self.config.data.eval_sets.get(name)
        policy, what = self.objective.policy, f"held-out {name} rows" if name else "held-out rows"
        if own and own.prompt:
            policy = policy.with_prompt(config.prompt)
        if own and (own.reward or (own.prompt and config.objective == "rl")):
            names_its_own = "functions" in own.reward or "parts" in own.reward
            inherits = config.reward.kind in ("function", "sum") and not names_its_own
            functions = self.given.reward_functions if inherits else None
            reward = self.rewards.build(config.reward, functions, config.prompt)
            return Evaluator(config, policy, rows, reward, self.rewards, what)
        return self.objective.evaluator(config, policy, rows, what)


def _applies(key: str, config: Config, own_optimizer: bool) -> bool:
    return not own_optimizer if key.startswith("optim.") else config.objective == "rl"
