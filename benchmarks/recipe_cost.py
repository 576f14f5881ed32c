"""A step of the default recipe beside one of GRPO, in turns, on the same responses.

The learning rate is 0, so both sample from the starting weights. Compiling is not counted.
"""

import tempfile
from pathlib import Path

from harness import parser, report
from stepper import Stepper

from cort_jax.config import load_config
from cort_jax.runs.progress import Progress
from cort_jax.training.from_python import FromPython

CONFIG = Path(__file__).parent.parent / "configs" / "questions.yaml"
ARMS = {"GRPO": ["credit.kind=uniform"], "default": []}
SHARED = ["optim.lr=0", "rollout.temperature=0.8"]
PHASES = ("sample", "replay", "update")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--steps", type=int, default=3, help="timed steps")
    options = arguments.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder, Progress() as progress:
        steppers = {
            arm: Stepper(load_config(CONFIG, [*SHARED, *own]), FromPython(), Path(folder, arm), progress)
            for arm, own in ARMS.items()
        }
        for step in range(options.steps):
            for arm, stepper in steppers.items():
                compiles = progress.compiles
                metrics, _ = stepper.take(step)
                if progress.compiles > compiles:
                    metrics, _ = stepper.take(step)
                phases = {phase: metrics[f"seconds/{phase}"] for phase in PHASES}
                rows.append(
                    {"arm": arm, "seconds": metrics["seconds"], **phases, "tokens": metrics["tokens"]}
                )
    totals = {arm: sum(row["seconds"] for row in rows if row["arm"] == arm) for arm in ARMS}
    ratio = {"default over GRPO": totals["default"] / totals["GRPO"]}
    report({"each_step": rows, "total_seconds": [totals | ratio]}, as_json=options.json)


if __name__ == "__main__":
    main()
