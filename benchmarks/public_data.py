"""Turns three public data sets into rows, for the measurements in the docs.

arena_hard: the queries with the shortest answers, each with three GPT models' responses, for `cort qubric`.
summhay: a seeded sample of summaries with their annotators' verdicts, for `cort agreement`.
scholarqa_cs: the shortest answers with their experts' rubrics, for `cort score`.
"""

import argparse
import json
import random
import re
from pathlib import Path
from typing import Any

from cort_jax.data.readers import read_records
from cort_jax.data.writers import write_jsonl

Rows = list[dict[str, Any]]


def read(path: Path) -> Rows:
    return [record for _, record in read_records(path)]


def arena_hard(folder: Path) -> Rows:
    answers = [
        {row["uid"]: row["messages"][1]["content"]["answer"] for row in read(path)}
        for path in sorted(folder.glob("gpt-*.jsonl"))
    ]
    rows = [
        {"prompt": row["prompt"], "responses": [each[row["uid"]] for each in answers]}
        for row in read(folder / "question.jsonl")
    ]
    # Code, sums and other languages are beyond a small model, and a bare answer has no key points.
    prose = [
        row for row in rows if "```" not in json.dumps(row) and re.fullmatch(r"[ -/:-~]+", row["prompt"])
    ]
    return sorted(
        (row for row in prose if len(row["prompt"]) <= 200 and min(map(len, row["responses"])) >= 300),
        key=lambda row: sum(map(len, row["responses"])),
    )


def summhay(folder: Path) -> Rows:
    """A point counts as covered if the annotator called it fully or partly covered."""
    rows = []
    for row in read(folder / "eval_benchmark_data.json"):
        coverage = {each["insight_id"]: each["coverage"] for each in row["annotation"]}
        points = [each for each in row["reference_insights"] if each["insight_id"] in coverage]
        rows.append(
            {
                "response": "\n".join(row["summary"]),
                "rubric": [f"The response mentions this point: {each['insight']}" for each in points],
                "labels": [coverage[each["insight_id"]] != "not_covered" for each in points],
            }
        )
    random.Random(0).shuffle(rows)
    return rows


def scholarqa_cs(folder: Path) -> Rows:
    answers = {row["case_id"]: row["answer_text"] for row in read(folder / "answers_gpt.jsonl")}
    rows = [
        {
            "prompt": row["initial_prompt"],
            "response": answers[row["case_id"]],
            "rubric": [
                {"text": each["criterion"], "weight": each["weight"]}
                for each in row["metric_config"]["config"]["other_properties"]
            ],
        }
        for row in read(folder / "test_configs_snippets.json")
        if row["case_id"] in answers
    ]
    return sorted((row for row in rows if row["rubric"]), key=lambda row: len(row["response"]))


def main() -> None:
    sets = {convert.__name__: convert for convert in (arena_hard, summhay, scholarqa_cs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=sets)
    parser.add_argument("folder", type=Path, help="the data set's files, as published")
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, help="write only the first this many rows")
    options = parser.parse_args()
    write_jsonl(options.out, sets[options.name](options.folder)[: options.count])


if __name__ == "__main__":
    main()
