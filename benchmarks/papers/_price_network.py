"""Adversarial training of a two-layer network on the digits 2 and 7, with each rate tuned."""

import math
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import steadfit
from benchmarks import images
from benchmarks.harness import Record, Run, mean_and_spread, print_table
from steadfit.attacks import Threat, evaluate_robustness
from steadfit.geometry import SteepestDescent


@dataclass(frozen=True)
class Config:
    width: int
    clean_steps: int  # Taken first. Attacked from the start, a narrow network can shrink to zero.
    steps: int
    attack_steps: int
    n_test: int
    radii: tuple[float, ...]
    rate_factors: tuple[float, ...]


SMOKE = Config(16, 30, 10, 1, 50, (0.1,), (1, 3))
SMALL = Config(64, 60, 200, 3, 500, (0, 0.2, 0.3), (0.1, 0.2, 0.5, 1, 2, 5))
FULL = Config(784, 0, 4000, 10, 2060, (0, 0.2, 0.3), (0.01, 0.03, 0.1, 0.3, 1))
N_TRAIN, N_VALIDATION = 100, 200

OPTIMIZERS = {  # Each with the rate that `rate_factors` multiply.
    "gradient descent": (partial(SteepestDescent, weight_norm=2, normalize=False), 0.1),
    "sign descent": (partial(SteepestDescent, weight_norm=math.inf), 0.001),
}

Rows = tuple[Tensor, Tensor]


def twos_and_sevens(pixels: Tensor, digits: Tensor, count: int, seed: int) -> Rows:
    rows = ((digits == 2) | (digits == 7)).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:count]]
    return pixels[rows].flatten(1) / 255, (digits[rows] == 7).long()


def exponential_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return ((1 - 2 * targets) * (logits[:, 1] - logits[:, 0])).exp()


def fit_and_attack(
    data: images.Images,
    recipe: Config,
    *,
    optimizer: str,
    rate: float,
    radius: float,
    seed: int,
    split: str,
) -> Record:
    inputs, targets = twos_and_sevens(data.x_train, data.y_train, N_TRAIN + N_VALIDATION, seed)
    threat, generator = Threat(math.inf, radius, (0, 1)), torch.Generator().manual_seed(seed)
    hidden = nn.Linear(inputs.shape[1], recipe.width, bias=False)
    model = nn.Sequential(hidden, nn.ReLU(), nn.Linear(recipe.width, 1, bias=False))
    for weight in model.parameters():
        bound = 0.01 / math.sqrt(weight.shape[1])
        nn.init.uniform_(weight, -bound, bound, generator=generator)

    training = inputs[:N_TRAIN], targets[:N_TRAIN]
    train = partial(
        steadfit.train,
        model,
        training,
        loss=exponential_loss,
        optimizer=partial(OPTIMIZERS[optimizer][0], lr=rate),
        scheduler=torch.optim.lr_scheduler.CosineAnnealingLR,
        batch_size=N_TRAIN,
        seed=seed,
        progress=False,
    )
    adversary = {"threat": threat, "attack_steps": recipe.attack_steps} if radius else {}
    with warnings.catch_warnings():
        warnings.simplefilter("error", steadfit.SteadfitWarning)
        try:
            if recipe.clean_steps:
                train(epochs=recipe.clean_steps, scheduler=None)
            train(epochs=recipe.steps, **adversary)
        except steadfit.SteadfitWarning as overflow:  # Some of the rates tried are far too high.
            return {"robust": 0.0, "clean": 0.0, "train": 0.0, "stopped": str(overflow)}

    if split == "validation":
        held_out, attack = (inputs[N_TRAIN:], targets[N_TRAIN:]), {"steps": 10, "rivals": 0}
    else:
        held_out, attack = twos_and_sevens(data.x_test, data.y_test, recipe.n_test, 0), {}
    seen, unseen = (evaluate_robustness(model, *x, threat, **attack) for x in (training, held_out))
    shares = {"robust": unseen.accuracy, "clean": unseen.clean_accuracy, "train": seen.accuracy}
    return {name: 100 * share for name, share in shares.items()}


def main(run: Run) -> None:
    recipe = SMOKE if run.smoke else FULL if run.full else SMALL
    data = images.digits() if run.smoke else images.mnist(run)

    def measure(**key: object) -> Record:
        return run.measure(partial(fit_and_attack, data, recipe, **key), **key)

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, len(recipe.radii), squeeze=False)[0]
    rows = []
    for radius, axes in zip(recipe.radii, panels, strict=True):
        for optimizer, (_, base) in OPTIMIZERS.items():
            trial = partial(measure, optimizer=optimizer, radius=radius)
            rates = [float(f"{base * factor:g}") for factor in recipe.rate_factors]
            scores = [trial(rate=rate, seed=0, split="validation")["robust"] for rate in rates]
            rate = rates[np.argmax(scores)]
            tests = [trial(rate=rate, seed=seed, split="test") for seed in range(run.seeds)]
            cells = (
                mean_and_spread(t[name] for t in tests) for name in ("train", "clean", "robust")
            )
            rows.append([radius, optimizer, rate, *cells])
            axes.semilogx(rates, scores, marker="o", label=optimizer)
        axes.set(title=f"radius {radius}", xlabel="learning rate", ylim=(-3, 103))
    panels[0].set_ylabel("robust validation accuracy (%)")
    panels[0].legend()
    figure.savefig(run.out / "price-network.png", dpi=75)
    print_table(
        "A two-layer network on 2 against 7: accuracy, %",
        ["radius", "optimiser", "tuned rate", "robust training", "clean test", "robust test"],
        rows,
    )
