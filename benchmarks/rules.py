"""Measures how `cort init` reads labelled rules: python benchmarks/rules.py tests/data/house_rules.jsonl

Each row has a `rule` and its `kind`: checked, judged or ambiguous. A checked one has texts that keep it,
`passes`, and texts that break it, `fails`. It is read right if its checks tell those apart.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from cort_jax.errors import UserError
from cort_jax.rules.rulebook import read_rulebook
from cort_jax.verifiers.constraints import passes

EXPECTED = [("checked", "right"), ("judged", "judged"), ("ambiguous", "refused")]


def outcome(row: dict[str, Any], path: Path) -> str:
    """`path` is a scratch file."""
    path.write_text(row["rule"], "utf-8")
    try:
        criteria = read_rulebook(path).criteria()
    except UserError:
        return "refused"
    checks = [each for each in criteria if "check" in each]
    if len(checks) < len(criteria):
        return "partly judged" if checks else "judged"
    if row["kind"] != "checked":
        return "checked"

    def meets(text: str) -> bool:
        return all(passes(each["check"], each.get("args"), text, reading="wording") for each in checks)

    return "right" if all(map(meets, row["passes"])) and not any(map(meets, row["fails"])) else "wrong"


def measure(labelled: Path) -> dict[tuple[str, str], list[str]]:
    """The rules, by their label and how they were read."""
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for row in map(json.loads, labelled.read_text("utf-8").splitlines()):
            results[row["kind"], outcome(row, Path(folder, "rules.txt"))].append(row["rule"])
    return dict(results)


if __name__ == "__main__":
    for (kind, result), rules in sorted(measure(Path(sys.argv[1])).items()):
        print(f"labelled {kind}, {result}: {len(rules)}")
        if (kind, result) not in EXPECTED:
            print("".join(f"    {rule}\n" for rule in rules), end="")
