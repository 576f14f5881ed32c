"""`cort check`: all that `cort train` checks before it loads weights, and what it would train on."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from cort_jax.algorithms.config import ParallelConfig
from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config
from cort_jax.data.contrast import contrast_fault
from cort_jax.data.row_problems import listing_bad_rows
from cort_jax.data.rows import Row
from cort_jax.instruments.trial_rewards import try_reward_functions
from cort_jax.rollouts.rollout import Example
from cort_jax.runs.folder import RunFolder
from cort_jax.runs.progress import Progress
from cort_jax.runs.storage import is_remote
from cort_jax.training.default_folder import with_folder
from cort_jax.training.from_python import FromPython
from cort_jax.training.holdout import Split
from cort_jax.training.resuming import resumed
from cort_jax.training.setup import Setup

_PERCENTILES = {"least": 0, "median": 50, "90%": 90, "99%": 99, "most": 100}
_PLACES_SHOWN = 10


def check(config: Config) -> None:
    """It writes no file, and needs none of the run's devices, hosts or bucket."""
    with Progress() as progress:
        given, split = FromPython(), None
        config = with_folder(config, given)
        if not is_remote(config.run.dir):
            folder = RunFolder(config.run.dir)
            config = resumed(config, given, folder, progress.say)
            split = Split.stored_in(folder)
        here = config.model_copy(update={"parallel": ParallelConfig()}).changed("engine", attention="auto")
        with listing_bad_rows():
            setup = Setup(here, given, datetime.now, progress, split)
        for judge in setup.rewards.judges:
            judge.check_threshold()
        examples = setup.objective.examples
        steps = setup.config.run.steps
        files = setup.objective.policy.files
        lines = [*_listed("Dropped by the transform", setup.dropped)]
        for name in config.data.training_sources or [""]:  # an environment may give every prompt
            rows = [row for row in setup.rows if not name or row.source == name]
            kept = [each for each in examples if not name or each.row.source == name]
            lines += _describe(f"Training {name}".strip(), rows, kept, setup.objective.policy)
            lines += try_reward_functions(setup, setup.config, setup.objective.policy, kept)
        for name, evaluator in setup.evaluators.items():
            rows = setup.held_out[name][: config.for_eval_set(name).eval.limit]
            own, policy = setup.config.for_eval_set(name), setup.objective.policy
            if own.prompt != config.prompt:
                policy = policy.with_prompt(own.prompt)
            lines += _describe(f"Held-out {name}".strip(), rows, evaluator.examples, policy)
            lines += try_reward_functions(setup, own, policy, evaluator.examples)
        passes = steps * config.rollout.prompts / len(examples)
        stops = [*(files.tokenizer.decode([token]) for token in files.stop_ids), *config.rollout.stop]
        lines += [
            "",
            f"Sampling stops at {', '.join(map(repr, stops)) or 'the length limit only'}.",
            f"{steps:,} steps of {config.rollout.prompts:,} prompts are {passes:,.2f} epochs.",
            "No mistake found.",
        ]
        progress.say("\n".join(lines))


def _describe(title: str, rows: Sequence[Row], examples: Sequence[Example], policy: Policy) -> Iterator[str]:
    kept = {each.row.place for each in examples}
    count = sum(row.place in kept for row in rows)
    turns = f", with {len(examples):,} turns to learn" * (len(examples) > count)
    yield f"\n{title}: {count:,} of {len(rows):,} rows{turns}"
    yield from _listed("Would be skipped", [row.place for row in rows if row.place not in kept])
    for what, lengths in (
        ("Prompt", [len(each.prompt.sampled) for each in examples]),
        ("Response", [len(target) for each in examples for target in each.targets]),
    ):
        if lengths:
            figures = np.percentile(lengths, list(_PERCENTILES.values()), method="nearest")
            yield f"{what} tokens: " + ", ".join(
                f"{n} {x:,}" for n, x in zip(_PERCENTILES, figures, strict=True)
            )
    if examples:
        yield from _as_the_model_sees(_after_reset(examples[0], policy), policy.files.tokenizer)
        yield from _both_prompts(examples, policy.files.tokenizer)


def _after_reset(example: Example, policy: Policy) -> Example:
    """With what an environment adds to the prompt."""
    group = policy.collector.begin_unsampled(example, 1)
    for episode in group.episodes:
        episode.finish()
    return group.example


def _as_the_model_sees(example: Example, tokenizer: Any) -> Iterator[str]:
    """Decoded from the tokens, so that BOS and the stop token show."""
    prompt, *wholes = (
        tokenizer.decode([*example.prompt.sampled, *target], clean_up_tokenization_spaces=False)
        for target in ((), *example.targets)
    )
    yield f"The first prompt:\n{prompt}"
    for name, whole in zip(("chosen ", "rejected ") if len(wholes) == 2 else ("",), wholes, strict=False):
        yield f"Its {name}target:\n{whole[len(prompt) :]}"


def _both_prompts(examples: Sequence[Example], tokenizer: Any) -> Iterator[str]:
    """The prompts with and without criteria, for the first row that has both, and their faults."""
    paired = [each for each in examples if each.prompt.without_criteria is not None]
    if paired or any(each.row.rubric for each in examples):
        yield f"Rows with a criteria-free prompt: {len(paired):,} of {len(examples):,}"
    for row, prompt, _ in paired[:1]:
        for title, tokens in (("with", prompt.with_criteria), ("without", prompt.without_criteria)):
            if tokens == examples[0].prompt.sampled and title == "with":
                yield "With its criteria, the first row's prompt is the one above."
            else:
                text = tokenizer.decode(list(tokens or ()), clean_up_tokenization_spaces=False)
                yield f"The prompt {title} its criteria ({row.place}):\n{text}"
    places: dict[str, list[str]] = {}
    for row, prompt, _ in paired:
        if fault := contrast_fault(row, prompt.with_criteria, prompt.without_criteria):
            places.setdefault(fault.title, []).append(row.place)
    for title, found in places.items():
        yield from _listed(f"Warning, {title}", found)


def _listed(title: str, places: Sequence[str]) -> Iterator[str]:
    if places:
        yield f"{title}: {len(places):,}"
        yield from (f"  {place}" for place in places[:_PLACES_SHOWN])
    if len(places) > _PLACES_SHOWN:
        yield f"  and {len(places) - _PLACES_SHOWN:,} more"
