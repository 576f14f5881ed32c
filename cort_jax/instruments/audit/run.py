"""Reads a config as training would, samples the starting model, and writes the audit's findings."""

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import jax

from cort_jax.algorithms.policy import Policy
from cort_jax.config import Config, load_config
from cort_jax.data.row_problems import listing_bad_rows
from cort_jax.data.writers import check_not_an_input, check_output, replacing, to_json
from cort_jax.errors import UserError
from cort_jax.instruments.audit.findings import findings_of
from cort_jax.instruments.audit.scoring import Scorer
from cort_jax.instruments.audit.summary import cured_command, cures_by_text, headline, summary
from cort_jax.instruments.audit.trials import run_trials
from cort_jax.reports.page import check_page, write_page
from cort_jax.rewards.base import Response
from cort_jax.rewards.combined import check_rows
from cort_jax.rollouts.rollout import Example
from cort_jax.runs.load import WeightSource
from cort_jax.runs.progress import Progress
from cort_jax.training.from_python import FromPython
from cort_jax.training.setup import Setup

_SAMPLES = 4
_LONG_TOKENS = 128
_MOST_CPU_TOKENS = 256


def audit(
    path: Path,
    overrides: Sequence[str],
    rows: int,
    samples: int | None,
    json_file: Path | None,
    page: Path | None,
) -> dict[str, Any]:
    """Prints the findings and returns them. It touches no run's folder."""
    config = load_config(path, overrides)
    if config.objective != "rl":
        raise UserError(f"{path}: objective={config.objective} has no reward to audit. Use `cort check`.")
    if config.rollout.agent:
        raise UserError(f"{path}: an agent asks for its own responses, so no cheat can be put to it.")
    _check_outputs(config, path, json_file, page)
    with Progress() as progress:
        with listing_bad_rows():
            setup = Setup(
                config.changed("parallel", processes=1, process=0), FromPython(), datetime.now, progress
            )
        config = setup.config
        if config.reward.kind == "none":
            raise UserError(f"{path}: this run has no reward to audit. Set reward.kind, or use `cort check`.")
        policy = setup.objective.policy
        reward = setup.rewards.build(config.reward, None, config.prompt)
        check_rows(reward, setup.rows)  # so that functions get the columns that they get in training
        for judge in setup.rewards.judges:
            judge.check_threshold()
        examples = _chosen(setup.objective.examples, rows, config.run.seed)
        scorer = Scorer(config, policy, reward)
        sampled = config if samples else _sized_for_a_cpu(scorer, progress)
        responses = sample_responses(sampled, policy, examples, samples or _default_samples(scorer), progress)
        result = findings_of(scorer, run_trials(scorer, examples, responses, progress.doing))
        progress.usage(setup.rewards.chats)
        arguments = [str(path), *overrides]
        progress.say("\n".join(summary(result, arguments)))
    if json_file is not None:
        with replacing(json_file) as file:
            file.write(json.dumps(to_json(result), indent=1) + "\n")
    if page is not None:
        command = cured_command(result, arguments)
        write_page(
            page,
            "audit",
            result=result,
            headline=headline(result),
            cures=cures_by_text(result),
            command=command,
        )
    return result


def _check_outputs(config: Config, path: Path, json_file: Path | None, page: Path | None) -> None:
    if page is not None:
        check_page(page)
    if json_file is None:
        return
    if json_file.suffix.lower() != ".json":
        raise UserError(f"{json_file}: --json writes JSON. Give it a name that ends in .json.")
    sources = [*config.data.training_sources.values(), *config.data.eval_sets.values()]
    check_output(json_file, source=path)
    for source in sources:
        check_not_an_input(json_file.expanduser(), source.path)


def _default_samples(scorer: Scorer) -> int:
    config = scorer.config
    if config.reward.votes:  # a vote among fewer responses would look weaker than it is
        return config.rollout.group_size
    # Where code decides, the verdict does not rest on the model's responses, and long ones are slow.
    return _SAMPLES // 2 if scorer.is_checked and config.rollout.max_new_tokens > _LONG_TOKENS else _SAMPLES


def _sized_for_a_cpu(scorer: Scorer, progress: Progress) -> Config:
    config = scorer.config
    is_slow = jax.default_backend() == "cpu" and config.rollout.max_new_tokens > _MOST_CPU_TOKENS
    if not (scorer.is_checked and is_slow):
        return config
    progress.say(
        f"To be quick on a CPU, responses are cut off at {_MOST_CPU_TOKENS} tokens. "
        "With --samples, they run to rollout.max_new_tokens."
    )
    return config.changed("rollout", max_new_tokens=_MOST_CPU_TOKENS)


def _chosen(examples: Sequence[Example], count: int, seed: int) -> list[Example]:
    """At random, and from each source of a mixture in turn."""
    by_source: dict[str | None, list[Example]] = defaultdict(list)
    for example in random.Random(seed).sample(list(examples), len(examples)):
        by_source[example.row.source].append(example)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*by_source.values()))), count))


def sample_responses(
    config: Config, policy: Policy, examples: Sequence[Example], samples: int, progress: Progress
) -> list[Sequence[Response]]:
    """The weights are freed on return, before a judge loads its own."""
    progress.doing("downloading or reading the weights")
    decoder = WeightSource(config, policy, None).weights(0, config.engine.compute_type)
    progress.doing(f"sampling {samples} responses to each of {len(examples)} rows")
    sampling = policy.sampling(config.rollout.temperature, config.rollout.max_new_tokens)
    rollouts = dict(
        policy.collector.respond(decoder, examples, samples, sampling, (0, 0, 0, config.run.seed))
    )
    return [rollouts[index].group.responses for index in range(len(examples))]
