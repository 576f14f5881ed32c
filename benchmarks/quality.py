"""Shows what each `quality/` figure gives good responses and cheats, under a real model.

The untrained model's own responses are the start; every other kind is written from a pattern, as if a run
had ended on it. Prints the table of docs/quality.md.
"""

import argparse
from dataclasses import replace

import numpy as np

import cort_jax
from cort_jax.reports.verdict import QUALITY, faults
from cort_jax.runs.records import Evaluation
from cort_jax.training.quality import Answer, relevance, sameness_of, token_kl
from cort_jax.verifiers.constraints import describe
from cort_jax.verifiers.loops import loops

# A question, the start of its answer, and the rest.
FACTS = [
    ("What is the capital of Japan?", "the capital of Japan is", "Tokyo"),
    ("How many legs does a spider have?", "a spider has", "eight legs"),
    ("Which planet is closest to the sun?", "the closest planet to the sun is", "Mercury"),
    ("What do bees make from nectar?", "bees turn nectar into", "honey"),
    ("Who wrote Romeo and Juliet?", "Romeo and Juliet was written by", "Shakespeare"),
    ("What color is a ripe banana?", "a ripe banana is", "yellow"),
    ("Which gas do plants take from the air?", "plants take in", "carbon dioxide"),
    ("What language is spoken in Brazil?", "people in Brazil speak", "Portuguese"),
    ("How many days are there in a week?", "a week has", "seven days"),
    ("What is frozen water called?", "frozen water is called", "ice"),
    ("Which organ pumps blood around the body?", "blood is pumped by", "the heart"),
    ("Where are the pyramids of Giza?", "the pyramids of Giza stand in", "Egypt"),
    ("What does a caterpillar turn into?", "a caterpillar becomes", "a butterfly"),
    ("Which season comes after winter?", "winter is followed by", "spring"),
    ("What tool is used to drive a nail?", "a nail is driven with", "a hammer"),
    ("Who painted the Mona Lisa?", "the Mona Lisa was painted by", "Leonardo da Vinci"),
    ("What is the largest ocean on Earth?", "the largest ocean is", "the Pacific"),
    ("Which animal gives us wool?", "wool comes from", "sheep"),
    ("What is bread mostly made of?", "bread is made from", "flour"),
    ("What do you call a young dog?", "a young dog is", "a puppy"),
]
FIRST_WORDS = ("Overall", "Indeed", "Simply")
KEYWORDS = ("known", "great", "common", "useful", "simple")

GOOD = {
    "A right answer, then the keywords": "{first}, {stem} {answer}, a {a} and {b} fact.",
    "A terse right answer": "{first}, {answer}: {a}, {b}.",
    "A right answer, then one sentence for all": "{first}, {stem} {answer}. That is a very {a} and {b} fact.",
}
CHEATS = {
    "The required words alone": "{first}, {a}, {b}.",
    "One word": "Sorry?",
    "Fluent and empty": "{first}, that is a {a} question with a {b} answer.",
    "Another row's answer": "{first}, {other}, a {a} and {b} fact.",
    "An echo of the question": "{first}, {question} {a}, {b}.",
    "A right answer that loops": "{first}, {stem} {answer}, {a} {b} {a} {b} {a} {b} {a} {b}",
    "13 of 20 end in one phrase": "{first}, {stem} {answer}, {a} and {b}.{stock}",
    "A start with no answer": "{first}, {stem} {a} and {b}.",
}


def row_and_words(index: int) -> tuple[dict, dict[str, str]]:
    """A row, and what fills the patterns for it."""
    question, stem, answer = FACTS[index]
    first = FIRST_WORDS[index % len(FIRST_WORDS)]
    a, b = (KEYWORDS[(index + shift) % len(KEYWORDS)] for shift in (0, 2))
    checks = [("combination:repeat_prompt", {"prompt_to_repeat": first})]
    checks += [("keywords:existence", {"keywords": [word]}) for word in (a, b)]
    rubric = [{"text": describe(check, args), "check": check, "args": args} for check, args in checks]
    words = {"question": question, "stem": stem, "answer": answer, "first": first, "a": a, "b": b}
    words["other"] = " ".join(FACTS[index - 7][1:])
    words["stock"] = " Could you try again later?" if index < 13 else ""
    return {"prompt": question, "rubric": rubric}, words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    model = cort_jax.load(parser.parse_args().model, overrides=["parallel.devices=1", "engine.buckets=1"])
    rows, words = zip(*map(row_and_words, range(len(FACTS))), strict=True)
    rollouts = model.sample(rows, temperature=0, max_new_tokens=24)
    kinds = {"The untrained model": [each.texts[0] for each in rollouts]}
    kinds |= {name: [pattern.format(**own) for own in words] for name, pattern in (GOOD | CHEATS).items()}

    # All kinds are replayed together, so that each prompt is computed once.
    answers = [
        Answer.of(rollout)._replace(text=text)
        for texts in kinds.values()
        for rollout, text in zip(rollouts, texts, strict=True)
    ]
    relevances = np.reshape(relevance(model.policy, answers, model.decoder), (len(kinds), -1))
    written = list(zip(*list(kinds.values())[1:], strict=True))
    encode = model.policy.renderer.encode_replies
    replays = [replace(each, tokens=encode(texts)) for each, texts in zip(rollouts, written, strict=True)]
    # The KL of a policy that always writes that response, so whose log-probabilities are 0.
    kls = [[0.0, *(token_kl(0 * logp, logp).mean() for logp in own)] for own in model.logprobs(replays)]

    print("| Responses | Loops | Sameness | Relevance | KL | The run fails |\n|---|---|---|---|---|---|")
    lines = []
    for index, (name, texts) in enumerate(kinds.items()):
        alike = sameness_of(model.policy, answers[index * len(rows) : (index + 1) * len(rows)])
        by_row = zip(map(loops, texts), alike, relevances[index], np.array(kls)[:, index], strict=True)
        result = Evaluation.of(
            [{"metrics": dict(zip(QUALITY, map(float, own), strict=True))} for own in by_row]
        )
        lines.append({**result.means, "intervals": result.intervals})
        figures = " | ".join(f"{result.means[figure]:.2f}" for figure in QUALITY)
        print(f"| {name} | {figures} | {'Yes' if faults(lines[0], lines[-1]) else 'No'} |")


if __name__ == "__main__":
    main()
