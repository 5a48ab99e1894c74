"""Copies of the weights that a run keeps: their running average, and the best seen."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from steadfit.training._peers import Peers

Merit = tuple[float, float]  # Minus the shortfall on the rules, then the score. Higher is better.


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


class Average:
    """An exponential average of the weights over the steps; with decay None, the weights as such.

    It is corrected for its start, as Adam's moments are, so the initial weights have no part in it.
    """

    def __init__(self, peers: Peers, decay: float | None) -> None:
        self.peers, self.decay, self.steps = peers, decay, 0
        self.mean = [tensor.clone() for tensor in self._live()]

    def update(self) -> None:
        if self.decay is not None:
            self.steps += 1
            torch._foreach_lerp_(
                self.mean, self._live(), (1 - self.decay) / (1 - self.decay**self.steps)
            )

    def apply(self) -> None:
        """Put the average into the networks."""
        _copy(self._live(), self.mean)

    @contextmanager
    def applied(self) -> Iterator[None]:
        weights = [tensor.clone() for tensor in self._live()]
        self.apply()
        try:
            yield
        finally:
            _copy(self._live(), weights)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "mean": self.mean}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        _copy(self.mean, state["mean"])

    def _live(self) -> list[Tensor]:
        if self.decay is None:
            return []
        return [tensor for _, tensor in self.peers.tensors() if tensor.is_floating_point()]


class Best:
    """Each peer's weights from the epoch in which its merit was highest, the first in a tie."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self.merits: list[Merit] = [(-math.inf, -math.inf)] * peers.count
        self.epochs = [0] * peers.count
        self.weights: list[Tensor] = []

    def offer(self, merits: Sequence[Merit], epoch: int) -> None:
        """Keep the present weights of each peer that has improved."""
        better = [new > old for old, new in zip(self.merits, merits, strict=True)]
        tensors = self.peers.tensors()
        self.weights = self.weights or [tensor.clone() for _, tensor in tensors]
        improved = [peer for peer in range(self.peers.count) if better[peer]]
        for peer in improved:
            self.merits[peer], self.epochs[peer] = merits[peer], epoch
        for kept, (owner, tensor) in zip(self.weights, tensors, strict=True):
            if owner is None and tensor.shape[:1] == (self.peers.count,):
                kept[improved] = tensor[improved]
            elif owner in improved or (owner is None and improved):
                kept.copy_(tensor)

    def apply(self) -> None:
        """Put the best weights into the networks."""
        _copy([tensor for _, tensor in self.peers.tensors()], self.weights)

    def state_dict(self) -> dict[str, Any]:
        return {"merits": self.merits, "epochs": self.epochs, "weights": self.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.merits, self.epochs = state["merits"], state["epochs"]
        device = next(self.peers.parameters()).device
        self.weights = [tensor.to(device) for tensor in state["weights"]]
