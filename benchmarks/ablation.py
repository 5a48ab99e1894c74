"""What each part of the blend adds, on the noisy problems of `tables`.

Every learner is trained once. Each variant then fits its own blend and rule to some of them.
"""

import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd
import torch
from torch.nn.functional import one_hot

from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from benchmarks.tables._answer import Answer, score
from benchmarks.tables._problems import load_table, make_problem, table_names
from steadfit._data.dataset import make_dataset
from steadfit._learners import DEFAULT_LEARNERS
from steadfit._learners.effort import EFFORTS
from steadfit._learners.fold import Inputs
from steadfit._learners.learner import Learner
from steadfit._learners.networks import fit_co_taught_networks, fit_networks
from steadfit._notes import collecting_notes
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise.internal import floored_log_probs
from steadfit.objectives.internal import bind_goal

LABELLINGS = ("uniform", "pair")
_RIVALS = {
    "SAM": partial(fit_networks, ascent="sam"),
    "BiSAM": partial(fit_networks, ascent="bisam"),
    "co-teaching": partial(fit_co_taught_networks, ascent=None),
}
_NETWORKS = "corrected-networks"
_SECOND_ROUND = tuple(each.name for each in DEFAULT_LEARNERS if each.corrected)
_FIGURES = {
    "balanced": "balanced accuracy",
    "worst": "worst-class recall",
    "suspects": "average precision of suspects",
}


class Variant(NamedTuple):
    without: tuple[str, ...] = ()
    added: str | None = None
    noise_model: bool = True
    corrected_rule: bool = True


DEFAULT = "the default"
VARIANTS = {
    DEFAULT: Variant(),
    "without the trees": Variant(("trees", "corrected-trees")),
    "without the kernel": Variant(("kernel",)),
    "without the networks": Variant((_NETWORKS,)),
    "without the second round": Variant(_SECOND_ROUND),
    "without the noise model": Variant(_SECOND_ROUND, noise_model=False),
    "with the rule tuned on the given labels": Variant(corrected_rule=False),
    "with SAM in the networks": Variant((_NETWORKS,), "SAM"),
    "with BiSAM in the networks": Variant((_NETWORKS,), "BiSAM"),
    "with co-taught networks as well": Variant(added="co-teaching"),
}


def main(run: Run) -> list[Record]:
    records = []
    for seed in range(run.seeds):
        for name in table_names(run):
            for labelling in LABELLINGS[: 1 if run.smoke else None]:
                print(f"{name}, seed {seed}, {labelling}", file=sys.stderr)
                problem = make_problem(load_table(run, name), labelling, seed)
                compute = partial(_compare, problem, seed)
                records.append(run.measure(compute, table=name, seed=seed, labelling=labelling))
    _print(records)
    return records


@collecting_notes()
def _compare(problem: Problem, seed: int) -> Record:
    dataset = make_dataset(problem.train, problem.given)
    folds = CrossFit(dataset, EFFORTS["standard"], seed)
    folds.train(DEFAULT_LEARNERS)
    noise = folds.stack(None).held.noise
    if noise.matters:
        rivals = [Learner(name, fit, corrected=True, serial=True) for name, fit in _RIVALS.items()]
        folds.train([*DEFAULT_LEARNERS, *rivals], noise)
    encoded = dataset.features.transform(problem.test)
    inputs = Inputs(problem.test, encoded, folds.scaling.dense(encoded))
    logits = {
        name: torch.stack([each.chunked_logits(inputs, len(dataset.classes)) for each in fitted])
        for name, fitted in folds.fitted.items()
    }
    no_noise = torch.eye(len(dataset.classes)).double()
    goals = [
        bind_goal(name, (), dataset.classes, dataset.labels.counts)
        for name in ("balanced_accuracy", "min_recall")
    ]

    def measure(variant: Variant) -> Record:
        left_out = {*variant.without, *_RIVALS} - {variant.added}
        names = [name for name in folds.logits if name not in left_out]
        transition = noise.transition if variant.noise_model else no_noise
        model, held, inference = folds.stack(transition, noise.source, names)
        if not variant.corrected_rule:
            given = one_hot(held.labels.given).double()
            held = replace(held, posterior=given, noise=replace(held.noise, prior=given.mean(0)))
        by_fold = floored_log_probs(torch.stack([logits[name] for name in names], 1))
        p = torch.stack([model.combiner.log_true(each).exp() for each in by_fold]).mean(0)
        balanced, worst = (
            score(Answer(held.tune(goal).predict(p).numpy(), inference.p_wrong.numpy()), problem)
            for goal in goals
        )
        return balanced | {"worst": worst["worst"]}

    return {title: measure(variant) for title, variant in VARIANTS.items()}


def _print(records: list[Record]) -> None:
    runs = {title: pd.DataFrame([each[title] for each in records]) for title in VARIANTS}
    tables = pd.Series([each["table"] for each in records])

    def change(title: str, figure: str) -> str:
        gains = (runs[title] - runs[DEFAULT])[figure].groupby(tables).mean()
        return f"{gains.mean():+.2f}" + (f" ± {gains.sem():.2f}" if len(gains) > 1 else "")

    rows = [[DEFAULT, *(f"{runs[DEFAULT][figure].mean():.1f}" for figure in _FIGURES)]]
    rows += [[title, *(change(title, each) for each in _FIGURES)] for title in list(VARIANTS)[1:]]
    title = "The change in points, with its standard error over the tables"
    print_table(title, ["variant", *_FIGURES.values()], rows)
