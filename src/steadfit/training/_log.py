"""A run's progress in lines, for a log file, where a bar cannot be drawn."""

from time import monotonic
from typing import Any

from steadfit._progress import progress_line

_QUIET_SECONDS = 60


class Log:
    """Writes a line after each epoch, and one a minute within a long epoch."""

    def __init__(self, epochs: int, n_steps: int) -> None:
        self.epochs, self.n_steps = epochs, n_steps
        self.start = self.last = monotonic()

    def step(self, epoch: int, done: int) -> None:
        if monotonic() - self.last >= _QUIET_SECONDS:
            self._write(epoch, f"step {done}/{self.n_steps}")

    def epoch(self, entry: dict[str, Any]) -> None:
        figures = (
            f"{name} {entry[name]:.4g}" for name in ("loss", "kept", "score") if name in entry
        )
        self._write(entry["epoch"], ", ".join(figures))

    def _write(self, epoch: int, news: str) -> None:
        self.last = monotonic()
        progress_line(f"Epoch {epoch + 1}/{self.epochs}: {news} ({self.last - self.start:.0f} s)")
