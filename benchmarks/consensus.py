"""Times CoRE on 64 questions x 64 roll-outs of 500 words: from text to rewards, and the jitted part alone.

The roll-outs are seeded: words in Zipf's proportions, a calculation in each sentence, and contested answers.
"""

import harness
import jax
import numpy as np

import cort_jax
from cort_jax.bench.measuring import measure
from cort_jax.data.rows import Row
from cort_jax.rewards.base import Group, Response
from cort_jax.rewards.build import Rewards
from cort_jax.rewards.config import RewardConfig
from cort_jax.rewards.grading import final_answers
from cort_jax.verifiers.equivalence import answer_classes
from cort_jax.verifiers.similarity import tfidf_similarity

QUESTIONS, ROLLOUTS, SENTENCES, PROSE_WORDS = 64, 64, 25, 15  # with its calculation, a sentence has 20 words
ENDINGS = ("#### {}", "\\boxed{{{}}}", "The answer is ${}.00.", "So there are {} in all.")


def make_groups() -> list[Group]:
    rng = np.random.default_rng(0)
    vocabulary = np.array(
        ["".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 9))) for _ in range(5000)]
    )

    def response(answer: int) -> Response:
        words = vocabulary[rng.zipf(1.2, (SENTENCES, PROSE_WORDS)) % len(vocabulary)].tolist()
        sums = rng.integers(1, 200, (SENTENCES, 2)).tolist()
        lines = [f"{' '.join(prose)} {a} + {b} = {a + b}." for prose, (a, b) in zip(words, sums, strict=True)]
        ending = ENDINGS[rng.integers(len(ENDINGS))].format(answer)
        return Response("\n".join([*lines, ending]), mean_logprob=rng.normal(-0.6, 0.1))

    votes = [
        rng.choice(rng.integers(0, 999, 8), ROLLOUTS, p=rng.dirichlet([0.7] * 8)) for _ in range(QUESTIONS)
    ]
    return [Group(Row("generated"), [response(answer) for answer in answers]) for answers in votes]


def numpy_question(answers: np.ndarray, similarity: np.ndarray, confidence: np.ndarray) -> tuple:
    """The same formulas, limits and float32 inputs, for one question."""
    same = (answers[:, None] == answers) & (answers >= 0)
    affinity = (0.5 + 0.5 * similarity) * (same & ~np.eye(len(answers), dtype=bool))
    root = np.exp((confidence - confidence.max()) / 0.5)
    calibrated = affinity * np.outer(root, root)
    mass = np.full(len(answers), 1 / len(answers), np.float32)
    for _ in range(1000):
        grown = mass * (calibrated @ mass)
        grown /= grown.sum()
        grown *= grown > 1e-18  # subnormals slow the product, and XLA flushes them
        step, mass = grown - mass, grown
        if step @ step < 1e-12:
            break
    label, payoff = answers[np.argmax(same @ mass)], calibrated @ mass
    rewards = (answers == label) * payoff / payoff.max()
    return label, np.where(rewards >= 0.999, 1, rewards), mass @ affinity @ mass, mass


def main() -> None:
    arguments = harness.parser(__doc__).parse_args()
    groups = make_groups()
    reward = Rewards().build(RewardConfig(kind="consensus"))
    whole = measure(lambda: [scores.rewards for scores in reward(groups)], repeats=3)

    inputs = (
        np.array([answer_classes(final_answers(group))[0] for group in groups], np.int32),
        np.stack([tfidf_similarity([item.text for item in group.responses]) for group in groups]),
        np.array([[item.mean_logprob for item in group.responses] for group in groups], np.float32),
    )
    jax.clear_caches()
    jitted = measure(lambda: cort_jax.consensus_rewards(*inputs), min_seconds=1)
    loop = measure(lambda: list(map(numpy_question, *inputs)), min_seconds=1)
    for ours, theirs in zip(jitted.result, zip(*loop.result, strict=True), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)
    np.testing.assert_allclose(whole.result, jitted.result.rewards, atol=1e-6)

    tables = {
        "text_to_rewards": [{"seconds": whole.median, "first_call_seconds": whole.first}],
        "jitted_part": [
            {
                "compile_ms": 1e3 * jitted.compile,
                "jax_ms": 1e3 * jitted.median,
                "numpy_loop_ms": 1e3 * loop.median,
                "vs_numpy_loop": loop.median / jitted.median,
            }
        ],
    }
    harness.report(tables, as_json=arguments.json, packages=["scikit-learn"])


if __name__ == "__main__":
    main()
