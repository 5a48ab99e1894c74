"""`fit --threat` beside plain training, and beside adversarial training with AdamW alone."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch import nn

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.images import mnist
from benchmarks.tables._problems import load_table, make_problem
from steadfit import SteadfitClassifier
from steadfit._network import geometries
from steadfit._pipeline.evaluate import evaluate_threat
from steadfit.attacks import Threat
from steadfit.objectives import balanced_accuracy, confusion_matrix

SETS = ("cardiotocography", "thyroid", "segment", "mnist", "sparse")
METHODS = ("fit --threat", "AdamW", "plain")
ADAMW = ("linear model by AdamW", "network by AdamW")
SPREADS = 0.25  # A table's radius, in standard deviations of each column.
N_TRAIN, N_TEST = 1500, 1000


class Problem(NamedTuple):
    train: pd.DataFrame
    labels: np.ndarray
    test: pd.DataFrame
    test_labels: np.ndarray
    threat: Threat


def problem(run: Run, name: str, seed: int) -> Problem:
    rng, n_train = np.random.default_rng(seed), None if run.full else N_TRAIN
    if name == "sparse":  # Three of the columns decide the class.
        n_rows, n_columns = (150, 20) if run.smoke else (500, 200)
        frame = pd.DataFrame(rng.normal(size=(n_rows + N_TEST, n_columns))).add_prefix("x")
        labels, threat = (frame.to_numpy()[:, :3].sum(1) > 0).astype(int), Threat(math.inf, 0.1)
        return Problem(frame[:n_rows], labels[:n_rows], frame[n_rows:], labels[n_rows:], threat)
    if name == "mnist":
        images, parts = mnist(run), []
        for pixels, labels, n_rows in [(*images[:2], n_train), (*images[2:], N_TEST)]:
            rows = rng.permutation(len(labels))[:n_rows]
            pooled = nn.functional.avg_pool2d(pixels[rows] / 255, 1 if run.full else 2)
            parts += [pd.DataFrame(pooled.flatten(1).numpy()).add_prefix("x"), labels[rows].numpy()]
        return Problem(*parts, Threat(math.inf, 0.1, bounds=(0, 1)))
    train, labels, _, test, test_labels, *_ = make_problem(load_table(run, name), "clean", seed)
    train, rows = train[:n_train], rng.permutation(len(test))[:N_TEST]
    radius = (SPREADS * train.std(numeric_only=True)).reindex(train.columns, fill_value=0)
    threat = Threat(math.inf, radius.tolist())
    return Problem(train, labels[:n_train], test.iloc[rows], test_labels[rows], threat)


@contextmanager
def sharing_work() -> Iterator[None]:
    """The methods train some of the same seeded networks on the same rows; train each once."""
    train, done = geometries._train, {}

    def remembered(setup: Any, threat: Threat, geometry: Any) -> Any:
        if geometry not in done:
            done[geometry] = train(setup, threat, geometry)
        return done[geometry]

    with patch.object(geometries, "_train", remembered):
        yield


def fit(run: Run, data: Problem, method: str, seed: int) -> SteadfitClassifier:
    classifier = SteadfitClassifier(
        mode="network",
        threat=None if method == "plain" else data.threat,
        noise=0,
        effort="standard" if run.full else "quick",
        random_state=seed,
    )
    everyone = geometries.geometries(data.threat)
    entrants = {name: everyone[name] for name in ADAMW} if method == "AdamW" else everyone
    with patch.object(geometries, "geometries", lambda _: entrants):
        return classifier.fit(data.train, data.labels)


def measure(fitted: Callable[[str], SteadfitClassifier], data: Problem, method: str) -> Record:
    start, classifier = time.process_time(), fitted(method)
    seconds, model = time.process_time() - start, classifier._result
    labels = pd.Series(data.test_labels)
    robust = evaluate_threat(model, data.test, labels, data.threat, multiples=(1.0,))[0]
    selection = model.performance.robust and model.performance.robust.selection
    return {
        "clean": 100 * classifier.score(data.test, labels),
        "robust": 100 * robust.assessment.score.value,
        "validation": selection and selection.scores,
        "seconds": seconds,
    }


def attack_by_art(classifier: SteadfitClassifier, data: Problem) -> Record:
    """Let ART's PGD move the raw pixels or numbers, and give what it finds to `predict`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from art.attacks.evasion import ProjectedGradientDescent
        from art.estimators.classification import PyTorchClassifier

    predictor = classifier._result.predictor
    columns, scale = predictor.features.columns, predictor.model.standardiser
    inputs, n_classes = data.test[columns].to_numpy(np.float32), len(predictor.classes)
    victim = PyTorchClassifier(
        predictor.model.network.rescaled(1, predictor.decision_rule.offsets),
        nn.CrossEntropyLoss(),
        input_shape=inputs.shape[1:],
        nb_classes=n_classes,
        clip_values=data.threat.bounds,
        preprocessing=(scale.centre.astype(np.float32), scale.scale.astype(np.float32)),
        device_type="cpu",
    )
    radius = data.threat.radius
    attack = ProjectedGradientDescent(
        victim, eps=radius, eps_step=radius / 10, max_iter=40, batch_size=N_TEST, verbose=False
    )
    moved = data.test.copy()
    moved[columns] = attack.generate(inputs, data.test_labels)
    predictions = torch.tensor(classifier.predict(moved))
    confusion = confusion_matrix(torch.tensor(data.test_labels), predictions, n_classes)
    return {"robust": 100 * float(balanced_accuracy(confusion))}


def main(run: Run) -> None:
    names = [name for name in (("sparse",) if run.smoke else SETS) if run.wants(name)]
    records = []
    for seed in range(run.seeds):
        for name in names:
            data = problem(run, name, seed)
            fitted = cache(partial(fit, run, data, seed=seed))
            jobs = {method: partial(measure, fitted, data, method) for method in METHODS}
            if seed == run.seeds - 1 and name == ("sparse" if run.smoke else "mnist"):
                jobs["ART"] = lambda f=fitted, data=data: attack_by_art(f(METHODS[0]), data)
            with sharing_work():
                for method, job in jobs.items():
                    records.append(run.measure(job, data=name, seed=seed, method=method))
    report(pd.DataFrame(records))


def report(records: pd.DataFrame) -> None:
    rows = []
    for name, results in records.groupby("data", sort=False):
        by = {method: results[results["method"] == method] for method in METHODS}
        lead = by[METHODS[0]]["robust"].to_numpy() - by["AdamW"]["robust"].to_numpy()
        cells = [
            f"{mean_and_spread(each['robust'])} ({each['clean'].mean():.1f})"
            for each in by.values()
        ]
        winners = dict.fromkeys(next(iter(scores)) for scores in by[METHODS[0]]["validation"])
        rows.append([name, *cells, mean_and_spread(lead), "; ".join(winners)])
    title = "Balanced accuracy under attack, and with no attack in brackets (%)"
    print_table(title, ["data", *METHODS, "lead over AdamW", "winners"], rows)
    for check in records[records["method"] == "ART"].itertuples():
        ours = records[records["data"].eq(check.data) & records["seed"].eq(check.seed)].iloc[0]
        print(f"\n{check.data}: our attack leaves {ours.robust:.1f}, ART's PGD {check.robust:.1f}")
