"""HealthBench's scores by tag, as OpenAI's simple-evals computes them."""

import numpy as np

from cort_jax.data.criteria import parse_tags
from cort_jax.data.fields import plain_name
from cort_jax.data.rows import Row
from cort_jax.rewards.base import Scores

PREFIX = "healthbench/"


def healthbench_metrics(row: Row, scores: Scores) -> dict[str, list[float]]:
    """Each response's points as a share of the positive points, unclipped; NaN if it is unscorable.

    An example's tag takes the score on all its criteria. A criterion's tag takes the score on the criteria
    that have it, unless they are all penalties. A row without tags has no such metrics.
    """
    columns = {plain_name(name): value for name, value in row.columns.items()}
    example_tags = parse_tags(columns.get("example_tags"))
    criterion_tags = dict.fromkeys(tag for criterion in row.rubric for tag in criterion.tags)
    if not (example_tags or criterion_tags) or "verdicts" not in scores.details:
        return {}
    # None, for a missing verdict, becomes NaN. The global rubric's verdicts come after the row's own.
    met = np.array([verdicts[: len(row.rubric)] for verdicts in scores.details["verdicts"]], float)
    weights = np.array([criterion.weight for criterion in row.rubric])
    points = dict.fromkeys(("overall_score", *example_tags), weights) | {
        tag: weights * [tag in criterion.tags for criterion in row.rubric] for tag in criterion_tags
    }
    return {
        PREFIX + tag: ((met * each).sum(1) / possible).tolist()
        for tag, each in points.items()
        if (possible := each[each > 0].sum())
    }
