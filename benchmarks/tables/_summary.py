"""The tables that the benchmark prints."""

import pandas as pd

from benchmarks.harness import Record, mean_and_spread, print_table
from benchmarks.tables._peers import AUTOGLUON

OURS, CHECKED = "steadfit", "steadfit, checked"
COLUMNS = {
    "balanced accuracy, noisy": ("balanced", True),
    "worst-class recall, noisy": ("worst", True),
    "average precision of suspects": ("suspects", True),
    "balanced accuracy, clean": ("balanced", False),
    "worst-class recall, clean": ("worst", False),
}


def print_summary(records: list[Record]) -> None:
    everything = pd.DataFrame(records).eval("noisy = labelling != 'clean'")
    results = everything[~everything["method"].isin([CHECKED, AUTOGLUON])]
    by_table = {
        title: results[results["noisy"] == noisy].pivot_table(figure, "table", "method", sort=False)
        for title, (figure, noisy) in COLUMNS.items()
    }
    _print_means(results, pd.DataFrame({title: each.mean() for title, each in by_table.items()}))
    print_table(
        "By table: steadfit, and in brackets its lead over the best peer on that table",
        ["table", *by_table],
        (
            [table, *(_with_lead(each.loc[table]) for each in by_table.values())]
            for table in results["table"].unique()
        ),
    )
    _print_spread(results)
    if (everything["method"] == AUTOGLUON).any():
        _print_autogluon(everything[everything["seed"] == 0])
    _print_rates(results)
    _print_checked(everything)


def _print_means(results: pd.DataFrame, means: pd.DataFrame) -> None:
    rows = [[method, *map(_cell, means.loc[method])] for method in results["method"].unique()]
    peers = means.drop(OURS)
    for name, rival in {"the best peer": peers.max(), "cleanlab": peers.loc["cleanlab"]}.items():
        rows.append([f"lead over {name}", *(f"{lead:+.1f}" for lead in means.loc[OURS] - rival)])
    print_table("Means over the tables", ["method", *means], rows)


def _print_spread(results: pd.DataFrame) -> None:
    def leads(figure: str, *, noisy: bool) -> pd.Series:
        means = results[results["noisy"] == noisy].pivot_table(figure, "seed", "method")
        return means[OURS] - means[means.drop(columns=OURS).mean().idxmax()]

    cells = [mean_and_spread(leads(figure, noisy=noisy)) for figure, noisy in COLUMNS.values()]
    print_table("The lead, with its standard deviation over the seeds", list(COLUMNS), [cells])


def _print_autogluon(results: pd.DataFrame) -> None:
    scores = results.pivot_table("balanced", "table", ["noisy", "method"])
    scores.loc["mean"] = scores.mean()
    columns = [(noisy, method) for noisy in (False, True) for method in (OURS, AUTOGLUON)]
    print_table(
        "Balanced accuracy beside AutoGluon, on the first seed",
        ["table", *(f"{method}, {'noisy' if noisy else 'clean'}" for noisy, method in columns)],
        ([table, *map(_cell, row)] for table, row in scores[columns].iterrows()),
    )


def _print_checked(everything: pd.DataFrame) -> None:
    runs = everything.loc[everything["method"] == CHECKED, ["table", "seed", "labelling"]]
    means = everything.merge(runs).groupby("method")[["balanced", "worst"]].mean()
    print_table(
        f"With and without checked rows, in the {len(runs)} runs that have them",
        ["method", "balanced accuracy", "worst-class recall"],
        ([method, *map(_cell, means.loc[method])] for method in (OURS, CHECKED)),
    )


def _print_rates(results: pd.DataFrame) -> None:
    ours = results[results["method"] == OURS]
    told = ours.dropna(subset="rate_error")[["table", "seed", "labelling"]]
    errors = results.merge(told).groupby("method")["rate_error"].mean().dropna()
    print_table(
        f"Error of the noise rate estimated from the labels alone, in the {len(told)} of "
        f"{len(ours)} runs where steadfit gives one",
        ["method", "mean error in points"],
        ([method, _cell(error)] for method, error in errors.items()),
    )


def _with_lead(by_method: pd.Series) -> str:
    return f"{by_method[OURS]:.1f} ({by_method[OURS] - by_method.drop(OURS).max():+.1f})"


def _cell(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.1f}"
