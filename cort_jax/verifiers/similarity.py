"""How alike the reasoning of a group's responses is."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import sparse

# Words, whole numbers and operators: the usual pattern would drop single digits and all operators.
_TOKEN = re.compile(r"[^\W\d_]+|\d+(?:[.,]\d+)*|[-+*/=^<>%×÷−]")
_tokens_of_word = functools.lru_cache(maxsize=2**16)(_TOKEN.findall)


def tfidf_similarity(texts: Sequence[str]) -> np.ndarray:
    """`[N, N]` cosines of TF-IDF vectors of 1- and 2-grams, with smoothed IDF fitted on these texts.

    A text without tokens has 0 with every text. The result is scikit-learn's; counting n-grams as integers
    and not as strings is what makes it several times faster.
    """
    vocabulary: dict[str, int] = defaultdict(itertools.count().__next__)
    documents = []
    for text in texts:
        tokens = itertools.chain.from_iterable(map(_tokens_of_word, text.lower().split()))
        documents.append(np.fromiter(map(vocabulary.__getitem__, tokens), np.int64))
    grams = [np.concatenate([ids, (ids[:-1] + 1) * len(vocabulary) + ids[1:]]) for ids in documents]
    terms, columns = np.unique(np.concatenate(grams), return_inverse=True)
    rows = np.repeat(np.arange(len(texts)), [len(ids) for ids in grams])
    vectors = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(texts), len(terms)))

    idf = 1 + np.log((1 + len(texts)) / (1 + np.bincount(vectors.indices, minlength=len(terms))))
    vectors.data *= idf[vectors.indices]
    products = (vectors @ vectors.T).toarray()
    norms = np.sqrt(products.diagonal().clip(min=1))  # a vector that is not 0 is at least 1 long
    return (products / np.outer(norms, norms)).astype(np.float32)
