"""How often each kind of claim held."""

import numpy as np

from benchmarks.harness import Record, print_table

FAR_OFF = 0.1
DEAR = 5  # Points.
Z = 1.645  # Of a 90% interval.


def print_summary(records: list[Record]) -> None:
    groups: dict[str, list[Record]] = {}
    for each in records:
        groups.setdefault(each["group"], []).append(each)
    columns = {name: _figures(own) for name, own in (groups | {"all": records}).items()}
    rows = ([figure, *(each[figure] for each in columns.values())] for figure in columns["all"])
    print_table("Claims against the truth", ["figure", *columns], rows)


def holds(fit: Record) -> bool:
    """Whether the objective's interval holds the test figure, which has an error of its own."""
    value, *ends = fit["score"]
    below, above = (np.hypot(end - value, Z * fit["error"]) for end in ends)
    return bool(-below <= fit["truth"] - value <= above)


def _figures(fits: list[Record]) -> dict[str, str]:
    checked = [each for each in fits if "calibration" in each]
    unchecked = [each for each in fits if "calibration" not in each]
    clean = [each for each in unchecked if each["wrong"] == 0]
    measured = [each for each in fits if each["interval"]]
    met = [rule for each in fits for rule in each["rules"] if rule["status"] == "met"]
    rules = (rule for each in checked for rule in each["rules"])
    costs = [100 * (rule["cost"] or 0) for rule in rules if rule["status"] == "met"]

    def called_met(among: list[Record]) -> str:
        rules = (rule for each in among for rule in each["rules"] if rule["clearable"])
        return _share([rule["status"] == "met" for rule in rules])

    return {
        "fits with no checks; with checks": f"{len(unchecked)}; {len(checked)}",
        "noise rates stated as a finding, with no checks": _share(
            [bool(x["interval"]) for x in unchecked]
        ),
        "measured noise rates off by over 10 points": _share(
            [abs(x["rate"] - x["wrong"]) > FAR_OFF for x in measured]
        ),
        "intervals of the noise rate that hold": _share(
            [x["interval"][0] <= x["wrong"] <= x["interval"][1] for x in measured]
        ),
        "their width, over that from the random rows alone": _mean(
            [np.ptp(x["interval"]) / x["rate_alone"] for x in measured]
        ),
        "intervals of the objective that hold, with no checks": _share(
            [holds(x) for x in unchecked if "score" in x]
        ),
        "the same, with checks": _share([holds(x) for x in checked if "score" in x]),
        "the latter's width, over that from the random rows alone": _mean(
            [np.ptp(x["score"][1:]) / x["score_alone"] for x in measured if x["score_alone"]]
        ),
        "rules called met that hold on fresh rows": _share(
            [x["truth"] >= x["floor"] for x in met if x["truth"] is not None]
        ),
        "rules that can be cleared by 5 points and are called met, clean labels": called_met(clean),
        "such rules that are called met, with checks": called_met(checked),
        "such rules that are called met, both together": called_met(clean + checked),
        f"rules met with checks whose margin cost over {DEAR} points": _share(
            [cost > DEAR for cost in costs]
        ),
        "the dearest of those margins, in points": f"{max(costs):.0f}" if costs else "",
        "calibration error of p_wrong, with checks": _mean([x["calibration"] for x in checked], 3),
    }


def _share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({np.mean(flags):.0%})" if flags else ""


def _mean(values: list[float], digits: int = 2) -> str:
    return f"{np.mean(values):.{digits}f}" if values else ""
