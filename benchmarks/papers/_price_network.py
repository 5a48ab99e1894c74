"""Adversarial training of a two-layer network on the digits 2 and 7, with each rate tuned.

Generalisation can be compared only between networks that fit their training images under attack.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from warnings import catch_warnings

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import steadfit
from benchmarks import images
from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.papers._tuning import best_value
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
    scales: tuple[float, ...]  # Of the initial weights, as shares of torch's usual ones.
    momentum: float = 0.9
    draws: int = 3  # Of training images, for each seed.


SMOKE = Config(16, 30, 10, 1, 50, (0.1,), (0.3, 1), (1,), draws=1)
SMALL = Config(128, 20, 1000, 5, 2060, (0, 0.1, 0.2), (0.1, 0.3, 1, 3, 10), (0.01, 1))
FULL = Config(784, 0, 4000, 10, 2060, (0, 0.2, 0.3), (0.01, 0.03, 0.1, 0.3, 1), (0.01,), 0, 1)
N_TRAIN, N_VALIDATION, TUNING_SEED = 100, 1000, 100
FITTED = 99  # Percent of the training images.
# Each has its norm, and the rate that `rate_factors` multiply.
OPTIMIZERS = {"gradient descent": (2, 0.2), "sign descent": (math.inf, 0.001)}

Rows = tuple[Tensor, Tensor]


def twos_and_sevens(pixels: Tensor, digits: Tensor, count: int, seed: int) -> Rows:
    rows = ((digits == 2) | (digits == 7)).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:count]]
    return pixels[rows].flatten(1) / 255, (digits[rows] == 7).long()


def exponential_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Divided by the batch's sum, so that it cannot overflow: the gradient of its logarithm."""
    exponents = (1 - 2 * targets) * (logits[:, 1] - logits[:, 0])
    return (exponents - exponents.detach().logsumexp(0)).exp()


def fit_and_attack(
    data: images.Images,
    recipe: Config,
    *,
    optimizer: str,
    rate: float,
    scale: float,
    radius: float,
    seed: int,
) -> Record:
    inputs, targets = twos_and_sevens(data.x_train, data.y_train, N_TRAIN + N_VALIDATION, seed)
    threat, generator = Threat(math.inf, radius, (0, 1)), torch.Generator().manual_seed(seed)
    hidden = nn.Linear(inputs.shape[1], recipe.width, bias=False)
    model = nn.Sequential(hidden, nn.ReLU(), nn.Linear(recipe.width, 1, bias=False))
    for weight in model.parameters():
        bound = scale / math.sqrt(weight.shape[1])
        nn.init.uniform_(weight, -bound, bound, generator=generator)

    training = inputs[:N_TRAIN], targets[:N_TRAIN]
    train = partial(
        steadfit.train,
        model,
        training,
        loss=exponential_loss,
        optimizer=partial(
            SteepestDescent, lr=rate, weight_norm=OPTIMIZERS[optimizer][0], momentum=recipe.momentum
        ),
        scheduler=torch.optim.lr_scheduler.CosineAnnealingLR,
        batch_size=N_TRAIN,
        seed=seed,
        progress=False,
    )
    adversary = {"threat": threat, "attack_steps": recipe.attack_steps} if radius else {}
    with catch_warnings(action="ignore", category=steadfit.SteadfitWarning):  # Of ending at chance.
        if recipe.clean_steps:
            train(epochs=recipe.clean_steps, scheduler=None)
        train(epochs=recipe.steps, **adversary)

    if seed == TUNING_SEED:
        held_out, attack = (inputs[N_TRAIN:], targets[N_TRAIN:]), {"steps": 10, "rivals": 0}
    else:
        held_out, attack = twos_and_sevens(data.x_test, data.y_test, recipe.n_test, 0), {}
    seen, unseen = (evaluate_robustness(model, *x, threat, **attack) for x in (training, held_out))
    shares = {"robust": unseen.accuracy, "clean": unseen.clean_accuracy, "train": seen.accuracy}
    return {name: 100 * share for name, share in shares.items()}


def tune(
    trial: Callable[..., Record], rates: list[float], scales: tuple[float, ...]
) -> tuple[Record, dict[tuple[float, float], Record]]:
    """Of the runs that fit their images, the best on held-out ones; and all, by rate and scale."""
    tried = {}

    def merit(record: Record) -> tuple[float, float]:
        return min(record["train"], FITTED), record["robust"]

    def best_at(rate: float) -> Record:
        for scale in scales:
            tried[rate, scale] = trial(scale=scale, rate=rate, seed=TUNING_SEED)
        return max((tried[rate, scale] for scale in scales), key=merit)

    return best_at(best_value(rates, 3, lambda rate: merit(best_at(rate)))), tried


def main(run: Run) -> None:
    recipe = SMOKE if run.smoke else FULL if run.full else SMALL
    data = images.digits() if run.smoke else images.mnist(run)

    def measure(**key: object) -> Record:
        return run.measure(partial(fit_and_attack, data, recipe, **key), **key)

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, len(recipe.radii), squeeze=False)[0]
    rows, leads = [], []
    for radius, axes in zip(recipe.radii, panels, strict=True):
        robust = []
        for colour, (optimizer, (_, base)) in enumerate(OPTIMIZERS.items()):
            trial = partial(measure, optimizer=optimizer, radius=radius)
            rates = [float(f"{base * factor:g}") for factor in recipe.rate_factors]
            best, tried = tune(trial, rates, recipe.scales)
            tuned = {name: best[name] for name in ("rate", "scale")}
            tests = [trial(**tuned, seed=seed) for seed in range(recipe.draws * run.seeds)]
            cells = (
                mean_and_spread(t[name] for t in tests) for name in ("train", "clean", "robust")
            )
            rows.append([radius, optimizer, *tuned.values(), *cells])
            robust.append([each["robust"] for each in tests])
            rates = sorted({rate for rate, _ in tried})
            for scale in recipe.scales:
                scores = [tried[rate, scale]["robust"] for rate in rates]
                style = f"C{colour}o" + ("-" if scale == 1 else "--")
                axes.semilogx(rates, scores, style, label=f"{optimizer}, start {scale}")
        lead = [sign - plain for plain, sign in zip(*robust, strict=True)]
        leads.append([radius, mean_and_spread(lead), f"{sum(x > 0 for x in lead)} of {len(lead)}"])
        axes.set(title=f"radius {radius}", xlabel="learning rate")
    panels[0].set_ylabel("robust validation accuracy (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(run.out / "price-network.png", dpi=75)
    print_table(
        "A two-layer network on 2 against 7: accuracy, %",
        ["radius", "optimiser", "rate", "start", "robust training", "clean test", "robust test"],
        rows,
    )
    print_table("Sign descent's lead on the same images", ["radius", "points", "draws won"], leads)
