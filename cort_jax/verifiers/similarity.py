"""How alike the reasoning of a group's responses is."""

import re
from collections.abc import Sequence

import numpy as np

# Words, whole numbers and operators: the usual pattern would drop single digits and all operators.
_TOKEN = r"[^\W\d_]+|\d+(?:[.,]\d+)*|[-+*/=^<>%×÷−]"


def tfidf_similarity(texts: Sequence[str]) -> np.ndarray:
    """`[N, N]` cosines of TF-IDF vectors of 1- and 2-grams, with smoothed IDF fitted on these texts.

    A text without tokens has 0 with every text.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import, and only CoRE needs it

    if not any(re.search(_TOKEN, text) for text in texts):
        return np.zeros((len(texts), len(texts)), np.float32)
    vectors = TfidfVectorizer(token_pattern=_TOKEN, ngram_range=(1, 2)).fit_transform(texts)
    return (vectors @ vectors.T).toarray().astype(np.float32)
