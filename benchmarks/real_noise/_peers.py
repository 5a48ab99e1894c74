"""Logistic regression on steadfit's own features, alone and with cleanlab's methods."""

import warnings
from functools import cached_property
from itertools import accumulate

import numpy as np
from cleanlab.classification import CleanLearning
from cleanlab.multiannotator import get_active_learning_scores
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from benchmarks.harness import Record
from benchmarks.problem import Problem
from steadfit._data.features import fit_features
from steadfit._learners.scaling import Scaling

Matrix = np.ndarray | sparse.csr_matrix
Folds = list[tuple[LogisticRegression, np.ndarray, np.ndarray]]
INVERSE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
CHECKED_WEIGHT = 5
ACTIVE_ROUNDS = (1, 1, 1, 1, 4, 4, 8)  # To the budget, and then to 2, 3 and 5 times as many.


def feature_matrices(problem: Problem) -> tuple[Matrix, Matrix]:
    """Give the training and test rows as steadfit's linear learner sees them."""
    features = fit_features(problem.train, encoder=problem.encoder)
    train, test = features.transform(problem.train), features.transform(problem.test)
    scaling = Scaling.fit(train)
    dense = [scaling.dense(rows).double().numpy() for rows in (train, test)]
    spread = np.sqrt(dense[0].var(0).sum())
    if train.ngrams is None:
        return dense[0] / spread, dense[1] / spread
    recurring = np.flatnonzero(train.ngrams.getnnz(0) >= 2)
    weighting = TfidfTransformer().fit(train.ngrams[:, recurring])
    train_matrix, test_matrix = (
        sparse.hstack(
            [block / spread, weighting.transform(rows.ngrams[:, recurring])], "csr", np.float32
        )
        for block, rows in zip(dense, (train, test), strict=True)
    )
    return train_matrix, test_matrix


class Plain:
    """Logistic regression divided by the class frequencies, and the peers that are built on it.

    Each public method that gives a `Record` is one peer. `c` is scikit-learn's inverse penalty.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @cached_property
    def _matrices(self) -> tuple[Matrix, Matrix]:
        return feature_matrices(self.problem)

    def tuned(self, labels: np.ndarray) -> Record:
        c = self.penalty(labels)
        return {"c": c, "scores": [self._fit_and_score(_logistic(c), labels)]}

    def corrected(self, c: float, rounds: list[list[int]], *, upweighted: bool = False) -> Record:
        """Score after each round of checks, or if `upweighted` only after the last."""
        model, scores = _logistic(c), []
        done = list(accumulate(rounds, initial=[]))[-1 if upweighted else 0 :]
        for rows in done:
            weights = np.ones(len(self.problem.given))
            weights[rows] = CHECKED_WEIGHT if upweighted else 1
            scores.append(self._fit_and_score(model, self._with_checks(rows), weights))
        return {"rows": list(map(len, done)), "scores": scores}

    def cleanlab(self, c: float, checked: list[int]) -> Record:
        labels, base = self._with_checks(checked), _logistic(c)
        model = CleanLearning(base, seed=0, find_label_issues_kwargs={"n_jobs": 1})
        with warnings.catch_warnings(action="ignore"):
            model.fit(self._matrices[0], labels)
        return {"scores": [self._score(model.clf, np.bincount(labels))]}

    def active_lab(self, c: float, size: int, seed: int) -> Record:
        """Let ActiveLab (Goh and Mueller, 2023) choose the rows, in rounds of `size` and more."""
        problem, model, checked = self.problem, _logistic(c), list[int]()
        rows, scores = [0], [self._fit_and_score(model, problem.given)]
        folds = _folds(problem.given, c, seed)
        for multiple in ACTIVE_ROUNDS:
            answers = np.full((len(problem.given), 1 + bool(checked)), np.nan)
            answers[:, 0], answers[checked, -1] = problem.given, problem.true[checked]
            held_out = self._held_out(folds, self._with_checks(checked))
            with warnings.catch_warnings(action="ignore"):
                sureness = get_active_learning_scores(answers, held_out)[0]
            sureness[checked] = np.inf
            checked += sureness.argsort(kind="stable")[: multiple * size].tolist()
            rows.append(len(checked))
            scores.append(self._fit_and_score(model, self._with_checks(checked)))
        return {"rows": rows, "scores": scores}

    def penalty(self, labels: np.ndarray) -> float:
        """Raise c for as long as the log-loss over the folds falls."""
        folds, least, chosen = _folds(labels, 1, seed=0), np.inf, INVERSE_PENALTIES[0]
        for c in INVERSE_PENALTIES:
            for model, _, _ in folds:
                model.set_params(C=c)
            own = self._held_out(folds, labels)[np.arange(len(labels)), labels]
            if (loss := -np.log(own + 1e-6).mean()) >= least:
                break
            least, chosen = loss, c
        return chosen

    def held_out(self, labels: np.ndarray, c: float, seed: int) -> np.ndarray:
        return self._held_out(_folds(labels, c, seed), labels)

    def _held_out(self, folds: Folds, labels: np.ndarray) -> np.ndarray:
        train, found = self._matrices[0], np.zeros((len(labels), self.problem.true.max() + 1))
        for model, fit, held in folds:
            _refit(model, train[fit], labels[fit])
            found[np.ix_(held, model.classes_)] = model.predict_proba(train[held])
        return found

    def _with_checks(self, rows: list[int]) -> np.ndarray:
        labels = self.problem.given.copy()
        labels[rows] = self.problem.true[rows]
        return labels

    def _fit_and_score(
        self, model: LogisticRegression, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> float:
        _refit(model, self._matrices[0], labels, weights)
        return self._score(model, np.bincount(labels, weights))

    def _score(self, model: LogisticRegression, counts: np.ndarray) -> float:
        scores = model.predict_proba(self._matrices[1]) / counts[model.classes_]
        return self.problem.score(model.classes_[scores.argmax(1)])


def _folds(labels: np.ndarray, c: float, seed: int) -> Folds:
    with warnings.catch_warnings(action="ignore"):  # About classes with fewer rows than folds.
        splits = StratifiedKFold(3, shuffle=True, random_state=seed).split(labels, labels)
        return [(_logistic(c), fit, held) for fit, held in splits]


def _refit(
    model: LogisticRegression, rows: Matrix, labels: np.ndarray, weights: np.ndarray | None = None
) -> None:
    """Go on from the last solution, unless the classes have changed."""
    same = np.array_equal(getattr(model, "classes_", []), np.unique(labels))
    model.set_params(warm_start=same).fit(rows, labels, weights)


def _logistic(c: float) -> LogisticRegression:
    return LogisticRegression(C=c, solver="newton-cg")
