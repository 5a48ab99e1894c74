"""The Implicit Bias of Adam: without its constant, it heads for the infinity-norm margin.

Parts, for --only: optimizers, rates, open, network.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import softplus

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from steadfit.geometry import PRGD, MarginTracker, PowerDecay, ScaleFreeAdam, SteepestDescent

NORMS = {"2": 2, "inf": math.inf}
N_ROWS = N_FEATURES = 50
WIDTH = 16


@dataclass(frozen=True)
class Setting:
    optimizer: Callable[..., torch.optim.Optimizer]
    rate: float
    decay: float | None = None  # The a of (t + 2)^-a; None keeps the rate fixed.
    batch_size: int = N_ROWS
    two_layers: bool = False
    log_loss: bool = False  # The logarithm of the mean exponential loss, for the logistic one.


ADAM = Setting(partial(ScaleFreeAdam, betas=(0.9, 0.9), bias_correction=False), 0.1, 0.3)
NORMALISED = Setting(partial(SteepestDescent, weight_norm=2), 1.0, 0.5)
SIGN = Setting(partial(SteepestDescent, weight_norm=math.inf), 0.3, 0.5)


def parts(steps: int) -> dict[str, dict[str, Setting]]:
    def distance(decay: float) -> float:
        return float(np.sum((np.arange(steps) + 2.0) ** -decay))

    def adam_with(optimizer: type, **options: object) -> Setting:
        return replace(ADAM, optimizer=partial(optimizer, **options))

    def rescaling(**options: float) -> Setting:
        return Setting(partial(PRGD, warmup=steps // 5, **options), 1 / N_FEATURES, log_loss=True)

    return {
        "optimizers": {
            "gradient descent": Setting(torch.optim.SGD, 1.0),
            "momentum": Setting(partial(torch.optim.SGD, momentum=0.9), 1.0),
            "normalised descent": NORMALISED,
            "sign descent": SIGN,
            "RMSProp": adam_with(ScaleFreeAdam, betas=(0, 0.9), bias_correction=False),
            "Adam": ADAM,
            "PRGD": rescaling(),
            "PRGD, slower": rescaling(cycle=100, growth=1.1),
        },
        # Each schedule's rates add up to the same total, so that only their shapes differ.
        "rates": {
            f"a = {a:g}": replace(ADAM, rate=ADAM.rate * (distance(0.3) / distance(a)), decay=a)
            for a in (0.3, 0.5, 0.7, 1.0)
        },
        "open": {
            "Adam": ADAM,
            "constant 1e-8": adam_with(torch.optim.Adam, betas=(0.9, 0.9), eps=1e-8),
            "constant 1e-3": adam_with(torch.optim.Adam, betas=(0.9, 0.9), eps=1e-3),
            "batches of 10": replace(ADAM, batch_size=10),
            "batches of 1": replace(ADAM, batch_size=1),
            "fixed rate": replace(ADAM, rate=ADAM.rate * distance(0.3) / steps, decay=None),
            "torch's defaults": Setting(torch.optim.Adam, 1e-3),
        },
        # A network's margins grow with the square of its weights, hence the lower rates.
        "network": {
            "normalised descent": replace(NORMALISED, rate=0.1, two_layers=True),
            "sign descent": replace(SIGN, rate=0.01, two_layers=True),
            "Adam": replace(ADAM, rate=0.003, two_layers=True),
        },
    }


def train(setting: Setting, steps: int, seed: int) -> Record:
    """Train on Gaussian rows with random labels; give the margins at steps spaced by ratio."""
    generator = torch.Generator().manual_seed(seed)
    inputs = torch.randn(N_ROWS, N_FEATURES, generator=generator).double()
    targets = torch.randint(2, (N_ROWS,), generator=generator)
    signs = 2.0 * targets[:, None].double() - 1
    if setting.two_layers:
        model = two_layers(generator)
        margins = partial(network_margins, model, inputs, signs)
    else:
        model = nn.Linear(N_FEATURES, 1, bias=False, dtype=torch.float64)
        nn.init.zeros_(model.weight)
        margins = MarginTracker(model, inputs, targets, weight_norms=NORMS.values()).record
    optimizer = setting.optimizer(model.parameters(), lr=setting.rate)
    scheduler = setting.decay and PowerDecay(optimizer, exponent=setting.decay)

    marks, seen = set(np.geomspace(10, steps, 31).round().astype(int).tolist()), []
    for step in range(1, steps + 1):
        x, y = inputs, signs
        if setting.batch_size < N_ROWS:
            batch = torch.randperm(N_ROWS, generator=generator)[: setting.batch_size]
            x, y = inputs[batch], signs[batch]
        model.zero_grad()
        misses = -y * model(x)
        (misses.logsumexp((0, 1)) if setting.log_loss else softplus(misses).mean()).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
        if step in marks:
            seen.append(margins())
    return {"marks": sorted(marks)} | {name: [m[r] for m in seen] for name, r in NORMS.items()}


def two_layers(generator: torch.Generator) -> nn.Module:
    """Build a homogeneous network; it leaks, so that no row is left with only dead units."""
    layers = (
        nn.Linear(N_FEATURES, WIDTH, bias=False),
        nn.LeakyReLU(0.1),
        nn.Linear(WIDTH, 1, bias=False),
    )
    model = nn.Sequential(*layers).double()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.01, generator=generator)
    return model


@torch.no_grad()
def network_margins(model: nn.Module, inputs: Tensor, signs: Tensor) -> dict[float, float]:
    """Give the least margin over the squared norm, which scaling the weights leaves unchanged."""
    least, weights = (
        (signs * model(inputs)).min(),
        nn.utils.parameters_to_vector(model.parameters()),
    )
    return {r: float(least / torch.linalg.vector_norm(weights, r) ** 2) for r in NORMS.values()}


def gap_exponent(record: Record) -> float:
    """Fit 1 - ratio = c t^exponent to the infinity-norm ratio, over the last factor of 10 in t."""
    marks, gaps = np.array(record["marks"]), 1 - np.array(record["inf"])
    late = marks >= marks[-1] / 10
    return float(np.polyfit(np.log(marks[late]), np.log(gaps[late]), 1)[0])


def main(run: Run) -> None:
    steps = 80 if run.smoke else 1_000_000 if run.full else 5000
    names: dict[Setting, str] = {}  # A setting that is in several parts is trained once.
    results = {}
    for part, settings in parts(steps).items():
        keys = {name: names.setdefault(s, f"{part}: {name}") for name, s in settings.items()}
        if not run.wants(part):
            continue
        results[part] = {
            name: [
                run.measure(partial(train, setting, steps, seed), setting=keys[name], seed=seed)
                for seed in range(run.seeds)
            ]
            for name, setting in settings.items()
        }
        report(part, results[part], steps)
    if results:
        plot(results).savefig(run.out / "adam.png", dpi=75)


def report(part: str, results: dict[str, list[Record]], steps: int) -> None:
    quantity = "margin" if part == "network" else "share of the largest margin"
    columns = {f"weight norm {n}": lambda record, n=n: record[n][-1] for n in NORMS}
    if part == "rates":
        columns["exponent of the gap"] = gap_exponent
    print_table(
        f"{part}: {quantity} after {steps:,} steps",
        ["setting", *columns],
        [
            [name, *(mean_and_spread(map(column, records), 3) for column in columns.values())]
            for name, records in results.items()
        ],
    )


def plot(results: dict[str, dict[str, list[Record]]]) -> Figure:
    figure = Figure(figsize=(11, 2.9 * len(results)), layout="constrained")
    panels = figure.subplots(len(results), len(NORMS), sharex=True, squeeze=False)
    for row, (part, settings) in zip(panels, results.items(), strict=True):
        for axes, norm in zip(row, NORMS, strict=True):
            gap = part == "rates" and norm == "inf"
            for name, records in settings.items():
                curve = np.mean([record[norm] for record in records], axis=0)
                axes.semilogx(records[0]["marks"], 1 - curve if gap else curve, label=name)
            axes.set_title(f"{part}, weight norm {norm}")
            if gap:
                axes.set(yscale="log", ylabel="1 - share of the largest margin")
            elif part == "network":
                axes.set(ylim=(0, None), ylabel="margin")
            else:
                axes.set(ylim=(0, 1.02), ylabel="share of the largest margin")
        row[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
    figure.supxlabel("steps")
    return figure
