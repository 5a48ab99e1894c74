"""Training boosted trees, plainly or through a known transition matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steadfit.noise._transition import forward_corrected_loss
from steadfit.pipeline._lesson import Labelled, Lesson
from steadfit.predictor._trees import Trees, import_lightgbm, tree_matrix, tree_threads

_MOST_ROUNDS = 40  # Divided by the learning rate, as is the patience.
_PATIENCE = 1.5


def fit_trees(lesson: Lesson) -> Trees | None:
    """Boost until the validation likelihood stops rising; None if there are no table columns."""
    lightgbm, encoded = import_lightgbm(), lesson.train.inputs.encoded
    n_numbers, n_codes = encoded.numbers.shape[1], encoded.codes.shape[1]
    if n_numbers + n_codes == 0:
        return None
    rate, settings = lesson.effort.tree_rate, _settings(lesson)
    offset = lesson.label_shares.log()

    def dataset(rows: Labelled, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            tree_matrix(rows.inputs.encoded),
            rows.labels.numpy(),
            weight=rows.weights.numpy(),
            init_score=offset.expand(len(rows), -1).numpy(),
            categorical_feature=list(range(n_numbers, n_numbers + n_codes)),
            reference=reference,
            params=settings,
        )

    train, metric = dataset(lesson.train).construct(), None
    if not any(map(train.feature_num_bin, range(n_numbers + n_codes))):
        return None  # Every column is constant in this fold.
    if lesson.transition is not None:
        settings |= {"objective": corrected_objective(lesson.train, lesson.transition)}
        settings |= {"metric": "None"}
        metric = _corrected_metric(lesson.validation, lesson.transition)
    booster = lightgbm.train(
        settings,
        train,
        num_boost_round=round(_MOST_ROUNDS / rate),
        valid_sets=[dataset(lesson.validation, train)],
        feval=metric,
        callbacks=[lightgbm.early_stopping(round(_PATIENCE / rate), verbose=False, min_delta=1e-4)],
    )
    # Through text, which drops the training data and the objective's closure.
    return Trees.from_state(Trees(booster, offset).to_state())


def _settings(lesson: Lesson) -> dict[str, Any]:
    return {
        "objective": "multiclass",
        "num_class": lesson.n_classes,
        "learning_rate": lesson.effort.tree_rate,
        "num_leaves": int(np.clip(np.sqrt(len(lesson.train)) / 4, 15, 63)),
        "feature_fraction": 0.7,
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


def corrected_objective(rows: Labelled, transition: Tensor) -> Callable[..., tuple]:
    """The gradient of the forward-corrected loss, with the curvature of plain cross-entropy.

    The gradient is p - q for the posterior q of the true class, so a label that the trees can
    explain as a flip stops pulling them. The loss's own curvature can be negative.
    """
    likelihood = transition.clamp(min=1e-6).T[rows.labels].float()
    weights = rows.weights.float()[:, None]

    def objective(scores: np.ndarray, _data: object) -> tuple[np.ndarray, np.ndarray]:
        p = torch.from_numpy(scores).float().softmax(1)
        q = p * likelihood
        q /= q.sum(1, keepdim=True)
        return ((p - q) * weights).numpy(), (p * (1 - p) * weights).numpy()

    return objective


def _corrected_metric(rows: Labelled, transition: Tensor) -> Callable[..., tuple]:
    def metric(scores: np.ndarray, _data: object) -> tuple[str, float, bool]:
        losses = forward_corrected_loss(torch.from_numpy(scores), rows.labels, transition)
        return "loss", float((losses * rows.weights).mean()), False

    return metric
