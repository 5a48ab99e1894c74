"""The Price of Implicit Bias: under attack, the optimiser's norm decides how a model generalises.

Parts, for --only: grid, limits, threats, network.
"""

import math
from functools import cache, partial
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.papers import _price_linear as linear
from benchmarks.papers import _price_network as network
from benchmarks.papers._price_linear import DIAGONAL, WEIGHT_NORMS, Config

SMOKE = Config(48, (16, 24), 512, 3, 4, steps=40, diagonal_steps=150)
SMALL = Config(128, (32, 64, 128, 256), 4096, 4, 4, steps=1500, diagonal_steps=10_000)
FULL = Config(512, (64, 128, 256, 512, 1024), 512**2, 23, 4, 200_000, 200_000, published_steps=True)

KINDS = list(product(["sparse", "dense"], ["dense", "sparse"]))  # (teacher, data)
SHARES = (0.0, 0.25, 0.5)  # Radii, as shares of the largest at which the rows can be fitted.
METHODS = ("coordinate descent", "gradient descent", DIAGONAL)
THREATS = {"linf": math.inf, "l2": 2, "l1": 1}

Figures = dict[str, np.ndarray]  # Each of shape (kinds, seeds, shares).
draw_task = cache(linear.draw_task)


def main(run: Run) -> None:
    recipe = SMOKE if run.smoke else FULL if run.full else SMALL
    for part in (grid, limits, threats):
        if run.wants(part.__name__):
            part(run, recipe)
    if run.wants("network"):
        network.main(run)


def measure(
    run: Run,
    recipe: Config,
    method: str,
    n_rows: int,
    *,
    threat: str = "linf",
    kinds: list[tuple[str, str]] = KINDS,
    shares: tuple[float, ...] = SHARES,
    exact: bool = False,
) -> Figures:
    def compute() -> Record:
        norm, cases = THREATS[threat], product(kinds, range(run.seeds))
        tasks = [draw_task(recipe, *kind, n_rows, seed, norm) for kind, seed in cases]
        fit = linear.solve if exact else partial(linear.train, threat_norm=norm, recipe=recipe)
        weights = fit(method, tasks, shares)
        return {"percent": linear.assess(weights, tasks, shares, norm, recipe.n_test)}

    key = {"threat": threat, "kinds": kinds, "shares": shares, "exact": exact, "seeds": run.seeds}
    stored = run.measure(compute, method=method, rows=n_rows, **key)["percent"]
    return {
        name: np.reshape(values, (len(kinds), run.seeds, -1)) for name, values in stored.items()
    }


def grid(run: Run, recipe: Config) -> None:
    sizes = recipe.sample_sizes
    results = {(method, n): measure(run, recipe, method, n) for n in sizes for method in METHODS}

    def cell(figures: Figures, kind: int) -> str:
        test, train = (figures[name][kind, :, -1] for name in ("test", "train"))
        return f"{mean_and_spread(test)} ({train.mean():.0f})"

    print_table(
        "Robust test accuracy (robust training accuracy), %, at half the largest radius",
        ["teacher", "data", "rows", *METHODS],
        [
            [*KINDS[kind], n, *(cell(results[method, n], kind) for method in METHODS)]
            for kind, n in product(range(len(KINDS)), sizes)
        ],
    )
    middle = {method: results[method, sizes[1]] for method in METHODS}
    print_table(
        f"Clean / robust test accuracy, %, by the share of the largest radius; {sizes[1]} rows",
        ["teacher", "data", "share", *METHODS],
        [
            [*KINDS[kind], SHARES[share]]
            + [
                " / ".join(mean_and_spread(f[name][kind, :, share]) for name in ("clean", "test"))
                for f in middle.values()
            ]
            for kind, share in product(range(len(KINDS)), range(len(SHARES)))
        ],
    )
    plot_gaps(results, sizes).savefig(run.out / "price-gap.png", dpi=75)
    plot_trade_off(middle).savefig(run.out / "price-trade-off.png", dpi=75)


def limits(run: Run, recipe: Config) -> None:
    n_rows = recipe.sample_sizes[1]
    results = [measure(run, recipe, method, n_rows, exact=True)["test"] for method in WEIGHT_NORMS]
    print_table(
        f"Robust test accuracy, %, of the exact maximum-margin models; {n_rows} rows",
        ["teacher", "data", "share", *(f"weight norm {norm}" for norm in WEIGHT_NORMS.values())],
        [
            [*KINDS[kind], SHARES[share], *(mean_and_spread(r[kind, :, share]) for r in results)]
            for kind, share in product(range(len(KINDS)), (0, -1))
        ],
    )


def threats(run: Run, recipe: Config) -> None:
    n_rows, kinds = recipe.sample_sizes[1], [("sparse", "dense"), ("dense", "dense")]
    rows = []
    for threat in THREATS:
        results = [
            measure(run, recipe, method, n_rows, threat=threat, kinds=kinds, shares=(0.5,))["test"]
            for method in WEIGHT_NORMS
        ]
        for kind, (teacher, _) in enumerate(kinds):
            rows.append([threat, teacher, *(mean_and_spread(r[kind, :, 0]) for r in results)])
    print_table(
        f"Robust test accuracy, %, at half of each threat's largest radius; {n_rows} dense rows",
        ["threat", "teacher", *WEIGHT_NORMS],
        rows,
    )


def plot_gaps(results: dict[tuple[str, int], Figures], sizes: tuple[int, ...]) -> Figure:
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    panels = figure.subplots(len(SHARES), len(KINDS), sharex=True, sharey=True)
    for (share, kind), axes in np.ndenumerate(panels):
        for method in METHODS:
            gaps = np.array(
                [results[method, n]["train"] - results[method, n]["test"] for n in sizes]
            )
            gaps = gaps[:, kind, :, share]
            axes.plot(sizes, gaps.mean(1), marker="o", label=method)
            axes.fill_between(sizes, gaps.min(1), gaps.max(1), alpha=0.15)
        axes.set_xscale("log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        panels[0, kind].set_title("{} teacher, {} data".format(*KINDS[kind]))
        panels[share, 0].set_ylabel(f"radius = {SHARES[share]:g} of the largest")
    panels[0, 0].legend()
    figure.supxlabel("training rows")
    figure.supylabel("robust training minus robust test accuracy (points; lower is better)")
    return figure


def plot_trade_off(results: dict[str, Figures]) -> Figure:
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    panels = figure.subplots(1, len(KINDS))
    for kind, axes in enumerate(panels):
        for method, figures in results.items():
            clean, robust = (figures[name][kind].mean(0) for name in ("clean", "hardest"))
            (line,) = axes.plot(clean, robust, label=method)
            axes.scatter(clean, robust, s=15 + 150 * np.array(SHARES), color=line.get_color())
        axes.set_title("{} teacher, {} data".format(*KINDS[kind]))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    panels[0].set_ylabel("accuracy at half the largest radius (%)")
    figure.supxlabel("clean test accuracy (%); a larger dot was trained at a larger radius")
    return figure
