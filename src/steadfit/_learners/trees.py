"""Boosted trees, trained plainly or through a known transition matrix."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from steadfit._data.encoded import Encoded
from steadfit._errors import InputError
from steadfit._learners.correction import Correction
from steadfit._learners.fold import Fold, Inputs, Subset
from steadfit._learners.leaf_masks import LeafMasks, leaf_masks
from steadfit._learners.learner import Constant, FittedLearner, Learner
from steadfit._notes import note
from steadfit.noise.internal import forward_corrected_loss

if TYPE_CHECKING:
    from lightgbm import Booster

_MOST_ROUNDS = 30  # Divided by the learning rate, as is the patience.
_PATIENCE = 1.2  # Eight rounds at standard effort.
_QUICK_RATE = 0.3  # That of quick effort, and the highest that any trees get.
_ROWS_A_TREE, _COLUMNS_A_TREE = 100_000, 300  # Each round draws its own.
MOST_CLASSES = 100  # Each round grows a tree for every class.
MANY_CLASSES = 30  # More share the trees that this many may have, and those are most of the time.
_LEAST_SAY = 0.15  # Of the stack's weights. Below it, corrected trees added 0.5 points at most.
# Leaf masks take as long to build as LightGBM takes for the first number of rows. They are then
# about five times quicker from the second on, but use a single thread.
_ROWS_TO_BUILD_MASKS, _ROWS_TO_USE_MASKS, _THREADS_FOR_MASKS = 3000, 200, 2


def import_lightgbm() -> ModuleType:
    """Import LightGBM, explaining the system library that its wheels leave out."""
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            f"LightGBM could not be loaded ({error}). It needs OpenMP: run `brew install libomp` "
            "on macOS, or `apt-get install libgomp1` on Debian or Ubuntu."
        ) from error
    if sys.platform == "darwin":  # Reading or writing a booster's text takes no `num_threads`.
        lightgbm.basic._LIB.LGBM_SetMaxThreads(1)
    return lightgbm


def tree_threads() -> int:
    """As many as torch uses, but one on macOS, where their two copies of OpenMP clash."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


def tree_matrix(rows: Encoded) -> np.ndarray:
    """The numbers, then the category codes; LightGBM reads a negative code as missing."""
    return np.hstack([rows.numbers, rows.codes]) if rows.codes.size else rows.numbers


@dataclass(frozen=True, eq=False)
class Trees(FittedLearner, kind="trees"):
    """A booster with one raw score a class, to which `offset`, the log prior, is added."""

    booster: "Booster"
    offset: Tensor

    def logits(self, inputs: Inputs) -> Tensor:
        matrix, threads = self._matrix(inputs.encoded), tree_threads()
        least = _ROWS_TO_USE_MASKS if "_masks" in vars(self) else _ROWS_TO_BUILD_MASKS
        if len(matrix) >= least and threads <= _THREADS_FOR_MASKS and self._masks is not None:
            return torch.from_numpy(self._masks.scores(matrix)) + self.offset
        scores = self.booster.predict(matrix, raw_score=True, num_threads=threads)
        return torch.as_tensor(scores) + self.offset

    @cached_property
    def _masks(self) -> LeafMasks | None:
        return leaf_masks(self.booster)

    def _matrix(self, rows: Encoded) -> np.ndarray:
        return tree_matrix(rows)

    def gains(self) -> np.ndarray:
        return self.booster.feature_importance("gain")

    def state(self) -> dict[str, Any]:
        return super().state() | {"booster": self.booster.model_to_string()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state | {"booster": import_lightgbm().Booster(model_str=state["booster"])})

    def __reduce__(self) -> tuple:
        return self.from_state, (self.state(),)  # So that unpickling too limits the threads.


@dataclass(frozen=True, eq=False)
class ScreenedTrees(Trees, kind="screened_trees"):
    """Trees on those columns of `tree_matrix` that `kept` marks."""

    kept: Tensor

    def _matrix(self, rows: Encoded) -> np.ndarray:
        return tree_matrix(rows)[:, self.kept.numpy()]

    def gains(self) -> np.ndarray:
        gains = np.zeros(len(self.kept))
        gains[self.kept.numpy()] = super().gains()
        return gains


def _screen(fold: Fold, n_columns: int) -> np.ndarray | slice:
    """Mark the columns whose class means differ most, unless all can be kept.

    LightGBM spends on every column, used or not. Where they far outnumber the rows, a tree can find
    only those that tell the classes apart on their own.
    """
    most, sources = fold.column_budget, fold.scaling.sources
    if n_columns <= most:
        return slice(None)
    note(
        "The columns far outnumber the rows, so trees saw only the most telling of them, and no "
        "network was trained."
    )
    rows, members = fold.train.dense()[:, : len(sources)], fold.train.by_class(fold.n_classes)
    weights = fold.train.weights.float()
    centred = (rows - weights @ rows / weights.sum()).numpy()
    between = (1 / members.sum(0).clip(min=1e-30)) @ (members.T @ centred) ** 2
    scores = np.zeros(n_columns)
    np.maximum.at(scores, sources, between / (weights.numpy() @ centred**2).clip(min=1e-12))
    return np.argsort(np.argsort(-scores, kind="stable")) < most


def _applies(fold: Fold) -> bool:
    return len(fold.scaling.sources) > 0 and fold.n_classes <= MOST_CLASSES


def _worth_growing_again(fold: Fold) -> bool:
    is_cheap = fold.n_classes <= MANY_CLASSES or fold.effort.exhaustive
    return _applies(fold) and (is_cheap or fold.say.get("trees", 0) >= _LEAST_SAY)


def fit_trees(fold: Fold) -> Trees | Constant:
    """Boost until the validation likelihood stops rising."""
    lightgbm, encoded = import_lightgbm(), fold.train.source.encoded
    is_code = np.repeat([False, True], [encoded.numbers.shape[1], encoded.codes.shape[1]])
    is_code = is_code[kept := _screen(fold, len(is_code))]
    rate, settings = _rate(fold), _settings(fold, len(is_code))
    correction = fold.correction
    offset = fold.label_shares.log() if correction is None else correction.prior.log()
    start = offset if correction is None else offset + correction.log_weights

    def dataset(rows: Subset, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            tree_matrix(rows.encoded())[:, kept],
            rows.labels.numpy(),
            weight=rows.weights.numpy(),
            init_score=start.expand(len(rows), -1).numpy(),
            categorical_feature=np.flatnonzero(is_code).tolist(),
            reference=reference,
            params=settings,
        )

    train, metric = dataset(fold.train).construct(), None
    if not any(map(train.feature_num_bin, range(len(is_code)))):
        return Constant.of(fold)  # Every column is constant in this fold.
    if correction is not None:
        settings |= {"objective": corrected_objective(fold.train, correction)}
        settings |= {"metric": "None"}
        metric = _corrected_metric(fold.validation, correction)
    least = max(0.02 / len(fold.validation) ** 0.5, 2e-4)  # Well below its standard error.
    stopping = lightgbm.early_stopping(round(_PATIENCE / rate), verbose=False, min_delta=least)
    n_rounds = round(_MOST_ROUNDS / rate * min(1, MANY_CLASSES / fold.n_classes))
    booster = lightgbm.train(
        settings,
        train,
        num_boost_round=n_rounds,
        valid_sets=[dataset(fold.validation, train)],
        feval=metric,
        callbacks=[stopping],
    )
    if booster.best_iteration == n_rounds:
        note("The trees were still improving at their last round. More effort may do better.")
    trees = Trees(booster, offset)
    if not isinstance(kept, slice):
        trees = ScreenedTrees(booster, offset, torch.from_numpy(kept))
    # Through text, which drops the training data and the objective's closure.
    return trees.from_state(trees.state())


def _rate(fold: Fold) -> float:
    """Corrected trees join plain ones in the blend, and add as much with half as many rounds."""
    rate = fold.effort.tree_rate
    return rate if fold.correction is None else max(rate, min(2 * rate, _QUICK_RATE))


def _settings(fold: Fold, n_columns: int) -> dict[str, Any]:
    return {
        "objective": "multiclass",
        "num_class": fold.n_classes,
        "learning_rate": _rate(fold),
        "num_leaves": int(np.clip(np.sqrt(len(fold.train)) / 4, 15, 63)),
        "feature_fraction": float(np.clip(_COLUMNS_A_TREE / n_columns, 0.05, 0.7)),
        "bagging_fraction": min(1.0, _ROWS_A_TREE / len(fold.train)),
        "bagging_freq": 1,
        "min_data_in_leaf": int(np.clip(len(fold.train) // 20, 1, 10)),
        "min_data_in_bin": 1,
        "min_data_per_group": 20,
        "min_sum_hessian_in_leaf": 0.05,
        "lambda_l2": 2.0,
        "max_delta_step": 3.0,
        "max_bin": 127,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "seed": fold.seed,
        "num_threads": tree_threads(),
        "verbose": -1,
    }


def corrected_objective(rows: Subset, correction: Correction) -> Callable[..., tuple]:
    """The gradient of `Correction.loss`, with the curvature of plain cross-entropy."""
    # LightGBM keeps each class's scores together, so this works on the transposes.
    weights = rows.weights.float()

    def objective(scores: np.ndarray, _data: object) -> tuple[np.ndarray, np.ndarray]:
        p = torch.from_numpy(scores).T.float().softmax(0)
        targets = correction.targets(p.T, rows.labels).T.mul_(weights)
        expected = p * targets.sum(0)
        return (expected - targets).numpy().T, (expected * (1 - p)).numpy().T

    return objective


def _corrected_metric(rows: Subset, correction: Correction) -> Callable[..., tuple]:
    def metric(scores: np.ndarray, _data: object) -> tuple[str, float, bool]:
        logits = torch.from_numpy(scores) - correction.log_weights
        losses = forward_corrected_loss(logits, rows.labels, correction.transition)
        return "loss", float((losses * rows.weights).mean()), False

    return metric


LEARNERS = (
    Learner("trees", fit_trees, _applies, "Boosted decision trees, the usual choice", first=True),
    Learner("corrected-trees", fit_trees, _worth_growing_again, corrected=True),
)
