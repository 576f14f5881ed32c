"""`builtin:preferences`: pairs that differ in one word, where the request decides which word is better."""

import random
from typing import Any, Literal

from pydantic import Field

from cort_jax.section import Section

# The words of each category: those for training, and those held out.
_WORDS = {
    "an animal": ("cat dog horse lion tiger sheep mouse bear wolf goat monkey frog", "rabbit cow zebra fox"),
    "a fruit": (
        "apple pear banana grape lemon plum cherry melon lime fig apricot berry",
        "peach mango orange papaya",
    ),
    "a tool": (
        "hammer drill wrench shovel axe rake chisel knife clamp spade ladder pliers",
        "screwdriver hoe crowbar mallet",
    ),
    "a vehicle": (
        "car bus truck boat bicycle van taxi tram ship scooter jeep canoe",
        "train tractor plane ferry",
    ),
    "a piece of clothing": (
        "shirt coat hat sock skirt scarf glove dress boot vest belt gown",
        "jacket sweater shoe blouse",
    ),
    "a musical instrument": (
        "piano guitar drum flute harp trumpet cello organ banjo horn tuba oboe",
        "violin saxophone clarinet trombone",
    ),
}
_TASKS = ("Write a sentence.", "Write one line.", "Say something.", "Tell me some news.")
_RULES = {
    "mention": ("Use the word {}.", "It must say {}.", "Include {}."),
    "avoid": ("Do not use the word {}.", "It must not say {}.", "Never include {}."),
    "category": ("Name {}.", "It must be about {}.", "Pick {}."),
}
_FRAMES = (
    "I saw the {} today.",
    "The {} is here.",
    "We found the {}.",
    "Look at that {}!",
    "My {} is gone.",
    "She drew the {} twice.",
)


class Options(Section):
    """The query of `builtin:preferences`."""

    split: Literal["train", "eval"] = "train"
    """The words that tell the two responses apart are never in both splits."""

    size: int = Field(1000, ge=1, le=10_000)
    """The number of pairs, all different."""

    seed: int = 0
    """Another seed gives other pairs from the same split."""


def generate(options: Options) -> list[dict[str, Any]]:
    """Rows of `prompt`, `chosen`, `rejected` and `rule`. Each word is as likely to win as to lose."""
    rng = random.Random(f"{options.split} {options.seed}")
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    while len(rows) < options.size:
        categories, rule, frame = rng.sample(list(_WORDS), 2), rng.choice(list(_RULES)), rng.choice(_FRAMES)
        better, worse = (
            rng.choice(_WORDS[category][options.split == "eval"].split()) for category in categories
        )
        named = {"mention": better, "avoid": worse, "category": categories[0]}[rule]
        prompt = f"{rng.choice(_TASKS)} {rng.choice(_RULES[rule]).format(named)}"
        row = {
            "prompt": prompt,
            "chosen": frame.format(better),
            "rejected": frame.format(worse),
            "rule": rule,
        }
        rows[tuple(row.values())] = row
    return list(rows.values())
