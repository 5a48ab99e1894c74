"""What each part of the blend adds, on flipped tables and texts, and on `real-noise`.

Every learner is trained once. Each variant then fits its own blend and rule to some of them.
--only takes "tables", "small", "texts", "n-grams", "real-noise", or the names of data sets.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.optim.lr_scheduler import LambdaLR

from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from benchmarks.real_noise import _problems as real
from benchmarks.tables._answer import Answer, score
from benchmarks.tables._problems import load_table, make_problem, table_names
from steadfit import train
from steadfit._data.dataset import make_dataset
from steadfit._learners import DEFAULT_LEARNERS
from steadfit._learners.descent import Schedule, adamw, trapezoid
from steadfit._learners.effort import EFFORTS
from steadfit._learners.fold import Fold, Inputs
from steadfit._learners.networks import Networks, fit_networks
from steadfit._notes import collecting_notes
from steadfit._pipeline.stacking import CrossFit
from steadfit.noise.internal import floored_log_probs, forget_rates
from steadfit.objectives.internal import bind_goal
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training.internal import standalone

LABELLINGS, TEXTS = ("uniform", "pair"), ("trec", "banking77")
ENCODERS = {"texts": None, "n-grams": "none"}
MOST_ROWS = {"tables": None, "small": 400}


def _through_train(fold: Fold, **options: Any) -> Networks:
    """The blend's networks, with `options` for `train`, whose plain steps are the same."""

    def optimise(module: nn.Module, rows: tuple, _slopes: object, schedule: Schedule) -> None:
        with standalone():
            train(
                module,
                rows,
                loss=fold.correction and fold.correction.loss,
                optimizer=partial(adamw, lr=schedule.rate),
                scheduler=lambda base, total: LambdaLR(base, partial(trapezoid, total=total)),
                epochs=schedule.epochs,
                batch_size=schedule.batch_size,
                device=fold.device,
                seed=schedule.seed,
                progress=False,
                **options,
            )

    return fit_networks(fold, optimise)


def _co_taught(fold: Fold) -> Networks:
    """Two peers that forget, of each label, the share that T says is wrong."""
    forget = forget_rates(fold.correction.transition, fold.correction.prior).clamp(0, 0.95)
    pair = replace(fold, correction=None, effort=fold.effort._replace(peers=2))
    return _through_train(pair, teaching=Teaching("co_teaching", forget=forget.tolist()))


_RIVALS = {
    "SAM": partial(_through_train, sharpness=Sharpness(rho=0.1)),
    "BiSAM": partial(_through_train, sharpness=Sharpness(rho=0.1, ascent="log")),
    "co-teaching": _co_taught,
}
_NETWORKS, _PLAIN_NETWORKS = "corrected-networks", "plain networks"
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
    **{f"without {each.name}": Variant((each.name,)) for each in DEFAULT_LEARNERS},
    "without both kinds of trees": Variant(("trees", "corrected-trees")),
    "without the mixture and the neighbours": Variant(("mixture", "neighbours")),
    "without the second round": Variant(_SECOND_ROUND),
    "without the noise model": Variant(_SECOND_ROUND, noise_model=False),
    "with the rule tuned on the given labels": Variant(corrected_rule=False),
    "with SAM in the networks": Variant((_NETWORKS,), "SAM"),
    "with BiSAM in the networks": Variant((_NETWORKS,), "BiSAM"),
    "with co-taught networks as well": Variant(added="co-teaching"),
    "with plain networks as well": Variant(added=_PLAIN_NETWORKS),
}


def main(run: Run) -> list[Record]:
    records = []
    for seed in range(run.seeds):
        for key, load in _problems(run, seed):
            print(*key.values(), f"seed {seed}", file=sys.stderr)
            records.append(run.measure(partial(_compare, load, seed), **key, seed=seed))
    for benchmark in dict.fromkeys(each["benchmark"] for each in records):
        _print(benchmark, [each for each in records if each["benchmark"] == benchmark])
    return records


def _problems(run: Run, seed: int) -> Iterator[tuple[Record, Callable[[], Problem]]]:
    def flipped(name: str, labelling: str, most: int | None) -> Problem:
        problem = make_problem(load_table(run, name), labelling, seed)
        train, given, true = problem.train.iloc[:most], problem.given[:most], problem.true[:most]
        return problem._replace(train=train, given=given, true=true)

    def flipped_text(name: str, labelling: str, encoder: str | None) -> Problem:
        path = run.data_file(f"text/{name}.csv.gz", "the source in docs/benchmarks.md")
        problem = make_problem(pd.read_csv(path)[["text", "label"]], labelling, seed)
        train, test = problem.train.astype(str), problem.test.astype(str)
        return problem._replace(train=train, test=test, encoder=encoder)

    every = replace(run, only=())
    few = slice(1 if run.smoke else None)
    for group, name, labelling in product([*MOST_ROWS][few], table_names(every), LABELLINGS[few]):
        if run.wants(group) or run.wants(name):
            key = {"benchmark": group, "data": name, "labelling": labelling}
            yield key, partial(flipped, name, labelling, MOST_ROWS[group])
    for group, name, labelling in () if run.smoke else product(ENCODERS, TEXTS, LABELLINGS):
        if run.wants(group) or run.wants(name):
            key = {"benchmark": group, "data": name, "labelling": labelling}
            yield key, partial(flipped_text, name, labelling, ENCODERS[group])
    for name in real.set_names(every):
        if run.wants("real-noise") or run.wants(name):
            yield {"benchmark": "real-noise", "data": name}, partial(real.load, run, name)


@collecting_notes()
def _compare(load: Callable[[], Problem], seed: int) -> Record:
    problem = load()
    dataset = make_dataset(problem.train, problem.given, encoder=problem.encoder)
    folds = CrossFit(dataset, EFFORTS["standard"], seed)
    folds.train(DEFAULT_LEARNERS)
    noise = folds.stack(None).held.noise
    (networks,) = (each for each in DEFAULT_LEARNERS if each.name == _NETWORKS)
    folds.train([replace(networks, name=_PLAIN_NETWORKS, corrected=False)])
    if noise.matters:
        rivals = [replace(networks, name=name, fit=fit) for name, fit in _RIVALS.items()]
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
        left_out = {*variant.without, *_RIVALS, _PLAIN_NETWORKS} - {variant.added}
        names = [name for name in folds.logits if name not in left_out]
        transition = noise.transition if variant.noise_model else no_noise
        model, held, inference = folds.stack(transition, noise.source, names)
        if not variant.corrected_rule:
            given = one_hot(held.labels.given).double()
            held = replace(held, posterior=given, noise=replace(held.noise, prior=given.mean(0)))
        by_fold = floored_log_probs(torch.stack([logits[name] for name in names], 1))
        p = torch.stack([model.combiner.log_true(each).exp() for each in by_fold]).mean(0)
        balanced, worst = (
            score(Answer(dataset.classes[predicted], inference.p_wrong.numpy()), problem)
            for predicted in (held.tune(goal).predict(p).numpy() for goal in goals)
        )
        return balanced | {"worst": worst["worst"]}

    def acts(variant: Variant) -> bool:
        """A part that this problem does not use can make no difference."""
        parts = {*variant.without, variant.added} - {None}
        return not parts or not variant.noise_model or not parts.isdisjoint(folds.logits)

    return {title: measure(variant) for title, variant in VARIANTS.items() if acts(variant)}


def _print(benchmark: str, records: list[Record]) -> None:
    def by_data(title: str) -> pd.DataFrame:
        """The default's figures, or a variant's change, on each data set where it acts."""
        own = [each for each in records if title in each]
        figures = pd.DataFrame([each[title] for each in own])
        if title != DEFAULT:
            figures -= pd.DataFrame([each[DEFAULT] for each in own])
        return figures[[*_FIGURES]].groupby([pd.Series(each["data"] for each in own)]).mean()

    def change(gains: pd.Series) -> str:
        return f"{gains.mean():+.2f}" + (f" ± {gains.sem():.2f}" if len(gains) > 1 else "")

    default = by_data(DEFAULT)
    rows = [[DEFAULT, len(default), *(f"{mean:.1f}" for mean in default.mean())]]
    for title in list(VARIANTS)[1:]:
        if any(title in each for each in records):
            gains = by_data(title)
            rows.append([title, len(gains), *(change(gains[figure]) for figure in _FIGURES)])
    title = f"{benchmark}: the change in points, with its standard error over the data sets"
    print_table(title, ["variant", "data sets", *_FIGURES.values()], rows)
