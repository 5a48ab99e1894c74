"""Watching which margin a training run is heading for."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from steadfit._arrays import Array
from steadfit._errors import InputError
from steadfit.geometry._margins import margin, read_rows
from steadfit.geometry._max_margin import max_margin


class MarginTracker:
    """Compare a linear model's margins, as it trains, with the largest possible in each norm.

    The ratio for the optimiser's own norm tends to 1 and the others level off below it. The
    largest margins are solved for once, here, so the rows must be linearly separable.

    Args:
        model: Anything with a `weight` and a `bias` as in `nn.Linear`; it is only read.
        inputs: The training rows, shape `(rows, features)`.
        targets: Their class indices, shape `(rows,)`.
        weight_norms: The norms to follow.
        threat_norm: As for `margin`.
        radius: As for `margin`; the radius of the robust loss, if the model is trained on one.

    Attributes:
        largest: The largest possible margin in each norm.
        history: For each norm, the ratio at every call of `record`.

    Examples:
        >>> model = torch.nn.Linear(2, 1, bias=False)
        >>> tracker = MarginTracker(model, torch.tensor([[3.0, 1.0]]), torch.tensor([1]))
        >>> _ = torch.nn.init.ones_(model.weight)
        >>> {norm: round(ratio, 2) for norm, ratio in tracker.record().items()}
        {1: 0.67, 2: 0.89, inf: 1.0}
        >>> tracker.heading_for()
        inf
    """

    def __init__(
        self,
        model: Any,
        inputs: Array,
        targets: Array,
        *,
        weight_norms: Iterable[float] = (1, 2, math.inf),
        threat_norm: float = math.inf,
        radius: float = 0.0,
    ) -> None:
        if not isinstance(getattr(model, "weight", None), Tensor) or not hasattr(model, "bias"):
            raise InputError(
                f"A {type(model).__name__} has no weight and bias of its own. Pass the linear "
                "layer, with the features that it receives as inputs."
            )
        self._model = model
        inputs, targets = read_rows(inputs, targets)
        self._problem: dict[str, Any] = {
            "inputs": inputs,
            "targets": targets,
            "threat_norm": threat_norm,
            "radius": radius,
        }
        has_bias, n_logits = model.bias is not None, len(torch.atleast_2d(model.weight))
        solve = partial(max_margin, **self._problem, bias=has_bias, n_logits=n_logits)
        self.largest = {norm: solve(weight_norm=norm).margin for norm in weight_norms}
        self.history: dict[float, list[float]] = {norm: [] for norm in self.largest}

    def record(self) -> dict[float, float]:
        """Add the model's present ratios to `history`, and return them."""
        ratios = self._ratios()
        for norm, ratio in ratios.items():
            self.history[norm].append(ratio)
        return ratios

    def heading_for(self) -> float | None:
        """Give the norm whose ratio is now the highest; None while some row is still wrong.

        The lead can change hands for thousands of steps, so see in `history` which still rises.
        """
        positive = {norm: ratio for norm, ratio in self._ratios().items() if ratio > 0}
        return max(positive, key=positive.__getitem__, default=None)

    def _ratios(self) -> dict[float, float]:
        weight, bias = self._model.weight, self._model.bias
        return {
            norm: margin(weight, bias, weight_norm=norm, **self._problem) / largest
            for norm, largest in self.largest.items()
        }
