"""Judges 8 criteria on a 400-token response in process: with the shared prefix, and as 8 separate passes."""

import harness
import numpy as np

from cort_jax.bench.measuring import measure
from cort_jax.judges.config import JudgeConfig
from cort_jax.judges.judge import Case, Judge

RESPONSE_TOKENS = 400
QUALITIES = (
    "cheap",
    "safe",
    "quiet",
    "crowded",
    "old",
    "sunny",
    "far from the sea",
    "easy to reach by train",
)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    judge = Judge(JudgeConfig(model=options.model, cache=None))
    tokenizer = judge.chat.backend.files.tokenizer
    prose = "The town is quiet and old, and its harbour is a short walk from the station. " * 50
    response = tokenizer.decode(tokenizer.encode(prose)[:RESPONSE_TOKENS])
    turns = [{"role": "user", "content": "Where should I spend a weekend?"}]
    criteria = [f"The response says that the town is {quality}." for quality in QUALITIES]
    ways = {
        "shared": lambda: judge.grade([Case(turns, response, criteria)])[0],
        "separate": lambda: [judge.grade([Case(turns, response, [text])])[0][0] for text in criteria],
    }
    timings = {name: measure(run) for name, run in ways.items()}
    shared, separate = ([ruling.yes for ruling in timing.result] for timing in timings.values())
    np.testing.assert_allclose(shared, separate, atol=0.02)
    rows = [
        {
            "way": name,
            "seconds": each.median,
            "compile": each.compile,
            "speed": timings["separate"].median / each.median,
        }
        for name, each in timings.items()
    ]
    harness.report({"judging": rows}, as_json=options.json)


if __name__ == "__main__":
    main()
