"""`cort plan` beside XLA's compiler for one T4 or RTX 4090, under the overrides that the plan prints.

It needs no GPU, and nothing runs. The status is 1 if a run does not fit, or if the plan is over 15% off.
"""

import argparse
import sys

from h100 import CONFIGS, LIMITS, check_plan
from harness import report
from offline import gpus, load_compiler

from cort_jax.bench.workload import SHAPES
from cort_jax.config import load_config
from cort_jax.instruments.plan import budget_on, find_accelerator
from cort_jax.training.fitting import find_fit

CONFIG = "cort/grpo.yaml"
LENGTHS = ("prompt.max_tokens=1024", "rollout.max_new_tokens=2048", "rollout.prompts=4")
CASES = {"t4": ("qwen3-4b", ()), "rtx4090": ("qwen3-8b", ("lora.rank=16", "model.quantize=int4"))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", choices=CASES, help="only this one")
    parser.add_argument("--install", action="store_true", help="install the compiler if it is missing")
    options = parser.parse_args()
    load_compiler(install=options.install)

    rows = []
    for card in [options.card] if options.card else CASES:
        shape, given = CASES[card]
        config = load_config(CONFIGS / CONFIG, [*LENGTHS, *given])
        budget = budget_on(find_accelerator(card), 1, config, SHAPES[shape])
        overrides = find_fit(config, budget)
        if overrides is None:
            sys.exit(f"The plan finds no fit for {shape} on a {card}.")
        phases, _ = check_plan(CONFIG, budget, gpus(card, 1), (*LENGTHS, *given, *overrides))
        report({card: phases}, as_json=False)
        rows += phases
    sys.exit(any(not row["fits"] or row["plan_error"] > LIMITS["plan_error"] for row in rows))


if __name__ == "__main__":
    main()
