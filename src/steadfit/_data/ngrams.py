"""Free text as hashed word and character n-grams, which need no vocabulary and no download."""

import numpy as np
from scipy import sparse

from steadfit._progress import progress_bar

NGRAM_WIDTH = 2**17  # Half for words, half for characters. Stored models rely on it.
_BATCH = 2000


def hash_ngrams(columns: list[list[str]]) -> sparse.csr_matrix:
    """Encode text columns side by side, `NGRAM_WIDTH` features each, in rows of unit length.

    Counts are damped by a logarithm. Words (single and in pairs) and characters (runs of 3 to 5
    within a word) weigh the same, and so does each column.
    """
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.preprocessing import normalize

    shared = {"n_features": NGRAM_WIDTH // 2, "alternate_sign": False, "norm": None}
    hashers = [
        HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **shared),
        HashingVectorizer(ngram_range=(3, 5), analyzer="char_wb", **shared),
    ]
    rows = len(columns[0])
    batches = [sparse.csr_matrix((0, NGRAM_WIDTH * len(columns)), dtype=np.float32)]
    with progress_bar("Counting n-grams", rows) as advance:
        for start in range(0, rows, _BATCH):
            blocks = [
                normalize(hasher.transform(texts[start : start + _BATCH]).log1p())
                for texts in columns
                for hasher in hashers
            ]
            batches.append(normalize(sparse.hstack(blocks, format="csr")).astype(np.float32))
            advance(batches[-1].shape[0])
    return sparse.csr_matrix(sparse.vstack(batches, format="csr"))
