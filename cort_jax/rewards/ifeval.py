"""IFEval's four standard figures (arXiv 2311.07911)."""

from cort_jax.rewards.base import Group
from cort_jax.verifiers import constraints
from cort_jax.verifiers.thinking import visible_text

BY_INSTRUCTION = "ifeval/instruction_"


def ifeval_metrics(group: Group, own: constraints.OwnCheckers) -> dict[str, list[float]]:
    """An observation for each response, or for each instruction of each. None for a row in another form."""
    if not group.row.ifeval:
        return {}
    metrics = {}
    texts = [visible_text(response.text) for response in group.responses]
    for mode in ("strict", "loose"):
        try:
            verdicts = [
                [
                    float(
                        constraints.passes(each.check or "", each.args, text, loose=mode == "loose", own=own)
                    )
                    for each in group.row.rubric
                ]
                for text in texts
            ]
        except Exception:  # a rubric reward counts and logs a checker's errors
            return {}
        metrics[f"ifeval/prompt_{mode}"] = [min(each) for each in verdicts]
        metrics[f"{BY_INSTRUCTION}{mode}"] = [verdict for each in verdicts for verdict in each]
    return metrics
