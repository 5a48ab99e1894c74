"""What a sharpness-aware step costs beyond its passes, beside pytorch_optimizer."""

import copy
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import pytorch_optimizer
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from steadfit.sharpness import SAM, Batch, bisam_loss

Step = Callable[[], object]

N_FEATURES, N_CLASSES, BATCH, EVERY = 64, 100, 128, 5
MODELS = {"6 tensors": (256, 2), "200 tensors": (64, 99)}  # Width and hidden layers.
BASES: dict[str, tuple[type[torch.optim.Optimizer], dict[str, Any]]] = {
    "SGD": (torch.optim.SGD, {"lr": 1e-4, "momentum": 0.9}),
    "AdamW": (torch.optim.AdamW, {"lr": 1e-5}),
}
# What is timed, and what it is divided by.
RATIOS = [
    ("SAM, step(closure)", "two passes"),
    ("SAM, minimize", "two passes"),
    ("SAM, weighted minimize", "two weighted passes"),
    ("pytorch_optimizer SAM", "two passes"),
    ("LookSAM", "plain step"),
    ("pytorch_optimizer LookSAM", "plain step"),
    ("BiSAM, step(closure)", "SAM, step(closure)"),
    ("BiSAM, minimize", "SAM, minimize"),
]


def mlp(width: int, depth: int) -> nn.Module:
    sizes = [N_FEATURES, *[width] * depth]
    layers: list[nn.Module] = []
    for size in sizes[:-1]:
        layers += [nn.Linear(size, width), nn.ReLU()]
        # With torch's default scale the deep gradients are denormal, which would slow every pass.
        nn.init.kaiming_normal_(layers[-2].weight)
    return nn.Sequential(*layers, nn.Linear(width, N_CLASSES))


def make_step(name: str, model: nn.Module, base_name: str, x: Tensor, y: Tensor) -> Step:
    kind, options = BASES[base_name]
    base = kind(model.parameters(), **options)

    def closure(loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy) -> Tensor:
        base.zero_grad()
        value = loss(model(x), y)
        value.backward()
        return value

    weights = torch.linspace(0.5, 1.5, len(y))

    def weighted(logits: Tensor, targets: Tensor) -> Tensor:
        return (F.cross_entropy(logits, targets, reduction="none") * weights).sum() / weights.sum()

    if name == "two weighted passes":
        return lambda: (closure(weighted), closure(weighted), base.step())
    if name == "plain step":
        return lambda: (closure(), base.step())
    if name == "two passes":
        return lambda: (closure(), closure(), base.step())
    if name.startswith("pytorch_optimizer"):
        options = {**options, "k": EVERY} if "LookSAM" in name else options
        peer = getattr(pytorch_optimizer, name.split()[1])(model.parameters(), kind, **options)
        return lambda: (closure(), peer.step(closure))  # It expects the first pass to be made.
    bisam = name.startswith("BiSAM")
    opt = SAM(base, model, ascent="log" if bisam else None, every=EVERY if "Look" in name else 1)
    if name.endswith("minimize"):
        return lambda: opt.minimize(Batch(x, y, weights=weights if "weighted" in name else None))
    return partial(opt.step, closure, partial(closure, bisam_loss) if bisam else None)


def ratios(model_name: str, base_name: str, seed: int, rounds: int) -> Record:
    """Time the steps in turn, so that a change of load hits all alike; take each ratio's median."""
    torch.manual_seed(seed)
    x, y = torch.randn(BATCH, N_FEATURES), torch.randint(N_CLASSES, (BATCH,))
    model = mlp(*MODELS[model_name])
    names = sorted({name for pair in RATIOS for name in pair})
    steps = {name: make_step(name, copy.deepcopy(model), base_name, x, y) for name in names}
    for step in steps.values():
        step()  # Allocates the optimiser's state.
    times: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for position in torch.randperm(len(names)).tolist():
            step = steps[names[position]]
            start = time.process_time()
            for _ in range(EVERY):
                step()
            times[names[position]].append((time.process_time() - start) / EVERY)
    figures = {
        name: statistics.median(a / b for a, b in zip(times[name], times[floor], strict=True))
        for name, floor in RATIOS
    }
    return {**figures, "plain step, ms": 1000 * statistics.median(times["plain step"])}


def main(run: Run) -> list[Record]:
    rounds = {"6 tensors": 1} if run.smoke else {"6 tensors": 60, "200 tensors": 7}
    cases = [(model, base) for model in rounds for base in BASES if run.wants(model.split()[0])]
    records = [
        run.measure(
            partial(ratios, model, base, seed, rounds[model]), model=model, base=base, seed=seed
        )
        for model, base in cases
        for seed in range(run.seeds)
    ]

    def cells(name: str) -> list[str]:
        return [
            mean_and_spread((r[name] for r in records if (r["model"], r["base"]) == case), 2)
            for case in cases
        ]

    rows = [[name, floor, *cells(name)] for name, floor in RATIOS]
    print_table(
        "CPU time of a step, as a ratio",
        ["step", "over", *(", ".join(case) for case in cases)],
        [*rows, ["plain step, ms", "", *cells("plain step, ms")]],
    )
    return records
