"""What people reach for today. Each takes a problem and a seed, and returns its `Answer`."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.classification import CleanLearning
from imblearn.over_sampling import SMOTE
from lightgbm import LGBMClassifier, early_stopping
from sklearn.model_selection import StratifiedKFold

from benchmarks.problem import Problem
from benchmarks.tables._answer import Answer
from steadfit import InputError

AUTOGLUON, AUTOGLUON_SECONDS = "AutoGluon", 60


def _lightgbm(seed: int, threads: int, **settings: object) -> LGBMClassifier:
    return LGBMClassifier(random_state=seed, n_jobs=threads, verbose=-1, **settings)


def weighted_lightgbm(problem: Problem, seed: int, threads: int) -> Answer:
    model = _lightgbm(seed, threads, class_weight="balanced").fit(problem.train, problem.given)
    return Answer(model.predict(problem.test))


def folded_lightgbm(problem: Problem, seed: int, threads: int) -> Answer:
    """Five early-stopped folds, averaged, and divided by the class frequencies."""
    x, y = problem.train, problem.given
    counts = np.bincount(y)
    held_out, test = np.zeros((len(y), len(counts))), np.zeros((len(problem.test), len(counts)))
    settings = {"learning_rate": 0.08, "num_leaves": 15, "colsample_bytree": 0.7}
    with warnings.catch_warnings(action="ignore"):  # About classes with fewer rows than folds.
        for fit, held in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y):
            model = _lightgbm(seed, threads, n_estimators=1000, **settings).fit(
                x.iloc[fit],
                y[fit],
                eval_set=[(x.iloc[held], y[held])],
                callbacks=[early_stopping(20, verbose=False)],
            )
            held_out[np.ix_(held, model.classes_)] = model.predict_proba(x.iloc[held])
            test[:, model.classes_] += model.predict_proba(problem.test)
    return Answer((test / counts).argmax(1), 1 - held_out[np.arange(len(y)), y])


def clean_learning(seed: int, threads: int) -> CleanLearning:
    around = _lightgbm(seed, threads, class_weight="balanced")
    return CleanLearning(around, seed=seed, find_label_issues_kwargs={"n_jobs": 1})


def cleanlab(problem: Problem, seed: int, threads: int) -> Answer:
    model = clean_learning(seed, threads)
    with warnings.catch_warnings(action="ignore"):
        model.fit(problem.train.reset_index(drop=True), problem.given)
    issues = model.get_label_issues()
    suspicion = 1 - issues["label_quality"].to_numpy()
    return Answer(model.predict(problem.test), suspicion, float(issues["is_label_issue"].mean()))


def smote(problem: Problem, seed: int, threads: int) -> Answer:
    """SMOTE takes neither categories nor gaps, so it gets one-hot columns and medians."""
    train, test = (pd.get_dummies(part, dtype=float) for part in (problem.train, problem.test))
    medians = train.median().fillna(0)
    train, test = (part.fillna(medians).to_numpy(float) for part in (train, test))
    neighbours = min(5, int(np.bincount(problem.given).min()) - 1)
    x, y = SMOTE(k_neighbors=neighbours, random_state=seed).fit_resample(train, problem.given)
    with warnings.catch_warnings(action="ignore"):  # About feature names that LightGBM made up.
        return Answer(_lightgbm(seed, threads).fit(x, y).predict(test))


def autogluon(python: Path, problem: Problem, _seed: int, threads: int) -> Answer:
    """Its default models, fitted for log loss, and divided by the class frequencies."""
    with tempfile.TemporaryDirectory() as folder:
        problem.train.assign(label=problem.given).to_parquet(f"{folder}/train.parquet", index=False)
        problem.test.to_parquet(f"{folder}/test.parquet", index=False)
        script = Path(__file__).with_name("_autogluon.py")
        command = [python, "-I", script, folder, str(AUTOGLUON_SECONDS), str(threads)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"AutoGluon failed under {python}:\n{done.stderr[-2000:]}")
        probabilities = np.load(f"{folder}/probabilities.npy")
    return Answer((probabilities / np.bincount(problem.given)).argmax(1))


PEERS = {
    "LightGBM, balanced weights": weighted_lightgbm,
    "LightGBM, 5 folds / frequencies": folded_lightgbm,
    "cleanlab": cleanlab,
    "SMOTE + LightGBM": smote,
}
