"""Rows as the learners take them."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from steadfit._errors import listing

# Counts cells by (column, fault, the cell's text).
Problems = Counter[tuple[str, str, str]]


@dataclass(frozen=True, eq=False)
class Encoded:
    """The features of some rows.

    Attributes:
        numbers: Floats in the user's units, shape `(rows, a)`, NaN where missing. It may be a
            read-only view of the user's own array.
        codes: Categories as int32, shape `(rows, b)`, -1 where missing or unseen.
        embeddings: Encoded text and images as float32, shape `(rows, e)`, zero where missing.
        ngrams: Hashed n-grams of the text columns with unit rows, or None without text.
        problems: The cells that could not be used. Those of several chunks can be added up.
        unreadable: The positions of the rows that name a missing or damaged image.
    """

    numbers: np.ndarray
    codes: np.ndarray
    embeddings: np.ndarray
    ngrams: sparse.csr_matrix | None = None
    problems: Problems = field(default_factory=Counter)
    unreadable: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_tabular(self) -> bool:
        """Whether there are numbers or categories, and not text and images alone."""
        return self.numbers.shape[1] + self.codes.shape[1] > 0

    @property
    def notes(self) -> list[str]:
        """The problems as sentences."""
        return describe_problems(self.problems)

    def take(self, rows: np.ndarray | slice) -> "Encoded":
        """Pick rows by position, mask or slice."""
        ngrams = None if self.ngrams is None else self.ngrams[rows]
        return Encoded(self.numbers[rows], self.codes[rows], self.embeddings[rows], ngrams)


def tally(column: str, fault: str, texts: list[str], counts: list[int]) -> Problems:
    """Count faulty cells, remembering the text of only the first few."""
    problems: Problems = Counter()
    for position, (text, count) in enumerate(zip(texts, counts, strict=True)):
        problems[column, fault, text[:60] if position < 10 else ""] += count
    return problems


def describe_problems(problems: Problems) -> list[str]:
    """One sentence for each column and fault, with the count and examples."""
    grouped: dict[tuple[str, str], Counter[str]] = {}
    for (column, fault, text), count in problems.items():
        grouped.setdefault((column, fault), Counter())[text] = count
    notes = []
    for (column, fault), texts in grouped.items():
        examples = listing(text for text, _ in texts.most_common() if text)
        cells = "1 cell" if texts.total() == 1 else f"{texts.total():,} cells"
        notes.append(f"In {column!r}, {cells} {fault}: {examples}.")
    return notes
