"""SelMix (Ramasubramanian et al., 2024) beside its baselines, on long-tailed images."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

import steadfit
from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.papers import _long_tail
from benchmarks.papers._cutmix import selmix_with_cutmix
from benchmarks.papers._selmix_data import (
    BATCH,
    FULL,
    N_CLASSES,
    SMALL,
    SMOKE,
    Config,
    Problem,
    Setting,
    draw,
)
from steadfit import objectives
from steadfit._devices import choose_device
from steadfit.noise import estimate_noise

SETTINGS = {
    "supervised": Setting(),
    "semi": Setting(semi=True),
    "semi-few-validation": Setting(semi=True, few_validation=True),
    "semi-balanced": Setting(semi=True, unlabelled="balanced"),
    "semi-reversed": Setting(semi=True, unlabelled="reversed"),
    "semi-long": Setting(semi=True, length=10),
    "supervised-symmetric": Setting(noise="symmetric"),
    "supervised-pair": Setting(noise="pair"),
    "supervised-symmetric-skewed": Setting(noise="symmetric", skewed_validation=True),
    "semi-symmetric": Setting(semi=True, noise="symmetric"),
    "semi-symmetric-skewed": Setting(semi=True, noise="symmetric", skewed_validation=True),
}
COVERAGE = "coverage[*]>=0.095"
HEAD_TAIL_COVERAGE = ("coverage[@head]>=0.095", "coverage[@tail]>=0.095")
FIGURES = {
    "mean recall": objectives.balanced_accuracy,
    "min recall": objectives.min_recall,
    "head-tail recall": partial(objectives.head_tail_recall, tail=[N_CLASSES - 1]),
    "G-mean": objectives.g_mean,
    "H-mean": objectives.h_mean,
    "min coverage": lambda confusion: objectives.coverage(confusion).min(),
    "tail coverage": lambda confusion: objectives.coverage(confusion)[-1],
}
STEERED = "min coverage, validation"


def outputs(module: nn.Module, inputs: Tensor) -> Tensor:
    device = next(module.parameters()).device
    with torch.no_grad():
        return torch.cat([module(part.to(device)).cpu() for part in inputs.split(256)])


@dataclass
class Trial:
    """One draw of the data. Each method predicts the test rows, then the validation rows.

    Trials that differ only in their validation rows share `starts`, which holds the start by seed.
    """

    problem: Problem
    recipe: Config
    seed: int
    starts: dict[int, nn.Sequential]

    def train(self, **options: Any) -> nn.Sequential:
        torch.manual_seed(self.seed)
        model, data, unlabelled = self.recipe.network(), self.problem.data, self.problem.unlabelled
        options |= self.recipe.training | {"epochs": self.recipe.epochs, "seed": self.seed}
        steadfit.train(
            model, data, unlabelled=unlabelled, batch_size=BATCH, progress=False, **options
        )
        return model

    @property
    def model(self) -> nn.Sequential:
        """The start: plain training, or with unlabelled rows FixMatch with logit adjustment."""
        if self.seed not in self.starts:
            balance = None if self.problem.unlabelled is None else "logit_adjustment"
            self.starts[self.seed] = self.train(balance=balance)
        return self.starts[self.seed]

    @cached_property
    def features(self) -> Problem:
        """The problem as the start's last layer sees it, for methods that change no other."""
        encode, parts = partial(outputs, self.model[:-1]), self.problem._asdict()
        encoded = {n: (encode(parts[n][0]), parts[n][1]) for n in ("data", "validation", "test")}
        unlabelled = None if self.problem.unlabelled is None else encode(self.problem.unlabelled)
        return self.problem._replace(**encoded, unlabelled=unlabelled)

    def start(self) -> Tensor:
        return outputs(self.model[-1], self.features.judged).argmax(1)

    def from_scratch(self, **options: Any) -> Tensor:
        return outputs(self.train(**options), self.problem.judged).argmax(1)

    def rival(
        self, method: Callable[..., nn.Module], *options: float, fresh: bool = True
    ) -> Tensor:
        torch.manual_seed(self.seed)
        network = self.recipe.network() if fresh else deepcopy(self.model)
        network.to(choose_device("auto"))
        batches = _long_tail.Batches(self.problem, self.recipe, network)
        return outputs(method(network, batches, *options), self.problem.judged).argmax(1)

    def csst(self, objective: str, require: Any = None) -> Tensor:
        # The test rows are only reported on, so that no validation row is set aside.
        rules = {"require": require, "test": self.problem.test} if require else {}
        validation = self.problem.validation
        return self.from_scratch(
            balance="csst", validation=validation, objective=objective, **rules
        )

    def offsets(self, objective: str, require: Any = None, *, corrected: bool = False) -> Tensor:
        inputs, targets = self.features.validation
        logits = outputs(self.model[-1], inputs)
        if corrected:
            targets = estimate_noise(logits, targets, noise=self.problem.transition).posterior
        adjusted = self.problem.unlabelled is not None  # Then the start has no prior left in it.
        prior = torch.ones(N_CLASSES) if adjusted else self.problem.data[1].bincount()
        options = {"require": require, "prior": prior}
        rule = objectives.decision_rule(objective, logits.softmax(1), targets, **options)
        return rule.predict(outputs(self.model[-1], self.features.judged).softmax(1))

    def crt(self) -> Tensor:
        """Classifier retraining (Kang et al., 2020): a fresh head on class-balanced draws."""
        (inputs, labels), head = self.features.data, deepcopy(self.model[-1])
        torch.manual_seed(self.seed)
        head.reset_parameters()
        drawn = (1 / labels.bincount())[labels].multinomial(10 * len(labels), replacement=True)
        options = {name: self.recipe.training[name] for name in ("optimizer", "scheduler")}
        options |= {"epochs": 1, "batch_size": BATCH, "seed": self.seed, "progress": False}
        steadfit.train(head, (inputs[drawn], labels[drawn]), **options)
        return outputs(head, self.features.judged).argmax(1)

    def head_on_validation(self) -> Tensor:
        """What the features allow: a last layer that learns from the validation rows' labels."""
        inputs, targets = self.features.validation
        head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(
            inputs, targets
        )
        rule = objectives.decision_rule("min_recall", head.predict_proba(inputs), targets)
        return rule.predict(head.predict_proba(self.features.judged))

    def cutmix(self) -> Tensor:
        torch.manual_seed(self.seed)
        sizes = {k: v for k, v in self.recipe.fine_tuning.items() if k in ("rounds", "steps")}
        head = selmix_with_cutmix(self.model, self.problem, self.features, **sizes)
        return outputs(head, self.features.judged).argmax(1)

    def selmix(self, objective: str, require: Any = None, told: str = "", **options: Any) -> Tensor:
        options = self.recipe.fine_tuning | options
        frozen = options.get("freeze", True)
        model, problem = (self.model[-1], self.features) if frozen else (self.model, self.problem)
        if told == "matrix":
            options["noise"] = problem.transition
        elif told == "checked":
            every_tenth = torch.arange(len(problem.true_validation)) % 10 == 0
            options["checked"] = problem.true_validation.where(every_tenth, -1)
        model = deepcopy(model)
        if options.pop("bias_alone", False):  # The bias weighs a feature that is always 1.
            model, problem = deepcopy(self.model[-1]), self.features
            model.weight.requires_grad_(False)
            options |= {"freeze": True, "augment": None, "lr": 1.0}
        steadfit.selmix(
            model,
            problem.data,
            validation=problem.validation,
            unlabelled=problem.unlabelled,
            test=problem.test,  # Only reported on, so that no validation row is set aside.
            objective=objective,
            require=require,
            seed=self.seed,
            progress=False,
            **options,
        )
        return outputs(model, problem.judged).argmax(1)


def methods(recipe: Config, setting: Setting) -> dict[str, Callable[[Trial], Tensor]]:
    def selmix(*goal: Any, **options: Any) -> Callable[[Trial], Tensor]:
        return lambda trial: trial.selmix(*goal, **options)

    if setting.noise:
        return {
            "start": Trial.start,
            "offsets, min recall": lambda t: t.offsets("min_recall"),
            "offsets, min recall, matrix given": lambda t: t.offsets("min_recall", corrected=True),
            "SelMix, min recall": selmix("min_recall"),
            "SelMix, min recall, matrix given": selmix("min_recall", told="matrix"),
            "SelMix, min recall, 10% checked": selmix("min_recall", told="checked"),
            "SelMix, mean recall": selmix("mean_recall"),
            "SelMix, mean recall, matrix given": selmix("mean_recall", told="matrix"),
        }
    # DASO's temperature is its authors' choice for such unlabelled rows.
    rivals = {
        "FixMatch alone": Trial.from_scratch,
        "ABC": lambda t: t.rival(_long_tail.abc),
        "DASO": lambda t: t.rival(_long_tail.daso, 1.5 if setting.unlabelled == "alike" else 0.3),
        "CoSSL": lambda t: t.rival(_long_tail.cossl, fresh=False),
    }
    if setting.few_validation or setting.unlabelled != "alike" or setting.length > 1:
        return {
            "start": Trial.start,
            **({} if setting.few_validation else rivals),  # They use no validation rows.
            "offsets, min recall": lambda t: t.offsets("min_recall"),
            "SelMix, min recall": selmix("min_recall"),
            "SelMix, mean recall": selmix("mean_recall"),
        }
    studies = {
        "SelMix, min recall, CutMix": Trial.cutmix,
        "SelMix, min recall, bias alone": selmix("min_recall", bias_alone=True),
        "last layer fitted to validation, min recall": Trial.head_on_validation,
    }
    whole = selmix("min_recall", freeze=False, rounds=recipe.backbone_rounds)
    adjusted = {
        "logit adjustment in the loss": lambda t: t.from_scratch(balance="logit_adjustment"),
        "logit adjustment afterwards": lambda t: t.offsets("mean_recall"),
    }
    return {
        "start": Trial.start,
        **(rivals if setting.semi else adjusted),  # The other start is adjusted already.
        "CSST, min recall": lambda t: t.csst("min_recall"),
        "CSST, mean recall + coverage": lambda t: t.csst("mean_recall", COVERAGE),
        "cRT": Trial.crt,
        "offsets, min recall": lambda t: t.offsets("min_recall"),
        "offsets, H-mean": lambda t: t.offsets("h_mean"),
        "offsets, mean recall + coverage": lambda t: t.offsets("mean_recall", COVERAGE),
        "uniform policy, min recall": selmix("min_recall", policy="uniform"),
        "greedy policy, min recall": selmix("min_recall", policy="greedy"),
        "SelMix, min recall": selmix("min_recall"),
        **(studies if setting.semi else {"SelMix, min recall, backbone too": whole}),
        "SelMix, mean recall": selmix("mean_recall"),
        "SelMix, head-tail recall": selmix("head_tail_recall"),
        "SelMix, G-mean": selmix("g_mean"),
        "SelMix, H-mean": selmix("h_mean"),
        "SelMix, mean recall + coverage": selmix("mean_recall", COVERAGE),
        "SelMix, H-mean + coverage": selmix("h_mean", COVERAGE),
        "SelMix, mean recall + head-tail coverage": selmix("mean_recall", HEAD_TAIL_COVERAGE),
    }


def assess(method: Callable[[Trial], Tensor], trial: Trial) -> Record:
    with warnings.catch_warnings(action="ignore", category=steadfit.SteadfitWarning):
        predictions = method(trial)  # A missed rule shows in the table.
    labels = trial.problem.test[1], trial.problem.validation[1]
    on_test, on_validation = (
        objectives.confusion_matrix(*pair, N_CLASSES)
        for pair in zip(labels, predictions.split([*map(len, labels)]), strict=True)
    )
    figures = {name: figure(on_test) for name, figure in FIGURES.items()}
    figures[STEERED] = FIGURES["min coverage"](on_validation)
    return {name: 100 * figure.item() for name, figure in figures.items()}


def plot(results: dict[str, dict[str, list[Record]]]) -> Figure:
    shown = {
        setting: {n: r for n, r in records.items() if "min recall" in n or "," not in n}
        for setting, records in results.items()
    }
    heights = [len(records) + 1 for records in shown.values()]
    figure = Figure(figsize=(7, 1 + 0.24 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(shown), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for axes, (setting, records) in zip(panels, shown.items(), strict=True):
        worst = np.array([[seed["min recall"] for seed in seeds] for seeds in records.values()])
        names = [name.replace(", min recall", "") for name in records]
        axes.barh(names, worst.mean(1), color=["C0" if "SelMix" in n else "0.7" for n in names])
        axes.plot(worst, names, "k.", markersize=3)
        axes.set_title(setting, loc="left", fontsize=10)
        axes.invert_yaxis()
    panels[-1].set_xlabel("worst-class test recall (%); dots are seeds")
    return figure


def main(run: Run) -> None:
    recipe = SMOKE if run.smoke else FULL if run.full else SMALL
    source = recipe.load(run)
    results: dict[str, dict[str, list[Record]]] = {}
    starts: dict[Setting, dict[int, nn.Sequential]] = {}
    for setting in filter(run.wants, SETTINGS):
        records = results[setting] = {}
        shared = starts.setdefault(
            SETTINGS[setting]._replace(skewed_validation=False, few_validation=False), {}
        )
        own = (
            recipe if run.full else replace(recipe, epochs=recipe.epochs * SETTINGS[setting].length)
        )
        for seed in range(run.seeds):
            trial = Trial(draw(source, own, SETTINGS[setting], seed), own, seed, shared)
            for name, method in methods(recipe, SETTINGS[setting]).items():
                key = {"setting": setting, "method": name, "seed": seed}
                records.setdefault(name, []).append(
                    run.measure(partial(assess, method, trial), **key)
                )
        columns = [*FIGURES, STEERED][: None if setting in ("supervised", "semi") else 2]
        rows = [
            [name, *(mean_and_spread(seed[column] for seed in seeds) for column in columns)]
            for name, seeds in records.items()
        ]
        print_table(f"{setting}: clean test rows, %", ["method", *columns], rows)
    if not results:
        raise steadfit.InputError(f"--only takes any of {', '.join(SETTINGS)}.")
    plot(results).savefig(run.out / "selmix.png", dpi=80)
