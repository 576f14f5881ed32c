"""A model in the user's hands. The trainer and its credit rules use the same calls."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cort_jax.algorithms.config import AlgorithmConfig
from cort_jax.algorithms.losses import PolicyLoss
from cort_jax.algorithms.model_arguments import (
    as_examples,
    as_prompt_tokens,
    as_rollouts,
    as_seed,
    check_lengths,
    check_sampling,
)
from cort_jax.algorithms.policy import Policy, temperature_of
from cort_jax.algorithms.token_advantages import advantages_by_token
from cort_jax.data.writers import FilePath
from cort_jax.engine.stream import TokenGroup
from cort_jax.errors import UserError, suggest
from cort_jax.kernels.loss import LOSS_PRESETS
from cort_jax.models.decoder import Decoder
from cort_jax.models.saving import save_decoder
from cort_jax.models.weights import as_params, with_params
from cort_jax.rollouts.rollout import Rollout

_SAMPLING_SEED_TAG = 1  # keeps these random numbers apart from those of evaluation (0) and shuffling (2)


class Model:
    """A language model that samples, scores and gives gradients. `load` returns one.

    Attributes:
        params: The trained weights, as a dict of float32 arrays that Optax takes. Assign it to change them.
            Under LoRA it holds the adapter alone. A name with `layers` in it is a stack of layers'
            weights, along its first axis.
        step: How many training steps the weights have had; 0 for a model that is no run.
        tokenizer: Its `transformers` tokenizer.
    """

    def __init__(
        self,
        policy: Policy,
        config: AlgorithmConfig,
        decoder: Decoder,
        load_start: Callable[[Any], Decoder],
        *,
        seed: int = 0,
        step: int = 0,
    ) -> None:
        """`load_start(dtype)` gives the weights that training began with. `seed` is the run's."""
        self.policy, self.config, self.seed, self.step = policy, config, seed, step
        self.tokenizer, self._load_start = policy.files.tokenizer, load_start
        self.decoder = decoder

    def __repr__(self) -> str:
        return f"Model({self.config.model.name!r}, step={self.step})"

    def sample(
        self,
        prompts: Sequence[Any],
        *,
        n: int = 1,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | tuple[int, int] = 0,
        on_finished: Callable[[int, Rollout], Any] | None = None,
    ) -> list[Rollout]:
        """Samples responses, and returns one `Rollout` for each prompt.

        Args:
            prompts: Each is a string, a list of messages, or a row as a dict, whose criteria are then
                added to its prompt as in training.
            n: Responses to each prompt.
            max_new_tokens: Defaults to `rollout.max_new_tokens`.
            temperature: 0 is greedy. Defaults to `rollout.temperature`.
            seed: The same seed gives the same responses, so give each step its own. Training uses the
                number of steps taken, and `(step, round)` when it resamples.
            on_finished: Is called with a prompt's index and its rollout as soon as that is whole.
        """
        rollout = self.config.rollout
        limit = rollout.max_new_tokens if max_new_tokens is None else max_new_tokens
        temperature = rollout.temperature if temperature is None else temperature
        check_sampling(n, limit, temperature)
        examples = as_examples(prompts, self.policy, self.config, limit)
        sampling = self.policy.sampling(temperature, limit)
        key = self.sampling_seed(seed)
        finished = self.policy.collector.respond(self.decoder, examples, n, sampling, key, self.step)
        rollouts = {}
        for index, each in finished if examples else ():
            rollouts[index] = replace(each, weights_id=self.weights_id)
            if on_finished:
                on_finished(index, rollouts[index])
        return [rollouts[index] for index in range(len(examples))]

    def logprobs(
        self, rollouts: Sequence[Rollout], *, prompts: Sequence[Any] | None = None
    ) -> list[list[np.ndarray]]:
        """Each token's log-probability under the present weights, as `[rollout][response]` of `[T]`.

        Args:
            rollouts: From `sample`. Their own temperature applies.
            prompts: One for each rollout, to score the same responses after another prompt. Each is as in
                `sample`, or a list of token ids.
        """
        rollouts = as_rollouts(rollouts)
        contexts = as_prompt_tokens(prompts, rollouts, self.policy, self.config)
        groups = [TokenGroup(prompt, each.tokens) for prompt, each in zip(contexts, rollouts, strict=True)]
        return self.policy.logprobs(self.decoder, groups, temperature_of(rollouts))

    def divergences(
        self,
        rollouts: Sequence[Rollout],
        *,
        prompts: Sequence[Any] | None = None,
        other_prompts: Sequence[Any],
    ) -> list[list[np.ndarray]]:
        """How much a change of prompt changes the whole prediction at each token, as `logprobs` lays it out.

        The values are Jensen–Shannon divergences, from 0 to ln 2. List a rollout several times in a row to
        compare several pairs of prompts; a prompt that those share is computed once.

        Args:
            rollouts: From `sample`.
            prompts: As in `logprobs`; the rollouts' own by default.
            other_prompts: The same, for the other side.
        """
        rollouts = as_rollouts(rollouts)
        sides = [
            as_prompt_tokens(each, rollouts, self.policy, self.config) for each in (prompts, other_prompts)
        ]
        comparisons = list(zip(*sides, (each.tokens for each in rollouts), strict=True))
        found = self.policy.divergences(self.decoder, comparisons, temperature_of(rollouts))
        return [[values[:, 0] for values in own] for own in found]

    def gradients(
        self, rollouts: Sequence[Rollout], advantages: Any, *, loss: str | Callable[..., Any] = "grpo"
    ) -> tuple[dict[str, jax.Array], dict[str, float]]:
        """The loss's gradient, with the structure of `params`, and metrics such as `loss` and `grad_norm`.

        The gradient is not clipped. The config's `loss.kl_coef`, `loss.aggregate` and clip range apply.

        Args:
            rollouts: From `sample`. If the weights have changed since, the ratio is taken to their `logp`.
                In bfloat16 the sampler's values can be off by more than GSPO's clip range, so replace them
                with those of `logprobs` before the first update.
            advantages: `advantages[rollout][response]` is a number, or `[T]` with one for each token.
            loss: `grpo`, `dr_grpo`, `dapo`, `gspo` or `cispo`; or a function, as for `loss.function`.
        """
        self.config.check_trainable()
        if not callable(loss) and loss not in LOSS_PRESETS:
            raise UserError(f"{loss!r} is not a loss. {suggest(str(loss), LOSS_PRESETS)}")
        if not (rollouts := as_rollouts(rollouts)):
            raise UserError("Model.gradients was given no rollouts. Give it those from `sample`.")
        check_lengths(rollouts)
        if any(rollout.branches for rollout in rollouts):
            raise UserError(
                "An agent rewrote its history, so a response is several sequences, and `advantages` covers "
                "only the last. Train it with cort_jax.train."
            )
        config = self.config.loss.model_copy(update={} if callable(loss) else {"kind": loss})
        limit = max(rollout.max_new_tokens for rollout in rollouts)
        objective = PolicyLoss(config, limit, self.policy, self.reference, loss if callable(loss) else None)
        by_token = advantages_by_token(rollouts, advantages, "`advantages` has")
        groups = objective.prepare(rollouts, by_token, None)
        for index, rollout in enumerate(rollouts):
            if rollout.weights_id is not self.weights_id:
                groups[index] = groups[index]._replace(old_logp=rollout.logp)
        grads, sums = objective.gradients(self.decoder, groups)
        total, norm = self.policy.passes.total(grads)
        return as_params(total), {"loss": sums["loss"], "grad_norm": norm, **objective.token_metrics(sums)}

    def save(self, folder: FilePath) -> Path:
        """Writes a folder that `transformers` and `load` open, in float32 and with any adapter merged in.

        Args:
            folder: A new or empty folder.
        """
        return save_decoder(self.policy.files, self.decoder, folder, self.config.prompt.template_file_text())

    @property
    def start(self) -> "Model":
        """The frozen model that training began with, to sample from or score with. It loads on first use."""
        reference = self.reference()
        start = Model(self.policy, self.config, reference, self._load_start, seed=self.seed)
        start._reference = reference
        return start

    @property
    def params(self) -> dict[str, jax.Array]:
        self.config.check_trainable()
        self._user_holds_weights = True
        return as_params(self.decoder)

    @params.setter
    def params(self, params: Mapping[str, Any]) -> None:
        self.config.check_trainable()
        self.decoder = with_params(self.decoder, params)
        self._user_holds_weights = True

    # The rest is for the trainer.

    def sampling_seed(self, seed: int | tuple[int, int]) -> tuple[int, ...]:
        return (_SAMPLING_SEED_TAG, *as_seed(seed), self.seed)

    @property
    def decoder(self) -> Decoder:
        """All the weights, frozen ones included."""
        return self._decoder

    @decoder.setter
    def decoder(self, decoder: Decoder) -> None:
        self._decoder, self.weights_id, self._user_holds_weights = decoder, object(), False

    def reusable_decoder(self) -> Decoder:
        """Weights whose memory an update may overwrite: a copy, if a user's function may still hold them."""
        if not self._user_holds_weights:
            return self.decoder
        return with_params(self.decoder, jax.tree.map(jnp.copy, as_params(self.decoder)))

    def reference(self) -> Decoder:
        """The frozen starting weights. They are loaded when first needed."""
        return self._reference

    def starting_weights(self) -> Decoder:
        """`reference`, for a brief use: weights that it has to load are not kept."""
        if not self.step:
            return self.decoder
        return self._reference if "_reference" in vars(self) else self._load_reference()

    @functools.cached_property
    def _reference(self) -> Decoder:
        return self._load_reference()

    def _load_reference(self) -> Decoder:
        if self.config.lora.rank:
            return self.policy.passes.without_adapter(self.decoder)
        return self._load_start(self.config.engine.compute_type)
