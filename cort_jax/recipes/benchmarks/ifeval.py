"""The four standard figures of IFEval (arXiv 2311.07911), which IFBench (arXiv 2507.02833) also uses."""

import math

import numpy as np

from cort_jax.data.rows import Criterion
from cort_jax.rewards.base import Group
from cort_jax.terminal import warn
from cort_jax.time_limit import Overdue
from cort_jax.user_code import describe_error
from cort_jax.verifiers import constraints
from cort_jax.verifiers.thinking import visible_text

PREFIXES = ("ifeval/", "ifbench/")
BY_INSTRUCTION = ("ifeval/instruction_", "ifbench/instruction_")


def ifeval_metrics(group: Group, own: constraints.OwnCheckers) -> dict[str, list[float]]:
    """An observation for each response, or for each instruction of each. None for a row in another form.

    A row with one of IFBench's checks reports under `ifbench/`, and any other under `ifeval/`.
    An instruction whose checker raises counts as not met, so that the figures stay those of the whole set.
    """
    row, metrics = group.row, {}
    if not row.has_instruction_ids:
        return {}
    built_in = [each.check for each in row.rubric if constraints.is_built_in(each.check, own)]
    name = "IFEval" if set(constraints.ids_of("ifbench")).isdisjoint(built_in) else "IFBench"
    prefix = name.lower()
    errors: dict[str, str] = {}

    def verdict(criterion: Criterion, text: str, loose: bool) -> float:
        check = criterion.check or ""
        try:
            return float(
                constraints.passes(check, criterion.args, text, loose=loose, own=own, prompt=row.prompt)
            )
        except Overdue:
            raise
        except Exception as error:  # one response must not end a long run
            errors.setdefault(check, describe_error(error))
            return math.nan

    texts = [visible_text(response.text) for response in group.responses]
    raised = np.zeros(len(texts), bool)
    for mode in ("strict", "loose"):
        verdicts = np.array([[verdict(each, text, mode == "loose") for each in row.rubric] for text in texts])
        raised |= np.isnan(verdicts).any(1)
        met = np.nan_to_num(verdicts)
        metrics[f"{prefix}/prompt_{mode}"] = met.min(1).tolist()
        metrics[f"{prefix}/instruction_{mode}"] = met.ravel().tolist()
    for check, error in errors.items():
        warn(f"{row.place}: {name}'s figures count '{check}' as not met, since its checker raised {error}")
    return metrics | {f"{prefix}/checker_errors": raised.astype(float).tolist()}
