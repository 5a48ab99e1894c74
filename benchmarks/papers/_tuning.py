"""Tuning one setting on a grid, so that its value does not sit at the grid's edge."""

from collections.abc import Callable, Iterable
from typing import Any

MOST_EXTENSIONS = 2


def best_value(
    values: Iterable[float], step: float, score: Callable[[float], Any], *, refine: bool = False
) -> float:
    """While the best value is at an end of the grid, the grid grows by the factor `step`.

    `refine` then tries the geometric mean of the best value and its better neighbour.
    """
    grid = list(values)
    for _ in range(MOST_EXTENSIONS):
        best = max(grid, key=score)
        if best == max(grid):
            grid.append(float(f"{best * step:g}"))
        elif best == min(grid):
            grid.append(float(f"{best / step:g}"))
    if refine:
        ordered = sorted(grid)
        at = ordered.index(max(grid, key=score))
        neighbour = max(ordered[at - 1 : at] + ordered[at + 1 : at + 2], key=score)
        grid.append(float(f"{(ordered[at] * neighbour) ** 0.5:.2g}"))
    return max(grid, key=score)
