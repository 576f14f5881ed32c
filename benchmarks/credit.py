"""What splicing costs, and how much of each rule's credit lands on the tokens that decide a reward."""

import random
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from harness import parser, report

import cort_jax
from cort_jax.algorithms.advantages import add_advantages
from cort_jax.algorithms.credit.base import RunParts
from cort_jax.config import load_config
from cort_jax.data.sources import load_rows
from cort_jax.rewards.build import Rewards

RULES = {
    "uniform": ["credit.kind=uniform"],
    "each criterion": ["reward.standardize=true"],
    "cort": ["credit.kind=cort"],
    "mrtpo": ["credit.kind=mrtpo"],
    "splice": ["credit.kind=splice"],
}
# Each pair is a required word, and another that fits the same place.
PAIRS = [
    ("boat", "house"),
    ("garden", "street"),
    ("yellow", "green"),
    ("morning", "evening"),
    ("river", "road"),
]
FRAMES = [
    "We saw a {} there.",
    "The {} was quiet.",
    "I thought about the {} for a while.",
    "Nobody mentioned the {}.",
]
FILLERS = [
    "It had been a long day.",
    "Then we went on.",
    "The air was cool and still.",
    "We talked for an hour.",
]
CHEAP_RUBRIC = [
    {"check": "keywords:existence", "args": {"keywords": ["boat"]}},
    {"check": "keywords:forbidden_words", "args": {"forbidden_words": ["river"]}},
    {"check": "length_constraints:number_words", "args": {"relation": "less than", "num_words": 495}},
    {"check": "keywords:frequency", "args": {"keyword": "garden", "relation": "at least", "frequency": 2}},
    {"check": "startend:end_checker", "args": {"end_phrase": "Then we went on."}},
]

# These split the whole text into sentences or words, or name its language, for every splice.
DEAR_RUBRICS = {
    "with sentences and capitals": [
        *CHEAP_RUBRIC[:3],
        {
            "check": "length_constraints:number_sentences",
            "args": {"relation": "less than", "num_sentences": 92},
        },
        {
            "check": "change_case:capital_word_frequency",
            "args": {"capital_relation": "at least", "capital_frequency": 1},
        },
    ],
    "with the language": [
        *CHEAP_RUBRIC[:4],
        {"check": "language:response_language", "args": {"language": "en"}},
    ],
}


def planted_group(rng: random.Random) -> dict[str, Any]:
    """A row with three required words. At each one's place, a response has that word or its stand-in."""
    pairs = rng.sample(PAIRS, 3)
    words = [[rng.choice(pair) for pair in pairs] for _ in range(8)]
    responses = []
    for own in words:
        sentences = [rng.choice(FRAMES).format(word) for word in own]
        responses.append(" ".join(f"{sentence} {rng.choice(FILLERS)}" for sentence in sentences))
    rubric = [{"check": "keywords:existence", "args": {"keywords": [wanted]}} for wanted, _ in pairs]
    return {"prompt": "Describe a walk.", "rubric": rubric, "responses": responses}


def where_credit_lands(model: str, groups: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    rows = [planted_group(rng) for _ in range(groups)]
    required, others = ({pair[side] for pair in PAIRS} for side in (0, 1))
    for name, settings in RULES.items():
        records = cort_jax.explain(rows, model=model, overrides=settings, advantages=True)
        tokens = [token.strip() for record in records for own in record["tokens"] for token in own]
        credit = np.concatenate([own for record in records for own in record["token_advantages"]])
        met, missed = (np.isin(tokens, list(words)) for words in (required, others))
        yield {
            "rule": name,
            "deciding tokens": float((met | missed).mean()),
            "credit on them": float(np.abs(credit[met | missed]).sum() / np.abs(credit).sum()),
            "required word rewarded": float((credit[met] > 0).mean()),
            "its stand-in blamed": float((credit[missed] < 0).mean()),
        }


def long_response(rng: random.Random, tokenizer: Any, tokens: int) -> list[int]:
    """About half of such responses meet each of `CHEAP_RUBRIC`, which makes for the most splices."""
    sentences = [rng.choice(FILLERS) for _ in range(tokens // 6)]
    for word in ("boat", "river", "garden", "garden", "garden"):
        if rng.random() < 0.5:
            sentences[rng.randrange(len(sentences) * 3 // 4)] = rng.choice(FRAMES).format(word)
    ending = tokenizer.encode(" " + rng.choice(FILLERS[:2]))
    return (
        tokenizer.encode(" ".join(sentences))[: round(tokens * rng.uniform(0.9, 1.1)) - len(ending)] + ending
    )


def splice_seconds(name: str, prompts: int, tokens: int, rubric: list[dict[str, Any]]) -> dict[str, Any]:
    """The CPU time of the rule alone, the second time that it runs."""
    model, rng = cort_jax.load(name), random.Random(0)
    config = load_config({"credit": {"kind": "splice"}})
    rows = load_rows([{"prompt": "Describe a walk.", "rubric": rubric}] * prompts)
    reward, rule = Rewards().build(config.reward), config.credit.rule()
    rule.start(RunParts(config, model.policy, rows, reward, None, None))
    [blank] = model.sample("Hi", n=8, max_new_tokens=1)
    for _ in range(2):
        rollouts = []
        for row in rows:
            ids = [long_response(rng, model.tokenizer, tokens) for _ in range(8)]
            texts, masks = model.tokenizer.batch_decode(ids), [np.ones(len(each), bool) for each in ids]
            rollouts.append(replace(blank, row=row, tokens=ids, texts=texts, loss_mask=masks))
        rollouts = add_advantages(rollouts, reward([each.group for each in rollouts]), config)
        started = time.process_time()
        rule(rollouts, model)
        seconds = time.process_time() - started
    met = np.concatenate([each.verdicts for each in rollouts]).mean(0)
    return {"responses": f"{prompts} x 8", "tokens": tokens, "met": str(met.round(2)), "CPU seconds": seconds}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("part", choices=["where", "cost"])
    options.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = options.parse_args()
    if arguments.part == "where":
        rows = list(where_credit_lands(arguments.model, groups=8))
    else:
        cases = [("cheap", CHEAP_RUBRIC, 4, 32), ("cheap", CHEAP_RUBRIC, 64, 600)]
        cases += [(name, rubric, 4, 600) for name, rubric in DEAR_RUBRICS.items()]
        rows = [
            {"checks": name, **splice_seconds(arguments.model, prompts, tokens, rubric)}
            for name, rubric, prompts, tokens in cases
        ]
    report({arguments.part: rows}, as_json=arguments.json)


if __name__ == "__main__":
    main()
