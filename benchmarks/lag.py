"""How much of a slow reward's wait `rollout.lag` hides, when that wait is as long as sampling."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import report
from stepper import Stepper

from cort_jax.config import load_config
from cort_jax.runs.progress import Progress
from cort_jax.training.from_python import FromPython

# Responses of one length, so that every step has the same work. LoRA lets both runs fit in memory.
SETTINGS = {
    "data": {"train": "builtin:constraints"},
    "lora": {"rank": 8},
    "rollout": {"prompts": 2, "group_size": 4, "min_new_tokens": 32, "max_new_tokens": 32},
    "engine": {"buckets": 4},
}
WARM_UP = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6)
    steps, wait = parser.parse_args().steps, 0.0

    def slow(completions: list[str], **_: Any) -> list[float]:
        time.sleep(wait)
        return list(range(len(completions)))

    with tempfile.TemporaryDirectory() as scratch, Progress() as progress:
        configs = [load_config(SETTINGS, [f"rollout.lag={lag}"]) for lag in (0, 1)]
        runs = [
            Stepper(config, FromPython(reward_functions=[slow]), Path(scratch, str(lag)), progress)
            for lag, config in enumerate(configs)
        ]
        measured = []
        for step in range(WARM_UP + steps):
            measured.append([run.take(step)[0] for run in runs])
            if step == WARM_UP - 1:
                wait = measured[-1][0]["seconds/sample"]
    names = ("seconds", "seconds/devices_waited")
    rows = [
        {"lag": lag}
        | {name: statistics.median(each[lag][name] for each in measured[WARM_UP:]) for name in names}
        for lag in (0, 1)
    ]
    hidden = (rows[0]["seconds"] - rows[1]["seconds"]) / wait
    report({"steps": rows, "wait": [{"seconds": wait, "share_hidden": hidden}]}, as_json=False)


if __name__ == "__main__":
    main()
