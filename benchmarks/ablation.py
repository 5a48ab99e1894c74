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
from benchmarks.tables._answer import Answer, score
from benchmarks.tables._problems import Problem, load_table, make_problem, table_names
from steadfit.noise.internal import is_noisy
from steadfit.objectives.internal import bind_goal
from steadfit.pipeline._blend_mode import CrossFit
from steadfit.pipeline._decide import decide
from steadfit.pipeline._fit_networks import RADIUS, co_teach, fit_corrected_networks
from steadfit.pipeline._recipe import Recipe
from steadfit.pipeline._task import prepare
from steadfit.pipeline._trainers import FIRST_ROUND, SECOND_ROUND, Trainer
from steadfit.predictor._blend import learner_logits
from steadfit.predictor._learner import Inputs
from steadfit.sharpness import Sharpness

LABELLINGS = ("uniform", "pair")
_RIVALS = {
    "SAM": partial(fit_corrected_networks, sharpness=Sharpness(rho=RADIUS)),
    "BiSAM": partial(fit_corrected_networks, sharpness=Sharpness(rho=RADIUS, ascent="log")),
    "co-teaching": partial(co_teach, sharpness=None),
}
_NETWORKS = "corrected-networks"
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
    "without the second round": Variant(tuple(SECOND_ROUND)),
    "without the noise model": Variant(tuple(SECOND_ROUND), noise_model=False),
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


def _compare(problem: Problem, seed: int) -> Record:
    task = prepare(problem.train, problem.given, Recipe(seed=seed))
    folds = CrossFit(task)
    folds.train(FIRST_ROUND, "Training")
    noise = folds.blend(folds.logits)[1]
    if is_noisy(noise.transition, noise.prior):
        rivals = {name: Trainer(fit, alone=True) for name, fit in _RIVALS.items()}
        folds.train({**SECOND_ROUND, **rivals}, "Training again", noise)
    encoded = task.features.transform(problem.test)
    inputs = Inputs(encoded, folds.scaling.dense(encoded))
    logits = [
        {name: learner_logits(learners[name], inputs) for name in folds.logits}
        for learners in folds.learners
    ]
    no_noise = replace(noise, transition=torch.eye(len(task.classes)).double())
    for_worst = bind_goal("min_recall", (), task.classes, task.given.bincount())

    def measure(variant: Variant) -> Record:
        left_out = {*variant.without, *_RIVALS} - {variant.added}
        names = [name for name in folds.logits if name not in left_out]
        model, estimate, held = folds.blend(names, noise if variant.noise_model else no_noise)
        if not variant.corrected_rule:
            given = one_hot(held.given).double()
            held = replace(held, posterior=given, prior=given.mean(0))
        p = sum(model.combine(torch.stack([fold[name] for name in names])) for fold in logits)
        balanced, worst = (
            score(Answer(decide(goal, held).predict(p).numpy(), estimate.p_wrong.numpy()), problem)
            for goal in (task.goal, for_worst)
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
