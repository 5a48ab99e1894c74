"""What the SelMix gain costs, in products of two square matrices of the same size."""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from steadfit.objectives import selmix_gain

N_FEATURES = 512
GOALS = {"min_recall": None, "macro_f1": None, "h_mean": "coverage[*]>=0.0009"}


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def peak_bytes(work: Callable[[], object]) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as trace:
        work()
    changes = (e for e in trace.profiler.kineto_results.events() if e.name() == "[memory]")
    sizes = [change.nbytes() for change in sorted(changes, key=lambda event: event.start_ns())]
    return int(torch.tensor(sizes).cumsum(0).max())


def cost(n_classes: int, objective: str, seed: int, repeats: int) -> Record:
    torch.manual_seed(seed)
    confusion = torch.rand(n_classes, n_classes).double() + n_classes * torch.eye(n_classes)
    prototypes, weight = torch.randn(2, n_classes, N_FEATURES)
    arguments = confusion, prototypes, weight / N_FEATURES**0.5, torch.zeros(n_classes)
    gain = partial(selmix_gain, objective, *arguments, require=GOALS[objective])
    single = confusion.float()
    return {
        "seconds": (own := seconds(gain, repeats)),
        "float64": own / seconds(lambda: confusion @ confusion, repeats),
        "float32": own / seconds(lambda: single @ single, repeats),
        "matrices": peak_bytes(gain) / confusion.nbytes,
    }


def main(run: Run) -> None:
    rows = []
    for n_classes in (100,) if run.smoke else (500, 1000):
        for objective, rule in GOALS.items():
            key = {"n_classes": n_classes, "objective": objective}
            measure = partial(cost, **key, repeats=1 if run.smoke else 3)
            records = [
                run.measure(partial(measure, seed=seed), **key, seed=seed)
                for seed in range(run.seeds)
            ]
            columns = {"seconds": 2, "float64": 1, "float32": 1, "matrices": 1}
            cells = (mean_and_spread((r[name] for r in records), n) for name, n in columns.items())
            rows.append([n_classes, objective + " with coverage" * bool(rule), *cells])
    print_table(
        "The SelMix gain for K classes",
        ["K", "objective", "CPU s", "float64 products", "float32 products", "peak K x K matrices"],
        rows,
    )
