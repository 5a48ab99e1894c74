"""The scikit-learn face of steadfit."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from steadfit._data.encoded import describe_problems
from steadfit._devices import using_device
from steadfit._errors import InputError, SteadfitWarning
from steadfit._pipeline.config import Config
from steadfit._pipeline.defer import deferred, least_regret
from steadfit._pipeline.evaluate import score_predictions
from steadfit._pipeline.explain import (
    Phrase,
    by_input_column,
    column_effects,
    require_reasons,
    word_effects,
)
from steadfit._pipeline.inputs import n_columns, naming_of, prediction_frame, training_frame
from steadfit._pipeline.predictor import Prediction, no_answer, sorting
from steadfit._pipeline.result import FitResult
from steadfit._progress import showing_progress
from steadfit._report.annotators import annotators, consensus
from steadfit._report.suspects import label_issues, to_check
from steadfit._report.words import compact_sentences
from steadfit._storage.model import load_model, save_model, save_report
from steadfit._threads import using_threads
from steadfit._torch_defaults import torch_defaults
from steadfit.objectives.internal import Objective, Require

__all__ = ["SteadfitClassifier", "load"]


class SteadfitClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that trains for the objective you name, on labels of which some are wrong.

    It takes a DataFrame as it is: numbers, categories, dates, text and missing cells. Columns are
    matched by name. `predict_proba` estimates the probability of the true class, and `predict`
    applies the objective's decision rule to it, so it may differ from the argmax.

    Args:
        objective: A name such as "min_recall", an object from `steadfit.objectives`, or any
            function of the confusion matrix C[true, predicted] for which higher is better.
        require: Rules such as "recall[fraud]>=0.9" or "coverage[fraud]<=0.1".
        learners: A list of what to stack: "default" for steadfit's own learners; any scikit-learn
            classifier or Pipeline; or columns of X that hold probabilities, as
            "probabilities:PREFIX" or a dict from each class to its column.
        noise: "auto", the share of wrong labels, or a matrix T[true, given]. A matrix without
            class names is in the order of `classes_`, but with numbers in text sorted by value.
        mode: "blend" cross-fits several learners. "network" trains one, and uses unlabelled rows.
        threat: An opponent who may nudge the numeric columns, such as "linf:0.1" or a `Threat`,
            in the columns' own units. It implies `mode="network"`.
        effort: "quick", "standard" or "thorough", which gives the blend a larger text encoder.
        encoder: The pretrained model for text or image columns: a name, a folder, or "none".
        device: Where networks train; "auto" takes a GPU if there is one.
        n_jobs: Threads; -1 is every core, and None leaves the choice to torch.
        random_state: The same integer gives the same model.
        verbose: Show progress bars on stderr.

    Attributes:
        classes_: The labels as `numpy.unique` sorts them: the order of `predict_proba`'s columns.
        noise_rate_: The share of the given labels that are wrong. Unless `noise_interval_` is set,
            it is a what-if that may be far off either way; NaN if not even that can be told.
        noise_interval_: Its 90% interval if a checked random sample measured it, and else None.
        transition_matrix_: The estimated T[true, given], in the order of `classes_`.
        label_issues_: For each training row, in X's order and index: given, suggested, p_wrong.
            Unless the noise is measured or stated, p_wrong ranks the rows but is no chance.
        consensus_: After a fit with votes, for each training row: its likeliest class by the votes
            and the model, the confidence in that, and the number of votes. Until a random sample
            is checked, the confidence only ranks the rows, and may be far too high.
        annotators_: After such a fit, each annotator's votes, agreement with the others, estimated
            skill, votes on rows checked at random, how many of those were right, and mix-ups.
        feature_importances_: For each column of X, its share in what moves the probabilities.
        notes_: What the fit had to say about the data, such as the columns that it left out.
    """

    def __init__(
        self,
        objective: Objective = "balanced_accuracy",
        *,
        require: Require = (),
        learners: Any = "default",
        noise: Any = "auto",
        mode: str = "blend",
        threat: Any = None,
        effort: str = "standard",
        encoder: str | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.objective = objective
        self.require = require
        self.learners = learners
        self.noise = noise
        self.mode = mode
        self.threat = threat
        self.effort = effort
        self.encoder = encoder
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        checked: Any = None,
        votes: Any = None,
        time: Any = None,
    ) -> Self:
        """Learn from the rows of X.

        Args:
            X: A DataFrame, a two-dimensional array, a sparse matrix, or a sequence of texts.
            y: Labels of any type. A missing one marks an unlabelled row; -1 is an ordinary class.
            sample_weight: How often each row counts, relative to the others; 0 drops it.
            groups: Rows of one group, such as a patient, are held out together.
            checked: The lists of `to_check`, filled in and concatenated; or a label a row, missing
                where nobody has checked. A row with a checked label and no y is a trusted row.
            votes: Several annotators' answers: a frame with X's index and a column an annotator,
                blank where one gave none; or a frame with the columns row, annotator and label.
                A row with no y is given the label with the strongest votes, so y may be None.
            time: A date or a number a row, or the name of a column, which is then no feature.
                Each row is judged by a model of earlier rows.
        """
        from steadfit._pipeline.fit import fit  # Prediction loads no training code.

        if y is None and votes is None:
            raise InputError(
                "SteadfitClassifier requires y to be passed, but the target y is None."
            )
        # A threat moves the zeros too, so it needs every column as a number.
        frame, naming = training_frame(X, keep_sparse=self.threat is None)
        options = self.get_params(deep=False)
        if isinstance(checked, pd.Series) and str(checked.name) in frame.columns:
            frame = frame.drop(columns=str(checked.name))
        n_jobs, verbose, seed = (options.pop(key) for key in ("n_jobs", "verbose", "random_state"))
        seed = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        config = Config(seed=int(seed), **options)
        with torch_defaults(), using_threads(n_jobs), showing_progress(verbose):
            result = fit(
                frame,
                None if y is None else _as_labels(y),
                config,
                weights=sample_weight,
                groups=groups,
                checked=checked,
                votes=votes,
                time=time,
            )
        _warn([*result.summary.cautions, *result.performance.warnings])
        return self._adopt(replace(result, predictor=replace(result.predictor, naming=naming)))

    def predict(self, X: Any) -> np.ndarray:
        """The class that serves the objective best, for each row; None if its image is damaged.

        X may also be a dict with one row's cells, or a list of such dicts.
        """
        indices = self._predict(X).indices.numpy()
        labels = self._result.predictor.classes[indices]
        return np.where(indices < 0, np.array(None), labels) if (indices < 0).any() else labels

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each true class, shape `(rows, classes)`."""
        probabilities = self._predict(X).probabilities.numpy()
        return probabilities.take(sorting(self._result.predictor.classes), axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The objective on the labelled rows of X, with y taken as it is. Higher is better.

        A row whose label training never saw is a mistake.
        """
        indices = self._predict(X).indices
        with torch_defaults():
            return score_predictions(self._result.predictor, _as_labels(y), indices, sample_weight)

    def retune(
        self, objective: Objective | None = None, *, require: Require = None
    ) -> "SteadfitClassifier":
        """Give a new fitted classifier for another objective or other rules, without training.

        What is not given stays as it is; `require=()` drops the rules.
        """
        from steadfit._pipeline.fit import retune

        check_is_fitted(self)
        goal = self._result.predictor.goal
        objective = goal.objective if objective is None else objective
        require = goal.require if require is None else require
        with torch_defaults(), using_threads(self.n_jobs):
            result = retune(self._result, objective, require)
        _warn(result.performance.warnings)
        return clone(self).set_params(objective=objective, require=require)._adopt(result)

    @torch_defaults()
    def to_check(self, n: int = 200) -> pd.DataFrame:
        """List `n` rows for someone to check, under X's index. None was checked before.

        Half are a random sample, which measures the labels and the model and shows no suggestion.
        The others are top suspects, and close calls that teach the model most. Each comes with its
        text, image path or most telling columns. Fill in `checked`, and pass the frame to `fit`.
        """
        check_is_fitted(self)
        if not isinstance(n, Integral) or n < 1:
            raise InputError(f"n must be a number of rows, 1 or more; got {n!r}.")
        return to_check(self._result, int(n))

    def explain(self, X: Any, *, words: bool = False) -> pd.DataFrame:
        """How much each column raised the probability of each row's predicted class.

        The frame has X's index and the model's columns. Its cells are Shapley values, against a
        typical row of each class.

        Args:
            X: The rows.
            words: Give instead a line for each word of each text, with the columns `column`,
                `word` and `effect`: how far the log-odds fall without that word.
        """
        check_is_fitted(self)
        predictor, frame = self._result.predictor, prediction_frame(X, self._result)
        require_reasons(predictor)
        predictions = self._predict(frame, framed=True).indices
        with self._working():
            if not words:
                effects = column_effects(predictor, frame, predictions)
                return pd.DataFrame(effects, frame.index, predictor.columns)
            found = pd.DataFrame(
                word_effects(predictor, frame, predictions), columns=Phrase._fields
            )
        return found.drop(columns="row").set_axis(frame.index[found["row"].astype(int)])

    def defer(self, X: Any, share: float) -> np.ndarray:
        """Mark the rows for a person to decide: those on which that helps the objective most.

        On rows like the training rows, they are about this share.
        """
        check_is_fitted(self)
        with torch_defaults():
            least, rule = least_regret(self._result, share), self._result.predictor.decision_rule
            return deferred(rule, self._predict(X).probabilities, least)

    def compact(self, X: Any) -> "SteadfitClassifier":
        """Give a new fitted classifier: one small network, taught by this one, holding no rows.

        Its decision rule is tuned and judged anew. Its last note says what it lost.

        Args:
            X: The rows that this one was fitted to, in the same order.
        """
        from steadfit._pipeline.compact import compact

        check_is_fitted(self)
        with self._working(), showing_progress(self.verbose):
            result = compact(self._result, prediction_frame(X, self._result))
        fresh = [text for text in result.summary.cautions if text not in self.notes_]
        _warn([*fresh, *result.performance.warnings])
        return clone(self).set_params(learners="default")._adopt(result)

    @torch_defaults()
    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a compact model, or one of network mode, as a file for onnxruntime."""
        from steadfit._storage.export import export_onnx

        check_is_fitted(self)
        export_onnx(self._result.predictor, Path(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model folder. An earlier model there is replaced; anything else is refused.

        If `path` cannot take the model, it is saved elsewhere, and the error says where.
        """
        check_is_fitted(self)
        with torch_defaults():
            save_model(self._result, Path(path))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file. `save` puts the same page in the model folder."""
        check_is_fitted(self)
        with torch_defaults():
            save_report(self._result, Path(path))

    @property
    @torch_defaults()
    def label_issues_(self) -> pd.DataFrame:
        check_is_fitted(self)
        if self._result.rows is None:
            raise AttributeError(
                "label_issues_ needs the full model, and its held_out.safetensors."
            )
        return label_issues(self._result)

    @property
    @torch_defaults()
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        predictor = self._result.predictor
        if predictor.importances is None or predictor.importances.isnan().any():
            raise AttributeError(
                "This model has no feature_importances_: it is of a sparse matrix, has over 300 "
                "columns and no trees, learnt nothing, or is from an earlier steadfit."
            )
        return by_input_column(predictor)

    @property
    @torch_defaults()
    def consensus_(self) -> pd.DataFrame:
        return consensus(self._voted("consensus_"))

    @property
    @torch_defaults()
    def annotators_(self) -> pd.DataFrame:
        return annotators(self._voted("annotators_"))

    def _voted(self, wanted: str) -> FitResult:
        check_is_fitted(self)
        if not self._result.has_votes:
            raise AttributeError(f"{wanted} needs a fit with votes, and its held_out.safetensors.")
        return self._result

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _adopt(self, result: FitResult) -> Self:
        self._result, order = result, sorting(result.predictor.classes)
        self.classes_ = result.predictor.classes[order]
        self.noise_rate_ = math.nan if result.noise.rate is None else result.noise.rate
        self.noise_interval_ = result.noise.interval
        self.transition_matrix_ = result.noise.transition.numpy()[np.ix_(order, order)]
        self.notes_ = [*result.summary.notes, *result.summary.cautions, *compact_sentences(result)]
        self.n_features_in_ = n_columns(result)
        if naming_of(result) == "name":
            self.feature_names_in_ = np.array(result.predictor.input_columns, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    @contextmanager
    def _working(self) -> Iterator[None]:
        with torch_defaults(), using_threads(self.n_jobs), using_device(self.device):
            yield

    def _predict(self, X: Any, *, framed: bool = False) -> Prediction:
        check_is_fitted(self)
        frame, predictor = (
            X if framed else prediction_frame(X, self._result),
            self._result.predictor,
        )
        with self._working(), torch.no_grad():
            prediction = predictor.predict(frame)
        _warn(describe_problems(prediction.problems) + predictor.drift(prediction.histograms))
        if unanswered := int((~prediction.answered).sum()):
            _warn([no_answer(unanswered)])
        return prediction


def load(path: str | os.PathLike[str]) -> SteadfitClassifier:
    """Open a model folder as a fitted classifier. No code from the folder is run."""
    with torch_defaults():
        result = load_model(Path(path))
    options = dict(vars(result.summary.config))
    return SteadfitClassifier(random_state=options.pop("seed"), **options)._adopt(result)


def _as_labels(y: Any) -> Any:
    if isinstance(y, pd.Series) or np.asarray(y, dtype=object).ndim == 1:
        return y
    return column_or_1d(y, warn=True)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, SteadfitWarning, stacklevel=3)
