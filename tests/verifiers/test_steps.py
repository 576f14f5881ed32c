import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from cort_jax.verifiers.similarity import tfidf_similarity
from cort_jax.verifiers.steps import find_steps, is_valid_trace, value_codes


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("16 - 3 = <<16-3=13>>13 and <<13*2=26>>26, so x = 5\n#### 26", [13, 26]),
        ("9 * 2 = 10 + 8 = $18 for 3 days\nThen 500 * 2 = 1,000.", [18, 1000]),
        ("1 - 4.5 = -3.5\n1 - 1/4 = 3/4\n\\[ 1 - 0.5 = \\frac{1}{2} \\]", [-3.5, 0.75, 0.5]),
        ("3 + 4 = 7. The answer is 3 + 4 = 7.", [7]),
        ("3 + 4 = 7\nThe total is 9", [7]),
        ("The sum is 7 and that equals 14 halves.\nA total of $21.\nThe answer is 21", [7, 14, 21]),
        ("x <= 5 holds\n#### 5", []),
        ("1 / 0 = 1/0\nn = " + "9" * 5000, []),
    ],
)
def test_step_values(text, values):
    assert [step.value for step in find_steps(text)] == values


def test_a_gold_solution_takes_no_values_from_prose():
    assert find_steps("Tom is 12 years old.\n#### 12", gold=True) == []


def test_codes_keep_digits_that_float32_loses():
    gold = find_steps("a = 16777217\nb = 0.333333\nc = 16777217")
    steps = find_steps("a = 16777216\nb = 1/3\nc = 0.3333\nd = 16777217")
    assert value_codes(steps, gold) == ([-1, 1, -1, 0], [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "paper", "with_question"),
    [
        ("3 + 4 = 7\n7 * 2 = 14", True, True),
        ("3 + 4 = 7\n5 * 20 = 100", False, True),
        ("3 + 4 = 7\n101 * 103 = 999", False, False),
        ("101 * 103 = 999", True, False),
        ("12/4=3\n3 + 100 = 103", True, True),
        ("No working.", False, False),
    ],
)
def test_trace_validity(text, paper, with_question):
    steps = find_steps(text)
    assert is_valid_trace(steps) == paper
    assert is_valid_trace(steps, "Numbers: 3, 4, 2, 5, 20 and 12.") == with_question


def test_similarity_equals_tfidf_worked_from_tokens():
    texts = ["Add 3+4=7, add 1.5", "add 3-4=-1", "Add 3 + 4", "..."]
    tokens = ["add 3 + 4 = 7 add 1.5".split(), "add 3 - 4 = - 1".split(), "add 3 + 4".split(), []]  # noqa: SIM905
    counts = [Counter([*words, *pairwise(words)]) for words in tokens]
    idf = {term: math.log(5 / (1 + sum(term in c for c in counts))) + 1 for term in set().union(*counts)}
    vectors = np.array([[count[term] * weight for term, weight in idf.items()] for count in counts])
    vectors[:3] /= np.linalg.norm(vectors[:3], axis=1, keepdims=True)
    np.testing.assert_allclose(tfidf_similarity(texts), vectors @ vectors.T, atol=1e-6)
    assert tfidf_similarity(["", "?"]).tolist() == [[0, 0], [0, 0]]


def test_similarity_equals_scikit_learns():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["add", "the", "7", "12", "+", "="], size)) for size in (1, 5, 40, 200)]
    vectors = TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2)).fit_transform(texts)
    np.testing.assert_allclose(tfidf_similarity(texts), (vectors @ vectors.T).toarray(), atol=1e-6)
