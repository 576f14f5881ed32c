"""The stages that turn a query into a scenario with a determinate answer."""

import re

from cort_jax.data.wording import as_plain_text
from cort_jax.judges.judge import Ruling
from cort_jax.recipes.qubric.models import QubricModels, drop
from cort_jax.recipes.stages import Record

# Each check, the answer that passes it, and the fault if it does not.
_CHECKS = {
    "self_contained": (True, "it is not self-contained"),
    "consistent": (True, "it is not consistent"),
    "leak": (False, "it gives the answer away"),
    "answered": (True, "the key points do not answer it"),
}
_NEED_POINTS = ("leak", "answered")


def rewrite(models: QubricModels, records: list[Record]) -> None:
    """Adds `scenarios`, each with its `text` and the `points` that it was built on."""
    settings = models.config.rewrite
    chosen = [
        [_choose_points(models, record, attempt) for attempt in range(settings.attempts)]
        for record in records
    ]
    requests = [
        [
            models.request(
                models.prompt(
                    "rewrite" if points else "narrow", query=as_plain_text(record["query"]), points=points
                ),
                settings.temperature,
                attempt,
            )
            for attempt, points in enumerate(attempts)
        ]
        for record, attempts in zip(records, chosen, strict=True)
    ]
    for record, attempts, replies in zip(
        records, chosen, models.write(models.writer, records, requests), strict=True
    ):
        record["scenarios"] = [
            {"text": re.sub(r"(?i)</?scenario>", "", reply.text).strip(), "points": points}
            for points, reply in zip(attempts, replies, strict=True)
            if not reply.failure
        ]
        if not record["scenarios"]:
            drop(record, f"no scenario ({replies[0].failure})")


def _choose_points(models: QubricModels, record: Record, attempt: int) -> list[str]:
    """The most contested point not yet tried. A second comes from the same teacher, so that the two agree."""
    if models.config.rewrite.kind == "naive":
        return []
    ranked = sorted(record["points"], key=lambda point: point["support"])
    first = ranked[attempt % len(ranked)]
    others = [point for point in ranked if point is not first and point["teacher"] == first["teacher"]]
    return [point["text"] for point in (first, *others)][: models.config.rewrite.points]


def validate(models: QubricModels, records: list[Record]) -> None:
    """Adds each scenario's `checks` and `faults`. The first sound one gives `prompt` and `key_points`."""
    scenarios = [scenario for record in records for scenario in record["scenarios"]]
    checks = [[name for name in _CHECKS if each["points"] or name not in _NEED_POINTS] for each in scenarios]
    rulings = models.answer(
        [record for record in records for _ in record["scenarios"]],
        [
            [
                models.prompt("validate", scenario=each["text"], points=each["points"], check=name)
                for name in names
            ]
            for each, names in zip(scenarios, checks, strict=True)
        ],
        [each["text"] for each in scenarios],
    )
    for scenario, names, answers in zip(scenarios, checks, rulings, strict=True):
        scenario["checks"] = {name: ruling.yes for name, ruling in zip(names, answers, strict=True)}
        faults = [
            f"the judge failed ({ruling.failure})" if ruling.failure else _CHECKS[name][1]
            for name, ruling in zip(names, answers, strict=True)
            if _affirms(ruling, models.config.rewrite.threshold) != _CHECKS[name][0]
        ]
        if any(_words(point) in _words(scenario["text"]) for point in scenario["points"]):
            faults.insert(0, "it quotes a key point")
        scenario["faults"] = faults
    for record in records:
        own = record["scenarios"]
        if valid := [scenario for scenario in own if not scenario["faults"]]:
            record["prompt"], record["key_points"] = valid[0]["text"], valid[0]["points"]
        else:
            drop(record, min(own, key=lambda scenario: len(scenario["faults"]))["faults"][0])


def _affirms(ruling: Ruling, threshold: float | None) -> bool | None:
    return ruling.met if threshold is None or ruling.yes is None else ruling.yes >= threshold


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"\w+", text.casefold()), ""])
