"""Training boosted trees, plainly or through a known transition matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from steadfit.noise.internal import forward_corrected_loss
from steadfit.pipeline._correction import Correction
from steadfit.pipeline._lesson import Labelled, Lesson
from steadfit.predictor._trees import Trees, import_lightgbm, tree_matrix, tree_threads

_MOST_ROUNDS = 30  # Divided by the learning rate, as is the patience.
_PATIENCE = 1.2
_ROWS_A_TREE, _COLUMNS_A_TREE = 100_000, 300  # Each round draws its own.
MOST_CLASSES = 100  # Each round grows a tree for every class.


def fit_trees(lesson: Lesson) -> Trees | None:
    """Boost until the validation likelihood stops rising; None without columns that trees take."""
    lightgbm, encoded = import_lightgbm(), lesson.train.source.encoded
    n_numbers, n_codes = encoded.numbers.shape[1], encoded.codes.shape[1]
    if n_numbers + n_codes == 0 or lesson.n_classes > MOST_CLASSES:
        return None
    rate, settings = lesson.effort.tree_rate, _settings(lesson, n_numbers + n_codes)
    correction = lesson.correction
    offset = lesson.label_shares.log() if correction is None else correction.prior.log()
    start = offset if correction is None else offset + correction.lean

    def dataset(rows: Labelled, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            tree_matrix(rows.encoded()),
            rows.labels.numpy(),
            weight=rows.weights.numpy(),
            init_score=start.expand(len(rows), -1).numpy(),
            categorical_feature=list(range(n_numbers, n_numbers + n_codes)),
            reference=reference,
            params=settings,
        )

    train, metric = dataset(lesson.train).construct(), None
    if not any(map(train.feature_num_bin, range(n_numbers + n_codes))):
        return None  # Every column is constant in this fold.
    if correction is not None:
        settings |= {"objective": corrected_objective(lesson.train, correction)}
        settings |= {"metric": "None"}
        metric = _corrected_metric(lesson.validation, correction)
    least = max(0.02 / len(lesson.validation) ** 0.5, 2e-4)  # Well below its standard error.
    stopping = lightgbm.early_stopping(round(_PATIENCE / rate), verbose=False, min_delta=least)
    booster = lightgbm.train(
        settings,
        train,
        num_boost_round=round(_MOST_ROUNDS / rate),
        valid_sets=[dataset(lesson.validation, train)],
        feval=metric,
        callbacks=[stopping],
    )
    # Through text, which drops the training data and the objective's closure.
    return Trees.from_state(Trees(booster, offset).to_state())


def _settings(lesson: Lesson, n_columns: int) -> dict[str, Any]:
    return {
        "objective": "multiclass",
        "num_class": lesson.n_classes,
        "learning_rate": lesson.effort.tree_rate,
        "num_leaves": int(np.clip(np.sqrt(len(lesson.train)) / 4, 15, 63)),
        "feature_fraction": float(np.clip(_COLUMNS_A_TREE / n_columns, 0.05, 0.7)),
        "bagging_fraction": min(1.0, _ROWS_A_TREE / len(lesson.train)),
        "bagging_freq": 1,
        "min_data_in_leaf": int(np.clip(len(lesson.train) // 20, 1, 10)),
        "min_data_in_bin": 1,
        "min_data_per_group": 20,
        "min_sum_hessian_in_leaf": 0.05,
        "lambda_l2": 2.0,
        "max_delta_step": 3.0,
        "max_bin": 127,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "seed": lesson.seed,
        "num_threads": tree_threads(),
        "verbose": -1,
    }


def corrected_objective(rows: Labelled, correction: Correction) -> Callable[..., tuple]:
    """The gradient of `Correction.loss`, with the curvature of plain cross-entropy."""
    # LightGBM keeps each class's scores together, so this works on the transposes.
    weights = rows.weights.float()

    def objective(scores: np.ndarray, _data: object) -> tuple[np.ndarray, np.ndarray]:
        p = torch.from_numpy(scores).T.float().softmax(0)
        targets = correction.targets(p.T, rows.labels).T.mul_(weights)
        expected = p * targets.sum(0)
        return (expected - targets).numpy().T, (expected * (1 - p)).numpy().T

    return objective


def _corrected_metric(rows: Labelled, correction: Correction) -> Callable[..., tuple]:
    def metric(scores: np.ndarray, _data: object) -> tuple[str, float, bool]:
        logits = torch.from_numpy(scores) - correction.lean
        losses = forward_corrected_loss(logits, rows.labels, correction.transition)
        return "loss", float((losses * rows.weights).mean()), False

    return metric
