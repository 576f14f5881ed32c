"""What an evaluation on math reports for each question."""

import math
from collections.abc import Sequence
from statistics import fmean

from cort_jax.data.rows import Row
from cort_jax.rewards.base import Group
from cort_jax.rewards.grading import answer_metrics, final_answers
from cort_jax.rewards.voting import most_common
from cort_jax.verifiers.answers import gold_answer
from cort_jax.verifiers.equivalence import answer_classes, compare_answers
from cort_jax.verifiers.steps import Step, find_steps, is_valid_trace, value_codes
from cort_jax.verifiers.symbolic import Verdict
from cort_jax.verifiers.thinking import visible_text


def math_metrics(groups: Sequence[Group]) -> list[dict[str, float]]:
    """For each question: accuracy, pass@k, maj@k and, if its gold solution has steps, the trace metrics.

    k runs over the powers of two below G, and G. A row without an answer gets an empty dict.
    """
    return [_question_metrics(group) for group in groups]


def difficulty_band(row: Row) -> str | None:
    """`easy`, `medium` or `hard` for 1–3, 4–7 or more gold steps; None if there are none."""
    steps = len(find_steps(row.answer or "", gold=True))
    return None if not steps else "easy" if steps <= 3 else "medium" if steps <= 7 else "hard"


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a right one (arXiv 2107.03374)."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def _question_metrics(group: Group) -> dict[str, float]:
    gold = gold_answer(group.row.answer or "")
    if gold is None:
        return {}
    answers = final_answers(group)
    verdicts = [compare_answers(gold, answer) for answer in answers]
    correct = [verdict is Verdict.SAME for verdict in verdicts]
    classes, _ = answer_classes(answers)
    count = len(answers)
    sizes = sorted({2**power for power in range(count.bit_length())} | {count})

    metrics = {"accuracy": fmean(correct)}
    metrics |= {f"pass@{k}": pass_at_k(count, sum(correct), k) for k in sizes}
    for k in sizes:
        # Disjoint blocks are independent votes of k, so their mean is unbiased.
        winners = [most_common(classes[start : start + k]) for start in range(0, count - k + 1, k)]
        metrics[f"maj@{k}"] = fmean(winner >= 0 and correct[winner] for winner in winners)
    metrics |= {name: fmean(values) for name, values in answer_metrics(answers, verdicts).items()}
    if gold_steps := find_steps(group.row.answer or "", gold=True):
        metrics |= {"cot_pass@1": float(correct[0]), **_trace_metrics(group, gold_steps)}
    return metrics


def _trace_metrics(group: Group, gold: Sequence[Step]) -> dict[str, float]:
    prompt = group.row.prompt or ""
    if not isinstance(prompt, str):  # earlier turns are instructions and worked examples
        prompt = next((turn["content"] for turn in reversed(prompt) if turn["role"] == "user"), "")
    traces = [find_steps(visible_text(response.text)) for response in group.responses]
    matches = [[code >= 0 for code in value_codes(steps, gold)[0]] for steps in traces]
    return {
        "trace_validity": fmean(is_valid_trace(steps) for steps in traces),
        "trace_validity_with_question": fmean(is_valid_trace(steps, prompt) for steps in traces),
        "chain_length_deviation": fmean(abs(len(steps) - len(gold)) for steps in traces),
        "process_step_ratio": fmean(fmean(matched) if matched else 0.0 for matched in matches),
    }
