"""The page of `cort report`."""

import os
from collections.abc import Sequence

from cort_jax.reports.charts import Series, chart
from cort_jax.reports.history import History
from cort_jax.reports.page import write_page
from cort_jax.reports.symptoms import warnings_for
from cort_jax.reports.verdict import QUALITY

_TRAINING = {
    "length": "Response length, tokens",
    "entropy": "Entropy, nats a token",
    "tokens_per_second": "Tokens a second",
    "constant_groups": "Share of constant groups",
    "truncated": "Share of truncated responses",
    "grad_norm": "Gradient norm",
    "kl": "KL to the starting model",
    "seconds/devices_waited": "Seconds that the devices waited",
    "margin": "DPO margin",
    "label_differs": "Share of votes overturned",
    "minority_rescued": "Overturned to the right answer",
    "majority_overturned": "Overturned to a wrong answer",
}
_BREAKDOWNS = {"pass/": "Pass rate", "reward/": "Reward part", "tools/": "Tools, for each response"}
_SCORES = ("reward", "csr", "aon", "accuracy", "loss")
_MOST_OVERTURNED = 50
_PAIRED_RESPONSES = 4


def write_report_page(path: str | os.PathLike[str], runs: Sequence[History]) -> None:
    def training(title: str, name: str) -> dict | None:
        return chart(title, [Series(run.name, index, run.curve(name)) for index, run in enumerate(runs)])

    def held_out(title: str, name: str) -> dict | None:
        return chart(
            title,
            [
                Series(run.name, index, run.curve(name, held_out=True), run.band(name))
                for index, run in enumerate(runs)
            ],
        )

    trained, evaluated = (
        sorted({name for run in runs for line in getattr(run, log) for name in line})
        for log in ("steps", "evaluations")
    )
    headlines = [
        name
        for name in evaluated
        if name.rpartition("/")[2]
        in ("csr", "aon", "accuracy", "reward", "prompt_strict", "loss", "pair_accuracy")
        and name != "reward"
    ]
    if any(name.endswith("/reward") and not name.startswith("source/") for name in evaluated):
        headlines = [name for name in headlines if "/" in name]  # the bare ones repeat the first set's
    losses = [
        Series(run.name, index, run.curve("loss"))
        for index, run in enumerate(runs)
        if not run.curve("reward")
    ]
    # Rows that are trained on are not held out, so no title may call them so.
    kind = "Evaluation" if any(name.endswith("trained_on") for name in evaluated) else "Held-out"
    sets = [name.removesuffix("quality/loops") for name in evaluated if name.endswith("/quality/loops")]
    sections = {
        "Progress": [
            training("Training reward", "reward"),
            chart("Training loss", losses),
            held_out(f"{kind} reward, with its 95% interval", "reward"),
            *(held_out(f"{kind} {name}", name) for name in headlines),
        ],
        "Quality of the answers": [
            held_out(f"{prefix.replace('/', ': ')}{title}", prefix + name)
            for prefix in sets or [""]
            for name, title in QUALITY.items()
        ],
        "Criteria, parts and sources": [
            *(
                training(f"{title}: {name.removeprefix(prefix)}", name)
                for prefix, title in _BREAKDOWNS.items()
                for name in trained
                if name.startswith(prefix)
            ),
            *(
                training(name, name)
                for name in trained
                if name.startswith("source/") and name.endswith("/reward")
            ),
        ],
        "Health and speed": [training(title, name) for name, title in _TRAINING.items()],
    }
    write_page(
        path,
        "report",
        runs=[(run, warnings_for(run), run.overturned()) for run in runs],
        sections={
            title: drawn for title, charts in sections.items() if (drawn := list(filter(None, charts)))
        },
        figure_names=[*_SCORES, *QUALITY],
        paired_responses=_PAIRED_RESPONSES,
        most_overturned=_MOST_OVERTURNED,
    )
