"""What the starting model is asked, for the anchor and for rehearsal."""

from typing import NamedTuple

from cort_jax.algorithms.model import Model
from cort_jax.data.rows import Criterion
from cort_jax.data.wording import shown_criteria, with_only
from cort_jax.engine.stream import Tokens
from cort_jax.rewards.editable import beyond_edits
from cort_jax.rewards.rubric import RubricReward
from cort_jax.rollouts.rollout import Rollout


class StartingPrompt(NamedTuple):
    """`asked` are the criteria that it keeps because no edit meets them."""

    tokens: Tokens
    asked: list[Criterion]


def starting_prompt(rollout: Rollout, model: Model, rehearsed: RubricReward | None) -> StartingPrompt:
    """The criteria-free prompt, or the sampled one where the row has no such form.

    If a rubric is `rehearsed`, the criteria that no edit meets stay in. Training on answers that were never
    asked for them would teach the policy to ignore them.
    """
    row, config = rollout.row, model.config.prompt
    shown = shown_criteria(row, config)
    asked = [each for each in beyond_edits(rehearsed, row) if each in shown] if rehearsed and shown else []
    if not asked:
        return StartingPrompt(rollout.prompt_without_criteria or rollout.prompt_tokens, [])
    renderer = model.policy.renderer
    text = renderer.text(with_only(row, asked, config), row.place, row)
    return StartingPrompt(renderer.encode([(text, None, None)])[0].sampled, asked)
