"""How often CoRE's label is right beside the vote's, on saved roll-outs, over `mix` and the temperature.

The file needs `responses`, `mean_logprobs` and `answer`, as `cort eval --out` writes them.
"""

import itertools

import harness
import numpy as np

from cort_jax.data.sources import load_rows
from cort_jax.intervals import mean_interval
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig

MIXES, TEMPERATURES = (0.0, 0.5, 1.0), (0.05, 0.25, 1.0, None)


def observe(groups: list[Group], metric: str, **settings: object) -> np.ndarray:
    """A metric's mean for each question."""
    scores = Rewards().build(RewardConfig.model_validate(settings))(groups)
    return np.array([np.mean(each.metrics[metric]) for each in scores])


def interval(values: np.ndarray, *, share: bool) -> str:
    return "{:.3f} to {:.3f}".format(*mean_interval(values.tolist(), share=share))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("file")
    options = parser.parse_args()
    groups = [
        Group(
            row,
            [
                Response(text, mean_logprob=c)
                for text, c in zip(row.responses, row.mean_logprobs, strict=True)
            ],
        )
        for row in load_rows(options.file)
    ]
    vote, share = (
        observe(groups, metric, kind="majority") for metric in ("label_accuracy", "majority_share")
    )
    baselines = {"one sample": observe(groups, "accuracy", kind="majority"), "vote": vote}
    grid = []
    for mix, temperature in itertools.product(MIXES, TEMPERATURES):
        confidence = {"confidence_temperature": temperature} if temperature else {"use_confidence": False}
        right = observe(groups, "label_accuracy", kind="consensus", mix=mix, **confidence)
        grid.append(
            {
                "mix": mix,
                "temperature": temperature,
                "accuracy": right.mean(),
                "interval": interval(right, share=True),
                "minus_vote": (right - vote).mean(),
                "paired_interval": interval(right - vote, share=False),
                "rescued": int((right > vote).sum()),
                "overturned": int((right < vote).sum()),
            }
        )
    tables = {
        "questions": [
            {"count": len(groups), "majority_share": share.mean(), "contested": (share <= 0.5).mean()}
        ],
        "baselines": [
            {"label": name, "accuracy": right.mean(), "interval": interval(right, share=True)}
            for name, right in baselines.items()
        ],
        "core": grid,
    }
    harness.report(tables, as_json=options.json)


if __name__ == "__main__":
    main()
