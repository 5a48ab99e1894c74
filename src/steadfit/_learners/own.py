"""A user's scikit-learn classifier or Pipeline as a learner. It is given the raw frame."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from steadfit._data.sparse import is_sparse, sparse_matrix
from steadfit._errors import InputError, listing
from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.learner import Constant, FittedLearner, Learner, smoothed_logits
from steadfit._notes import collecting_notes, note, speaker
from steadfit.noise.internal import Labels, NoiseModel

_BY_CLASS = ("class_weight", "class_weights", "sampling_strategy")  # Parameters keyed by label.


@dataclass(frozen=True, eq=False)
class Estimator(FittedLearner, kind="estimator"):
    """A fitted clone, whose labels 0, 1, ... stand for the classes `present` in its fold."""

    name: str
    estimator: Any
    columns: list[str]
    present: np.ndarray
    n_classes: int

    def logits(self, inputs: Inputs) -> Tensor:
        shares = np.zeros((len(inputs), self.n_classes))
        X = _as_expected(self.estimator, inputs.raw(self.columns))
        with _naming(self.name, "predict"):
            shares[:, self.present] = self._shares(X)
            if not (np.isfinite(shares) & (shares >= 0)).all():
                raise ValueError("its probabilities hold NaN, infinity or a negative number")
        return smoothed_logits(shares)

    def raw_columns(self) -> list[str]:
        return self.columns

    def _shares(self, X: Any) -> np.ndarray:
        """From the most telling method that the estimator has. The combiner calibrates them."""
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(X))
        if hasattr(self.estimator, "decision_function"):
            scores = np.asarray(self.estimator.decision_function(X))
            scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
            by_pair = "ovo" in map(str, self.estimator.get_params().values())
            if scores.shape[1] == len(self.present) and not by_pair:
                return softmax(scores, axis=1)
        return np.eye(len(self.present))[np.ravel(self.estimator.predict(X)).astype(int)]

    def state(self) -> NoReturn:
        raise InputError(
            f"This model holds your own estimator, {self.name}, and a model folder stores no code. "
            "compact(X) gives a small model that can be saved. Or keep this one as you would any "
            "estimator, with pickle or joblib.dump; report(path) writes its report."
        )


def own_learners(estimator: Any, columns: list[str], taken: list[str]) -> list[Learner]:
    """Wrap a classifier for both rounds, under a name that no other learner has `taken`."""
    if isinstance(estimator, type):
        raise InputError(
            f"learners holds the class {estimator.__name__}. Call it: {estimator.__name__}()."
        )
    if not all(hasattr(estimator, each) for each in ("fit", "predict", "get_params")):
        raise InputError(
            f"learners holds {estimator!r:.80}. Each must be 'default', a scikit-learn classifier "
            "or Pipeline, 'probabilities:PREFIX', or a dict from each class to its column."
        )
    name = stem = type(_steps(estimator)[-1]).__name__
    kind = getattr(estimator, "_estimator_type", None)
    if isinstance(estimator, BaseEstimator):
        kind = get_tags(estimator).estimator_type
    if kind not in (None, "classifier"):
        raise InputError(f"The learner {name} is a {kind}. Use a classifier.")
    for number in range(2, len(taken) + 2):
        name = f"{stem} {number}" if name in taken else name
    fit = partial(_fit, name, estimator, columns)
    return [  # It stops by itself, so it takes the validation rows too.
        Learner(name, lambda fold: fit(fold, fold.whole), first=True),
        Learner(f"corrected {name}", lambda fold: fit(fold, _believed(fit, fold)), corrected=True),
    ]


def _believed(fit: Callable[[Fold, Subset], FittedLearner], fold: Fold) -> Subset:
    """Keep each row with the chance that its label is right, as the estimator's loss is its own.

    Each half of the fold's rows is judged by a fit to the other half, so the held-out rows have no
    say. Thinning needs no `sample_weight`, and leaves balanced class weights balanced.
    """
    assert fold.correction is not None
    rows, transition = fold.whole, fold.correction.transition
    odd = (rows.labels.argsort(stable=True).argsort() % 2).bool().numpy()
    logits = torch.zeros(1, len(rows), fold.n_classes, dtype=torch.float64)
    for half in (odd, ~odd):
        inputs = rows.source.take(rows.take(half).rows)
        with collecting_notes():  # What a half lacks is of no concern to the user.
            logits[0, half] = fit(fold, rows.take(~half)).chunked_logits(inputs, fold.n_classes)
    model = NoiseModel(logits, Labels.of(rows.labels, fold.n_classes, weights=rows.weights))
    p_wrong = model.infer(model.calibrate(transition), "stated")[1].p_wrong.numpy()
    return rows.take(p_wrong <= np.random.default_rng(fold.seed).random(len(rows)))


def _fit(
    name: str, template: Any, columns: list[str], fold: Fold, rows: Subset
) -> Estimator | Constant:
    present, y = np.unique(rows.labels.numpy(), return_inverse=True)
    if len(present) < 2:
        return Constant.of(fold)
    if len(present) < fold.n_classes:
        absent = listing(np.delete(fold.classes, present))
        note(f"In some fold, {name} had no row of the class {absent} to learn from.")
    X = _as_expected(template, rows.source.frame.iloc[rows.rows][columns])
    with _naming(name, "fit"):
        estimator = _cloned(template, fold.classes[present], fold.seed)
        estimator.fit(X, y, **_weight_argument(name, estimator, rows.weights.numpy()))
    return Estimator(name, estimator, columns, present, fold.n_classes)


def _cloned(template: Any, classes: np.ndarray, seed: int) -> Any:
    """Seed what is unseeded, and rekey weights by label, as it is shown labels 0, 1, and so on."""
    estimator, changes = clone(template), dict[str, Any]()
    for key, value in estimator.get_params().items():
        parameter = key.rpartition("__")[2]
        if parameter == "random_state" and value is None:
            changes[key] = seed
        elif parameter in _BY_CLASS and isinstance(value, dict):
            changes[key] = {at: value[each] for at, each in enumerate(classes) if each in value}
    return estimator.set_params(**changes) if changes else estimator


def _weight_argument(name: str, estimator: Any, weights: np.ndarray) -> dict[str, np.ndarray]:
    if np.ptp(weights) == 0:
        return {}
    prefix = ""
    while isinstance(estimator, Pipeline):
        step, estimator = estimator.steps[-1]
        prefix += f"{step}__"
    if has_fit_parameter(estimator, "sample_weight"):
        return {f"{prefix}sample_weight": weights}
    note(
        f"{name} takes no sample_weight, so it trained without. Every later step uses the weights."
    )
    return {}


def _as_expected(estimator: Any, frame: pd.DataFrame) -> Any:
    """A Pipeline that starts with a text vectoriser takes one column, not a table."""
    if is_sparse(frame):
        return sparse_matrix(frame)
    first = _steps(estimator)[0]
    if not isinstance(first, BaseEstimator) or get_tags(first).input_tags.two_d_array:
        return frame
    if frame.shape[1] > 1:
        raise InputError(
            f"{type(first).__name__} reads one column, and X has {listing(frame.columns)}. "
            "Name its column with a ColumnTransformer at the start of the Pipeline."
        )
    return frame.iloc[:, 0]


def _steps(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [estimator]
    return [inner for _, step in estimator.steps for inner in _steps(step)]


@contextmanager
def _naming(name: str, action: str) -> Iterator[None]:
    """Put the learner's name to its failures and warnings."""
    token = speaker.set(name)
    try:
        yield
    except Exception as error:  # Each library raises its own kinds.
        raise InputError(
            f"The learner {name} failed to {action}: {type(error).__name__}: {error!s:.500} "
            "It is given X as you passed it, so any encoding or imputing belongs in its Pipeline."
        ) from error
    finally:
        speaker.reset(token)
