"""What further peers cost in `train`, stacked and separate, on table-sized networks."""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from steadfit import SteadfitWarning, train
from steadfit.models import StackedMLP, mlp
from steadfit.teaching import Teaching

N_FEATURES, N_CLASSES, BATCH = 30, 7, 256
WIDTHS = (32, 64, 128, 256)


def contenders(width: int) -> dict[str, Callable[[], dict]]:
    single = partial(mlp, N_FEATURES, N_CLASSES, hidden=(width, width))
    stacked = partial(StackedMLP, N_FEATURES, N_CLASSES, hidden=(width, width))
    return {
        "one network": lambda: {"model": single()},
        "two stacked": lambda: {"model": stacked(n_peers=2)},
        "two separate": lambda: {"model": [single(), single()]},
        "two stacked, co-teaching": lambda: {
            "model": stacked(n_peers=2),
            "teaching": Teaching(forget=0.2, ramp=0),
        },
        "ten stacked": lambda: {"model": stacked(n_peers=10)},
    }


def step_times(run: Run, width: int, seed: int) -> Record:
    """Give the median milliseconds a step. The contenders take turns, so they share any drift."""
    torch.manual_seed(seed)
    n_steps, rounds = (2, 1) if run.smoke else (16, 3)
    data = torch.randn(n_steps * BATCH, N_FEATURES), torch.randint(N_CLASSES, (n_steps * BATCH,))
    times: dict[str, list[float]] = {name: [] for name in contenders(width)}
    for _ in range(rounds):
        for name, options in contenders(width).items():
            ends: list[float] = []
            # The labels are random, so training ends at chance.
            with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
                train(
                    data=data,
                    epochs=3,
                    batch_size=BATCH,
                    device="cpu",
                    callback=lambda entry, kept, ends=ends: ends.append(time.process_time()),
                    progress=False,
                    **options(),
                )
            times[name] += list(np.diff(ends) * 1000 / n_steps)
    return {name: float(np.median(own)) for name, own in times.items()}


def main(run: Run) -> None:
    one, *others = contenders(1)
    rows = []
    for width in WIDTHS[:1] if run.smoke else WIDTHS:
        records = [
            run.measure(partial(step_times, run, width, seed), width=width, seed=seed)
            for seed in range(run.seeds)
        ]
        ratios = [mean_and_spread((r[name] / r[one] for r in records), 2) for name in others]
        rows.append([f"{width}, {width}", mean_and_spread((r[one] for r in records), 2), *ratios])
    title = "CPU time of a step, over one network's"
    print_table(title, ["hidden layers", f"{one} (ms)", *others], rows)
