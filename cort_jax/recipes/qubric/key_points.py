"""The stages that find where teachers disagree. Each adds fields to the records that are still in."""

import math
from statistics import fmean

from cort_jax.data.wording import as_plain_text
from cort_jax.recipes.qubric.models import QubricModels, drop, list_items, regroup
from cort_jax.recipes.stages import Record

_TEACHER_TEMPERATURE = 0.7


def teachers(models: QubricModels, records: list[Record]) -> None:
    """Adds generated responses to `responses`, and why any is missing to `teacher_failures`."""
    for number, teacher in enumerate(models.teachers):
        requests = [[models.request(record["query"], _TEACHER_TEMPERATURE, number)] for record in records]
        for record, [reply] in zip(records, models.write(teacher, records, requests), strict=True):
            if reply.failure:
                record.setdefault("teacher_failures", []).append(f"{teacher.config.model}: {reply.failure}")
            else:
                record["responses"].append(reply.text)
    for record in records:
        if len(record["responses"]) < 2:
            drop(record, "fewer than two teachers' responses")


def points(models: QubricModels, records: list[Record]) -> None:
    """Adds `points`, each with its `text` and the index of its `teacher`."""
    most = models.config.points.per_response
    requests = [
        [
            models.request(
                models.prompt("points", query=as_plain_text(record["query"]), response=text, count=most)
            )
            for text in record["responses"]
        ]
        for record in records
    ]
    for record, replies in zip(records, models.write(models.writer, records, requests), strict=True):
        record["points"] = [
            {"text": text, "teacher": teacher}
            for teacher, reply in enumerate(replies)
            for text in list_items(reply, most)
        ]
        if not record["points"]:
            drop(record, f"no key points ({replies[0].failure or 'not a list'})")


def disagreement(models: QubricModels, records: list[Record]) -> None:
    """Adds each point's `support` among the other teachers, and `disagreement`: one minus its mean."""
    asked = [
        (record, text, [point for point in record["points"] if point["teacher"] != teacher])
        for record in records
        for teacher, text in enumerate(record["responses"])
    ]
    rulings = models.answer(
        [record for record, _, _ in asked],
        [
            [
                models.prompt("support", query=as_plain_text(record["query"]), response=text, point=p["text"])
                for p in others
            ]
            for record, text, others in asked
        ],
        [text for _, text, _ in asked],
    )
    by_record = regroup(list(zip(asked, rulings, strict=True)), [record["responses"] for record in records])
    for record, answers in zip(records, by_record, strict=True):
        votes = [pair for (*_, others), each in answers for pair in zip(others, each, strict=True)]
        if failure := next((ruling.failure for _, ruling in votes if ruling.failure), None):
            drop(record, f"the judge failed ({failure})")
            continue
        for point in record["points"]:
            point["support"] = fmean(ruling.yes or 0 for other, ruling in votes if other is point)
        record["disagreement"] = 1 - fmean(point["support"] for point in record["points"])


def rank(models: QubricModels, records: list[Record]) -> None:
    """Adds `rank`, from 1 for the most contested query, and drops the rest."""
    kept = math.ceil(round(models.config.points.keep * len(records), 6))
    for place, record in enumerate(sorted(records, key=lambda record: -record["disagreement"]), 1):
        record["rank"] = place
        if place > kept:
            drop(record, "the teachers mostly agree")
