"""Logistic regression on steadfit's own features, alone and inside cleanlab."""

import warnings

import numpy as np
from cleanlab.classification import CleanLearning
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from benchmarks.problem import Problem
from steadfit._data.features import fit_features
from steadfit._learners.scaling import Scaling

Matrix = np.ndarray | sparse.csr_matrix
INVERSE_PENALTIES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)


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
        sparse.hstack([block / spread, weighting.transform(rows.ngrams[:, recurring])], "csr")
        for block, rows in zip(dense, (train, test), strict=True)
    )
    return train_matrix, test_matrix


def choose_penalty(train: Matrix, labels: np.ndarray) -> float:
    """Raise scikit-learn's C for as long as the log-loss over three folds falls."""
    folds = [
        (_logistic(warm_start=True), fit, held)
        for fit, held in StratifiedKFold(3).split(train, labels)
    ]
    least, chosen = np.inf, INVERSE_PENALTIES[0]
    for c in INVERSE_PENALTIES:
        loss = 0.0
        for model, fit, held in folds:
            model.set_params(C=c).fit(train[fit], labels[fit])
            loss += log_loss(labels[held], model.predict_proba(train[held]))
        if loss >= least:
            break
        least, chosen = loss, c
    return chosen


def plain(train: Matrix, labels: np.ndarray, c: float) -> LogisticRegression:
    return _logistic(C=c).fit(train, labels)


def cleanlab(train: Matrix, labels: np.ndarray, c: float) -> CleanLearning:
    model = CleanLearning(_logistic(C=c), seed=0, find_label_issues_kwargs={"n_jobs": 1})
    with warnings.catch_warnings(action="ignore"):
        return model.fit(train, labels)


def _logistic(**settings: object) -> LogisticRegression:
    return LogisticRegression(solver="newton-cg", **settings)
