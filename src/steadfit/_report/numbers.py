"""The report's numbers, selected and ordered for a reader. Nothing here draws or formats."""

from typing import Any, NamedTuple

import numpy as np

from steadfit._pipeline.excerpts import SUSPECTS_SHOWN, Excerpt
from steadfit._pipeline.figures import Figure
from steadfit._pipeline.result import FitResult
from steadfit._report.suspects import ranked

_PAIRS_SHOWN, _COLUMNS_SHOWN = 8, 12


class CountMatrix(NamedTuple):
    """Rows by [true class, the class that they were taken for].

    It is `exact` if the cells are plain counts, neither weighted nor estimated. `lines` names what
    stands for the true class.
    """

    rows: np.ndarray
    exact: bool = False
    lines: str = "True class"

    @property
    def shares(self) -> np.ndarray:
        """Each cell as a share of its true class."""
        return self.rows / self.rows.sum(1, keepdims=True).clip(min=1e-12)

    def mistakes(self) -> list["Mistake"]:
        """The largest cells off the diagonal that hold a row or more.

        Examples:
            >>> CountMatrix(np.array([[6.0, 2.0], [0.1, 5.0]])).mistakes()
            [Mistake(true=0, taken_for=1, rows=2.0, share=0.25)]
        """
        true, taken = np.divmod(np.flatnonzero(self.rows > 0.5), len(self.rows))
        true, taken = true[true != taken], taken[true != taken]
        largest = np.argsort(-self.rows[true, taken].round(6), kind="stable")[:_PAIRS_SHOWN]
        return [
            Mistake(i, j, float(self.rows[i, j]), float(self.rows[i, j] / self.rows[i].sum()))
            for i, j in zip(true[largest].tolist(), taken[largest].tolist(), strict=True)
        ]


class Mistake(NamedTuple):
    """The rows of one class that were taken for another, and their share of that class."""

    true: int
    taken_for: int
    rows: float
    share: float


class ClassResult(NamedTuple):
    """How one class did. `hits` is counted among the `true` rows and the `predicted` ones."""

    position: int
    labelled: int
    recall: Figure | None
    precision: Figure | None
    hits: float
    true: float
    predicted: float
    too_small: bool


class Suspect(NamedTuple):
    """A row whose label looks wrong, with a few of its cells and its thumbnail in base64."""

    row: Any
    id: str
    given: int
    suggested: int
    p_wrong: float
    cells: dict[str, str]
    image: str | None


class Stage(NamedTuple):
    """A learner or step. `reach` is its gain over the baseline as a share of the largest."""

    name: str
    score: float
    gain: float
    reach: float


def judged_rows(result: FitResult) -> int | None:
    """The rows that the headline's counts are scaled to. An old network's folder may not know."""
    headline, given = result.performance.assessments[0], result.performance.by("given")
    if known := (headline if headline.labels == "trusted" or not given else given).n_rows:
        return known
    if result.rows is not None:
        return len(result.rows.held.labels)
    return sum(result.summary.counts) if result.summary.config.mode == "blend" else None


def prediction_table(result: FitResult) -> CountMatrix:
    """The held-out rows by [true class, prediction], going by the best labels there are."""
    counts, n_rows = result.summary.counts, judged_rows(result)
    headline = result.performance.assessments[0]
    rows = np.array(headline.confusion) * (n_rows or sum(counts))
    filled = rows[rows != 0]
    table = CountMatrix(rows, exact=bool(n_rows and (abs(filled - filled.round()) < 1e-6).all()))
    return table._replace(lines="Given label") if headline.labels == "given" else table


def label_table(result: FitResult) -> CountMatrix:
    """The labelled rows by [true class, given label], going by the noise model."""
    sizes = result.noise.prior.numpy()[:, None] * sum(result.summary.counts)
    return CountMatrix(sizes * result.noise.transition.numpy())


def class_results(result: FitResult, predictions: CountMatrix) -> list[ClassResult]:
    """Every class, in the order of the confusion matrix."""
    rows = predictions.rows
    best, tiny = result.performance.assessments[0], set(result.predictor.goal.ignored)
    positions = range(len(rows))
    columns = positions, result.summary.counts, best.recall, best.precision
    counts = rows.diagonal().tolist(), rows.sum(1).tolist(), rows.sum(0).tolist()
    small = [position in tiny for position in positions]
    return [ClassResult(*each) for each in zip(*columns, *counts, small, strict=True)]


def weakest_first(results: list[ClassResult]) -> list[ClassResult]:
    """The classes that can be judged, by rising recall."""
    recalls = {each: each.recall.value for each in results if each.recall and not each.too_small}
    return sorted(recalls, key=recalls.__getitem__)


def suspects(result: FitResult) -> list[Suspect]:
    """The top of suspects.csv; empty for a model without its row-level file."""
    if (rows := result.rows) is None:
        return []
    return [
        Suspect(
            row=rows.index[position],
            id=rows.ids[position] if rows.ids else "",
            given=int(rows.labels.given[position]),
            suggested=int(rows.suggested[position]),
            p_wrong=float(rows.p_wrong[position]),
            **rows.excerpts.get(position, Excerpt({}, None))._asdict(),
        )
        for position in ranked(rows)[:SUSPECTS_SHOWN].tolist()
    ]


def stages(scores: dict[str, float]) -> list[Stage]:
    """Each stage of learning, against the first, which is the plain baseline."""
    baseline = next(iter(scores.values()))
    largest = max(abs(score - baseline) for score in scores.values()) or 1.0
    return [
        Stage(name, score, score - baseline, (score - baseline) / largest)
        for name, score in scores.items()
    ]


def importances(result: FitResult) -> dict[str, float]:
    """The leading columns' shares; empty if they are not known, or there is only one column."""
    predictor = result.predictor
    if (shares := predictor.importances) is None or len(shares) == 1 or shares.isnan().any():
        return {}
    leading = predictor.leading_columns(_COLUMNS_SHOWN)
    return {predictor.columns[place]: float(shares[place]) for place in leading}
