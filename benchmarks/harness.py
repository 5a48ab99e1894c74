"""What every benchmark shares: its options, resumable results, and Markdown tables."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from steadfit import InputError

Record = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """One call of a benchmark. A benchmark is a module with a function `main(run: Run)`."""

    data: Path
    out: Path  # This benchmark's own folder, for results and plots.
    smoke: bool = False
    full: bool = False
    seeds: int = 3
    threads: int = 1
    only: tuple[str, ...] = ()
    autogluon: Path | None = None  # A Python that has it installed.

    def data_file(self, relative: str, origin: str) -> Path:
        """Find a data set, or say where it comes from."""
        path = self.data / relative
        if not path.exists():
            raise InputError(
                f"{path} is missing. It comes from {origin}; docs/benchmarks.md describes the "
                "layout. Pass --data DIR, or --smoke to run on bundled data."
            )
        return path

    def wants(self, part: str) -> bool:
        """Tell whether `--only` leaves this data set or part in."""
        return not self.only or part in self.only

    def measure(self, compute: Callable[[], Record], **key: Any) -> Record:
        """Return `key` with its figures: from the results file, or computed and appended to it."""
        path = self.out / "results.jsonl"
        key = json.loads(json.dumps(key))
        for line in path.read_text().splitlines() if path.exists() else []:
            try:
                stored = json.loads(line)
            except json.JSONDecodeError:  # A line cut short when the run was killed.
                continue
            if stored["key"] == key:
                return key | stored["figures"]
        figures = json.loads(json.dumps(compute()))  # As a resumed run will read them.
        self.out.mkdir(parents=True, exist_ok=True)
        with path.open("a") as results:
            results.write("\n" + json.dumps({"key": key, "figures": figures}))
        return key | figures


def mean_and_spread(values: Iterable[float], digits: int = 1) -> str:
    """Format the mean and the standard deviation over seeds."""
    numbers = np.array(list(values), dtype=float)
    spread = f" ± {numbers.std(ddof=1):.{digits}f}" if len(numbers) > 1 else ""
    return f"{numbers.mean():.{digits}f}{spread}"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table under a title. A row must have a cell for each heading."""
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(str(cell) for _, cell in zip(header, row, strict=True)) + " |")
