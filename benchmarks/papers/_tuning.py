"""Tuning one setting on a grid, so that its value does not sit at the grid's edge."""

from collections.abc import Callable, Iterable
from typing import Any

MOST_EXTENSIONS = 2


def best_value(values: Iterable[float], step: float, score: Callable[[float], Any]) -> float:
    """While the best value is at an end of the grid, the grid grows by the factor `step`."""
    grid = list(values)
    for _ in range(MOST_EXTENSIONS):
        best = max(grid, key=score)
        if best == max(grid):
            grid.append(float(f"{best * step:g}"))
        elif best == min(grid):
            grid.append(float(f"{best / step:g}"))
    return max(grid, key=score)
