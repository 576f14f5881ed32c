"""How often CoRE's label is right beside the vote's, on saved roll-outs, over `mix` and the temperature.

A file needs `responses`, `mean_logprobs` and `answer`, as `cort eval --out` writes them. The best of twelve
settings flatters CoRE on the questions that chose it, so `--choose-on` chooses it on another file.
"""

import itertools

import harness
import numpy as np

from cort_jax.data.sources import load_rows
from cort_jax.intervals import mean_interval
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig

# Pairs of `mix` and temperature; None ignores confidence. The defaults come first, so they win a tie.
SETTINGS = list(itertools.product((0.5, 0.0, 1.0), (0.25, 1.0, 0.05, None)))


def read_groups(path: str) -> list[Group]:
    return [
        Group(
            row,
            [
                Response(text, mean_logprob=c)
                for text, c in zip(row.responses, row.mean_logprobs, strict=True)
            ],
        )
        for row in load_rows(path)
    ]


def observe(groups: list[Group], metric: str, **settings: object) -> np.ndarray:
    """A metric's mean for each question."""
    scores = Rewards().build(RewardConfig.model_validate(settings))(groups)
    return np.array([np.mean(each.metrics[metric]) for each in scores])


def core_is_right(groups: list[Group], mix: float, temperature: float | None) -> np.ndarray:
    confidence = {"confidence_temperature": temperature} if temperature else {"use_confidence": False}
    return observe(groups, "label_accuracy", kind="consensus", mix=mix, **confidence)


def interval(values: np.ndarray, *, share: bool) -> str:
    return "{:.3f} to {:.3f}".format(*mean_interval(values.tolist(), share=share))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("file")
    parser.add_argument("--choose-on", metavar="FILE", help="roll-outs of other questions")
    options = parser.parse_args()
    groups = read_groups(options.file)
    others = read_groups(options.choose_on) if options.choose_on else []
    if shared := sum(other.row.prompt in [each.row.prompt for each in groups] for other in others):
        parser.error(f"{shared} questions are in both files.")
    vote, share = (
        observe(groups, metric, kind="majority") for metric in ("label_accuracy", "majority_share")
    )
    baselines = {"one sample": observe(groups, "accuracy", kind="majority"), "vote": vote}
    grid = []
    for mix, temperature in SETTINGS:
        right = core_is_right(groups, mix, temperature)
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
    if others:
        for row, setting in zip(grid, SETTINGS, strict=True):
            row["on_the_others"] = core_is_right(others, *setting).mean()
        tables["chosen"] = [max(grid, key=lambda row: row["on_the_others"])]
    harness.report(tables, as_json=options.json)


if __name__ == "__main__":
    main()
