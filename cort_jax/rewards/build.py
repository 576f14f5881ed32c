"""From the config's `reward` section to a reward. Kinds that are slow to import wait until chosen."""

from collections.abc import Callable, Sequence
from typing import Any

from cort_jax.data.criteria import parse_rubric
from cort_jax.data.wording import PromptConfig
from cort_jax.engine.config import EngineConfig
from cort_jax.errors import UserError
from cort_jax.judges.chat import Chat
from cort_jax.judges.judge import Judge
from cort_jax.judges.reward_model import open_reward_model
from cort_jax.rewards.base import NoReward, Reward, TrainerState
from cort_jax.rewards.classifier import Classifier, ClassifierReward
from cort_jax.rewards.combined import CombinedReward, weights_by_name
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.function import Functions
from cort_jax.rewards.preference import PreferenceReward, VerifierReward
from cort_jax.tools.toolbox import Toolbox
from cort_jax.user_code import load_function


class Rewards:
    """Makes the rewards of one run. They share its `state`, and each model that they ask is opened once.

    `report` hears how far those models are. The `get_reward` of `toolbox`'s environments joins every sum.
    `for_scoring` says that the responses were written elsewhere, and that nothing is trained on them.
    """

    def __init__(
        self,
        engine: EngineConfig | None = None,
        report: Callable[[str], None] = lambda _: None,
        toolbox: Toolbox | None = None,
        *,
        for_scoring: bool = False,
    ) -> None:
        self._for_scoring = for_scoring
        self._engine, self._report, self._toolbox = engine or EngineConfig(), report, toolbox
        self._opened: dict[str, Any] = {}
        self.state = TrainerState()
        self.chats: list[Chat] = []

    @property
    def judges(self) -> list[Judge]:
        return [each for each in self._opened.values() if isinstance(each, Judge)]

    def judge(self, config: RewardConfig) -> Judge | None:
        if config.judge is None:
            return None
        if (key := config.judge.model_dump_json()) not in self._opened:
            self._opened[key] = Judge(config.judge, engine=self._engine)
            self._listen([self._opened[key].chat])
        return self._opened[key]

    def build(
        self,
        config: RewardConfig,
        functions: Sequence[Callable[..., Any]] | None = None,
        prompt: PromptConfig | None = None,
    ) -> Reward:
        """The reward that `config` names.

        Args:
            config: The `reward` section.
            functions: Python callables, after `config.functions`. They imply `kind: function` if no kind
                was given.
            prompt: The `prompt` section, so that functions and judges get the prompt as the policy saw it.
        """
        prompt = prompt or PromptConfig()
        given = [functions] if callable(functions) else list(functions or ())
        kind = "function" if given and "kind" not in config.model_fields_set else config.kind
        if config.parts and kind != "sum":
            raise UserError(f"reward.parts is for reward.kind=sum, but the kind is '{kind}'. Leave one out.")
        if kind not in ("function", "sum"):
            if given or config.functions:
                raise UserError(
                    f"Reward functions were given, but reward.kind is '{kind}', which would not call them. "
                    f"Set reward.kind=function, or add them to it with reward.kind=sum reward.parts=[{kind}]."
                )
            if config.weights or (config.standardize and kind != "rubric"):
                raise UserError(
                    f"reward.weights and reward.standardize need several parts, but reward.kind is '{kind}'. "
                    "Set reward.parts or reward.functions, and leave the kind out."
                )
            return self._built_in(config, prompt)
        named = [load_function(spec, "Reward function") for spec in config.functions]
        toolbox, from_environments = self._toolbox, self._toolbox.reward_functions if self._toolbox else []
        if not (named or given or config.parts or from_environments):
            raise UserError(
                f"The {kind} reward has no functions. "
                'Set reward.functions=["file.py:name"], or pass --function file.py:name to cort score.'
            )
        parts: dict[str, Reward] = {
            name: self._built_in(config.model_copy(update={"kind": name}), prompt) for name in config.parts
        }
        has_environments = toolbox is not None and toolbox.has_environments
        own = Functions(
            [*named, *given, *from_environments],
            prompt,
            self.state,
            config.parts,
            has_environments,
            config.function_seconds,
        )
        weights = config.weights
        if weights and isinstance(weights, tuple):  # as in TRL, a list leaves the environments out
            weights += (1.0,) * len(from_environments)
        return CombinedReward(parts, own, weights_by_name(weights, [*parts, *own.names]))

    def _built_in(self, config: RewardConfig, prompt: PromptConfig) -> Reward:
        if config.kind in ("outcome", "process", "hybrid"):
            from cort_jax.rewards.supervised import SupervisedReward

            weight = {"outcome": 0.0, "process": 1.0, "hybrid": config.process_weight}[config.kind]
            return SupervisedReward(weight, strict=config.process_mode == "strict")
        if config.kind == "none":
            return NoReward()
        if config.kind == "verifier":
            return VerifierReward(config.verifier_weights)
        if config.kind == "preference" and config.model is not None:
            if config.model not in self._opened:
                self._opened[config.model] = open_reward_model(config.model, self._engine)
                self._listen(self._opened[config.model].chats)
            return PreferenceReward(self._opened[config.model], config.comparisons, prompt)
        if config.kind == "classifier" and config.model is not None:
            if config.model not in self._opened:
                self._opened[config.model] = Classifier(config.model, self._engine)
            return ClassifierReward(self._opened[config.model], prompt)
        if config.kind == "substance" and config.substance_model is not None:
            from cort_jax.rewards.substance import LanguageModel, SubstanceReward

            if (key := f"substance {config.substance_model}") not in self._opened:
                self._opened[key] = LanguageModel(config.substance_model, self._engine)
            shared = parse_rubric(config.global_rubric, in_prompt=False, own=config.own_checkers())
            return SubstanceReward(self._opened[key], prompt, shared)
        if config.votes:
            from cort_jax.rewards.voting import VotingReward

            return VotingReward(config)
        from cort_jax.rewards.rubric import RubricReward

        return RubricReward(config, self.judge(config), prompt, for_scoring=self._for_scoring)

    def _listen(self, chats: Sequence[Chat]) -> None:
        for chat in chats:
            chat.report = self._report
        self.chats += chats
