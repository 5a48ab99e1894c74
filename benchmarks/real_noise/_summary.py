"""The tables that the benchmark prints, and its plot of the score against the rows checked."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.harness import Record, mean_and_spread, print_table

LEAST_GAP = 3.0  # In points. A share of less than this is mostly sampling noise.
_CHECKED = ("plain, checked", "plain, up-weighted", "cleanlab, checked", "ActiveLab", "steadfit")


def print_summary(records: list[Record], plot: Path) -> None:
    runs = pd.DataFrame(records)
    ours = runs[runs["method"] == "steadfit"].drop_duplicates("data").set_index("data")
    budgets = ours["asked"].map(lambda rounds: sum(map(len, rounds)))
    runs["first"] = runs["scores"].str[0]
    runs["last"] = [  # ActiveLab goes on past the budget.
        each.scores[each.rows.index(budgets[each.data]) if each.method == "ActiveLab" else -1]
        for each in runs.itertuples()
    ]
    means = runs.pivot_table("first", "data", "method", sort=False)
    wrong = ours["before"].map(lambda stated: f"{100 * stated['wrong']:.1f}").rename("wrong, %")
    unchecked = ("plain", "cleanlab", "steadfit", "ceiling")
    _print_scores("No checked rows", runs, "first", unchecked, means, wrong)
    _print_scores("With the budget", runs, "last", _CHECKED, means, budgets.rename("checked"))
    _print_checks_needed(runs, budgets)
    _print_votes(runs[runs["method"].str.startswith("votes: ")])
    _plot(runs, means).savefig(plot, dpi=100)


def gap_closed(scores: pd.Series, plain: pd.Series, ceiling: pd.Series) -> float:
    """The sum of the gains over the sum of the gaps in percent, on the sets that have a gap."""
    wide = ceiling - plain >= LEAST_GAP
    gains, gaps = ((each - plain)[wide].sum() for each in (scores, ceiling))
    return 100 * gains / gaps if wide.any() else float("nan")


def _print_scores(
    title: str,
    runs: pd.DataFrame,
    at: str,
    methods: tuple[str, ...],
    means: pd.DataFrame,
    lead: pd.Series,
) -> None:
    scores = runs.groupby(["method", "data"])[at]
    cells, plain, ceiling = scores.agg(mean_and_spread), means["plain"], means["ceiling"]
    closed = [f"{gap_closed(scores.mean()[each], plain, ceiling):.0f}%" for each in methods]
    rows = [[name, lead[name], *(cells[each, name] for each in methods)] for name in means.index]
    rows.append([f"gap closed, on {(ceiling - plain >= LEAST_GAP).sum()} sets", "", *closed])
    print_table(f"{title}: balanced accuracy, %", ["data", str(lead.name), *methods], rows)


def _print_checks_needed(runs: pd.DataFrame, budgets: pd.Series) -> None:
    def needed(name: str) -> str:
        rows, scores = _curve(runs, name, "ActiveLab")
        reached = rows[scores >= _curve(runs, name, "steadfit")[1][-1]]
        return f"{reached[0]:,}" if len(reached) else f"over {rows[-1]:,}"

    print_table(
        "Checks that ActiveLab needs to reach steadfit's score",
        ["data", "steadfit", "ActiveLab"],
        ([name, size, needed(name)] for name, size in budgets.items()),
    )


def _print_votes(runs: pd.DataFrame) -> None:
    if runs.empty:
        return
    runs = runs.assign(method=runs["method"].str.removeprefix("votes: "))
    for title, column in {"balanced accuracy": "first", "right consensus": "right"}.items():
        means = runs.pivot_table(column, "data", "method", sort=False)
        means.loc["mean"] = means.mean()
        leads = means["steadfit"] - means.drop(columns="steadfit").max(axis=1)
        print_table(
            f"With every vote: {title}, %",
            ["data", *means, "lead over the best peer"],
            ([n, *(f"{x:.1f}" for x in means.loc[n]), f"{leads[n]:+z.1f}"] for n in means.index),
        )


def _curve(runs: pd.DataFrame, name: str, method: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows checked so far, and the mean score of the seeds."""
    own = runs[(runs["data"] == name) & (runs["method"] == method)]
    first = own.iloc[0]
    rows = np.cumsum([0, *map(len, first["asked"])]) if method == "steadfit" else first["rows"]
    return np.array(rows), np.mean(own["scores"].tolist(), 0)


def _plot(runs: pd.DataFrame, means: pd.DataFrame) -> Figure:
    n_columns = min(5, len(means) + 1)
    n_lines = len(means) // n_columns + 1
    figure = Figure((2.4 * n_columns, 2.2 * n_lines), layout="constrained")
    panels = figure.subplots(n_lines, n_columns, squeeze=False).ravel()
    colours = {"steadfit": "C0", "ActiveLab": "C1", "plain, checked": "C7"}
    for name, axes in zip(means.index, panels, strict=False):
        most = _curve(runs, name, "steadfit")[0][-1]
        for method, colour in colours.items():
            rows, scores = _curve(runs, name, method)
            axes.plot(rows[rows <= most], scores[rows <= most], ".-", color=colour, label=method)
        axes.axhline(means.loc[name, "ceiling"], color="black", ls=":", label="true labels")
        axes.set_title(name, fontsize=10)
    for axes in panels[len(means) :]:
        axes.set_axis_off()
    panels[len(means)].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("rows checked")
    figure.supylabel("balanced accuracy, %")
    return figure
