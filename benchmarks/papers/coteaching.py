"""Co-teaching with SAM, on MNIST with wrong labels.

The paper is "Sharpness-Aware Minimization Activates the Interactive Teaching's Understanding and
Optimization" (NeurIPS 2024). Parts for --only: noise (the paper's grid), peers (two against
three), methods (all the other rules).
"""

import time
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.images import digits, mnist
from benchmarks.papers._tuning import best_value
from steadfit import train
from steadfit.models import StackedMLP
from steadfit.noise import flip_labels
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching

KINDS = ("symmetric", "pair", "tridiagonal", "instance")
RATES = (0.2, 0.4)
MAIN = ("symmetric", 0.4)  # The noise on which methods are tuned, and the smaller parts run.
LEARNING_RATES = (0.001, 0.003, 0.01)
RADII = (0.05, 0.2, 0.5)
TUNING_SEED = 100
N_VALIDATION = 1000


@dataclass(frozen=True)
class Method:
    teaching: str | None = None
    sam: bool = False
    n_peers: int = 2
    exchange: str = "ring"
    told_the_rate: bool = True


def with_and_without_sam(methods: dict[str, Method]) -> dict[str, Method]:
    return {
        name + " + SAM" * sam: replace(method, sam=sam)
        for name, method in methods.items()
        for sam in (False, True)
    }


PAPER = {
    "plain": Method(n_peers=1),
    "co-teaching": Method("co_teaching"),
    "CNLCU soft": Method("cnlcu_soft"),
}
PEERS = {
    "two peers": Method("co_teaching"),
    "three, ring": Method("co_teaching", n_peers=3),
    "three, mean": Method("co_teaching", n_peers=3, exchange="mean"),
}
OTHERS = {
    "small loss": Method("small_loss", n_peers=1),
    "self-paced": Method("self_paced", n_peers=1),
    "Decoupling": Method("decoupling"),
    "co-teaching+": Method("co_teaching_plus"),
    "JoCoR": Method("jocor"),
    "CNLCU hard": Method("cnlcu_hard"),
    'co-teaching, noise="auto"': Method("co_teaching", told_the_rate=False),
}


@cache
def load(run: Run) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    images = digits() if run.smoke else mnist(run)
    x_train, x_test = images.x_train / 255, images.x_test / 255
    if not run.full:
        pool = nn.AvgPool2d(1 if run.smoke else 2)
        x_train, x_test = pool(x_train).flatten(1), pool(x_test).flatten(1)
    return x_train, images.y_train, x_test, images.y_test


def nine_layer_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    widths = [1, 128, 128, 128, 256, 256, 256, 512, 256, 128]
    for depth in range(9):
        convolution = nn.Conv2d(widths[depth], widths[depth + 1], 3, padding=int(depth < 6))
        layers += [convolution, nn.BatchNorm2d(widths[depth + 1]), nn.LeakyReLU(0.01)]
        layers += [nn.MaxPool2d(2), nn.Dropout2d(0.25)] if depth in (2, 5) else []
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


def linear_decay(optimizer: torch.optim.Optimizer, steps: int) -> LambdaLR:
    """Hold the rate for 40% of the run, then lower it to 0, as the co-teaching papers do."""
    return LambdaLR(optimizer, lambda step: min(1.0, (1 - step / steps) / 0.6))


def one_run(
    run: Run, method: Method, kind: str, rate: float, seed: int, lr: float, rho: float
) -> Record:
    x, y, x_test, y_test = load(run)
    n_rows, epochs = (
        (256, 4) if run.smoke else (len(y) - N_VALIDATION, 200) if run.full else (2048, 30)
    )
    torch.manual_seed(seed)
    rows = torch.randperm(len(y))[: n_rows + N_VALIDATION]
    x, y = x[rows], y[rows]
    given = flip_labels(y, rate, kind=kind, features=(x - x.mean()) / x.std()).labels
    if run.full:
        models = [nine_layer_cnn() for _ in range(method.n_peers)]
        optimizer = partial(torch.optim.SGD, lr=lr, momentum=0.9, weight_decay=1e-4)
    else:
        models = [StackedMLP(x.shape[1], 10, n_peers=method.n_peers, hidden=[128])]
        optimizer = partial(torch.optim.Adam, lr=lr, fused=True)
    # Tuning sees wrong labels only, and never the test set.
    judged = (x[n_rows:], given[n_rows:]) if seed == TUNING_SEED else (x_test, y_test)
    figures: Record = {"accuracy": [], "precision": [], "seconds": 0.0}
    clock = time.perf_counter if run.full else time.process_time

    def watch(entry: Record, kept: Tensor) -> None:
        start, device = clock(), next(models[0].parameters()).device
        guesses = [
            torch.cat([model(part.to(device)).argmax(-1) for part in judged[0].split(1000)], -1)
            for model in models
        ]
        right = (given == y)[:n_rows].expand_as(kept)
        figures["accuracy"].append(
            100 * (torch.stack(guesses).cpu() == judged[1]).float().mean().item()
        )
        figures["precision"].append(100 * right[kept].float().mean().item())
        figures["seconds"] -= clock() - start

    teaching = method.teaching and Teaching(method.teaching, exchange=method.exchange)
    noise = rate if method.told_the_rate else "auto"
    start = clock()
    result = train(
        models,
        (x[:n_rows], given[:n_rows]),
        teaching=teaching,
        noise=None if method.teaching in (None, "decoupling") else noise,
        sharpness=Sharpness(rho=rho),
        optimizer=optimizer,
        scheduler=linear_decay,
        epochs=epochs,
        device="auto" if run.full else "cpu",
        seed=seed,
        callback=watch,
        progress=False,
    )
    figures["seconds"] += clock() - start
    return figures | {"noise_rate": result.noise_rate}


def measure(
    run: Run, method: Method, noise: tuple[str, float], seed: int, **tuned: float
) -> Record:
    compute = partial(one_run, run, method, *noise, seed, **tuned)
    return run.measure(compute, method=vars(method), noise=noise, seed=seed, **tuned)


def final(record: Record, figure: str = "accuracy") -> float:
    """Average the last ten epochs, as the papers do."""
    return float(np.mean(record[figure][-10:]))


def tune(run: Run, method: Method) -> dict[str, float]:
    """Tune the learning rate; with SAM, keep that rate and tune the radius."""
    if run.smoke or run.full:
        return {"lr": 0.1 if run.full else 0.01, "rho": 0.05 * method.sam}
    method = replace(method, n_peers=min(method.n_peers, 2), exchange="ring", told_the_rate=True)

    def score(lr: float, rho: float = 0.0) -> float:
        return final(measure(run, method, MAIN, TUNING_SEED, lr=lr, rho=rho))

    if not method.sam:
        return {"lr": best_value(LEARNING_RATES, 3, score), "rho": 0.0}
    lr = tune(run, replace(method, sam=False))["lr"]
    return {"lr": lr, "rho": best_value(RADII, 2, partial(score, lr))}


def seeds(run: Run, method: Method, noise: tuple[str, float] = MAIN) -> list[Record]:
    return [measure(run, method, noise, seed, **tune(run, method)) for seed in range(run.seeds)]


def print_details(run: Run, title: str, methods: dict[str, Method]) -> None:
    rows = []
    for name, method in methods.items():
        records = seeds(run, method)
        accuracy, precision = (
            mean_and_spread(final(record, figure) for record in records)
            for figure in ("accuracy", "precision")
        )
        seconds = mean_and_spread(record["seconds"] for record in records)
        rows.append([name, accuracy, precision, seconds, records[0]["lr"], records[0]["rho"] or ""])
    print_table(title, ["method", "accuracy", "label precision", "seconds", "rate", "radius"], rows)


def plot(
    results: dict[tuple[str, float], dict[str, list[Record]]], rate: float, path: Path
) -> None:
    kinds = [kind for kind, own_rate in results if own_rate == rate]
    figure = Figure(figsize=(max(3 * len(kinds), 9), 5.4), layout="constrained")
    axes = figure.subplots(2, len(kinds), sharex=True, sharey="row", squeeze=False)
    for (row, name), (column, kind) in product(
        enumerate(["accuracy", "precision"]), enumerate(kinds)
    ):
        for place, (label, records) in enumerate(results[kind, rate].items()):
            curve = np.mean([record[name] for record in records], axis=0)
            style = {"color": f"C{place // 2}", "linestyle": "-" if place % 2 else "--"}
            axes[row, column].plot(curve, label=label, **style)
        axes[0, column].set_title(f"{kind}, {rate:.0%}")
        axes[1, column].set_xlabel("epoch")
    axes[0, 0].set_ylabel("test accuracy (%)")
    axes[1, 0].set_ylabel("right labels among those kept (%)")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=70)


def main(run: Run) -> None:
    if run.wants("noise"):
        methods = with_and_without_sam(PAPER)
        results = {
            noise: {name: seeds(run, method, noise) for name, method in methods.items()}
            for noise in ([MAIN] if run.smoke else product(KINDS, RATES))
        }
        rows = [
            [f"{kind} {rate:.0%}", *(mean_and_spread(map(final, own)) for own in found.values())]
            for (kind, rate), found in results.items()
        ]
        print_table("Test accuracy (%), last ten epochs", ["noise", *methods], rows)
        print_details(run, "Symmetric noise, 40%", methods)
        for rate in {rate for _, rate in results}:
            plot(results, rate, run.out / f"teaching-{100 * rate:.0f}.png")
    if run.wants("peers"):
        print_details(run, "Two against three peers, symmetric 40%", with_and_without_sam(PEERS))
    if run.wants("methods"):
        print_details(run, "The other rules, symmetric 40%", OTHERS)
