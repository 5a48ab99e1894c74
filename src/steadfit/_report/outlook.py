"""What further checks should bring, and whether they are worth making."""

from typing import NamedTuple

from steadfit._pipeline.result import FitResult
from steadfit._report.suspects import rows_to_check
from steadfit.noise.internal import Draw


class Outlook(NamedTuple):
    """What some more checks should bring, drawn as `to_check` would.

    Attributes:
        n_rows: How many.
        wrong: About how many wrong labels they would find.
        narrowing: By what share they would narrow the intervals.
    """

    n_rows: int
    wrong: float
    narrowing: float

    @property
    def pays(self) -> bool:
        """Checking pays while one row in ten is wrong, or the intervals still narrow quickly."""
        return self.wrong >= 0.1 * self.n_rows or self.narrowing >= 0.15


def wrong_labels_left(result: FitResult) -> tuple[int, int, int]:
    """How many wrong labels no check has found yet: at least, about and at most."""
    noise, summary = result.noise, result.summary
    assert noise.interval is not None
    assert noise.rate is not None
    n_given, found = sum(summary.counts) - summary.n_trusted, summary.n_corrected or 0
    shares = noise.interval[0], noise.rate, noise.interval[1]
    low, left, high = (max(0, round(n_given * share) - found) for share in shares)
    return low, left, high


def outlook(result: FitResult, n_rows: int = 50) -> Outlook | None:
    """None until the noise is measured, as p_wrong is no chance before; and if no row is left."""
    if result.rows is None or result.noise.interval is None:
        return None
    labels, chances = result.rows.labels, result.rows.p_wrong
    chosen, sample = rows_to_check(result, n_rows)
    if not (n_random := len(sample)):
        return None
    usual = chances[(labels.given >= 0) & ~labels.is_checked].mean()
    wrong = float(chances[chosen].sum() + n_random * usual)
    sampled = int((labels.drawn == Draw.SAMPLE).sum()) or int(labels.is_checked.sum())
    narrowing = 1 - (sampled / (sampled + n_random)) ** 0.5
    return Outlook(len(chosen) + n_random, wrong, narrowing)
