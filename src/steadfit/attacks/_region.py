"""The inputs that a threat can reach from one batch."""

import math
from typing import Any

import torch
from torch import Tensor

from steadfit._errors import InputError
from steadfit.attacks._balls import farthest, nearest
from steadfit.attacks._threat import Threat


class Region:
    """A threat placed around each row of a batch, which is checked on the way.

    A point of the region is a `change` of shape (rows, features), counted in radii: whatever the
    threat's radii are, changes lie in the unit ball, cut by the box that the bounds leave.
    """

    def __init__(self, inputs: Tensor, threat: Threat) -> None:
        check_inputs(inputs, threat)
        self.norm = threat.norm
        self.inputs = inputs.detach()
        self.origin = self.inputs.flatten(1).to(torch.promote_types(inputs.dtype, torch.float32))
        radius = self._per_feature("radius", threat.radius)
        self.radius = torch.where(self.origin.isnan(), 0, radius)
        self.bounds = self.box = None
        if threat.bounds is not None:
            # Rounded as the inputs were, so that an input on a bound is not seen as beyond it.
            self.bounds = [
                self._per_feature("bounds", side).to(inputs.dtype).to(radius.dtype)
                for side in threat.bounds
            ]
            self._check_inside(*self.bounds)
            self.box = [
                torch.where(self.radius > 0, (side - self.origin) / self.radius, 0)
                for side in self.bounds
            ]

    def inputs_at(self, change: Tensor) -> Tensor:
        """Give the changed inputs, in the shape and type of the clean ones."""
        moved = self.origin + self.radius * change
        if self.bounds:
            moved = moved.clamp(*self.bounds)  # Rounding may overshoot.
        return moved.to(self.inputs.dtype).view(self.inputs.shape)

    def centre(self) -> Tensor:
        """Give the change that changes nothing."""
        return torch.zeros_like(self.origin)

    def random(self, generator: torch.Generator | None) -> Tensor:
        """Draw a change uniformly from the ball over the free features, then keep it in bounds."""
        free = self.radius > 0
        device = generator.device if generator else free.device
        shape = (len(free), free.shape[1] + 1)
        uniform = torch.rand(shape, generator=generator, device=device).to(self.origin)
        uniform = (2 * uniform - 1).clamp(-1 + 1e-7, 1 - 1e-7)
        change, spare = uniform[:, :-1] * free, uniform[:, -1:]
        if self.norm != math.inf:
            # Entries with density exp(-|x|^p), over the p-norm padded by an exponential variable.
            change = change.erfinv() if self.norm == 2 else change.sign() * (-change.abs()).log1p()
            total = change.abs().pow(self.norm).sum(1, keepdim=True) - ((spare + 1) / 2).log()
            change = change / total.clamp_min(1e-7) ** (1 / self.norm)
        return self.project(change)

    def project(self, change: Tensor) -> Tensor:
        """Give the nearest change that the threat allows."""
        if self.norm == math.inf:
            return change.clamp(*self.box).clamp_(-1, 1) if self.box else change.clamp(-1, 1)
        return nearest(change, self.norm, self._room(change))

    def farthest(self, gradient: Tensor) -> Tensor:
        """Give the change that most raises a linear function; leading axes broadcast."""
        return farthest(gradient, self.norm, self._room(gradient))

    def ascend(self, change: Tensor, gradient: Tensor, size: Tensor | float) -> Tensor:
        """Take the steepest step of length `size` that stays in bounds, then project it."""
        room = None
        if self.box and self.norm != math.inf:  # There, the projection comes to the same.
            room = torch.where(gradient > 0, self.box[1] - change, change - self.box[0]) / size
        return self.project(change + size * farthest(gradient, self.norm, room))

    def _room(self, direction: Tensor) -> Tensor | None:
        return torch.where(direction > 0, self.box[1], -self.box[0]) if self.box else None

    def _per_feature(self, name: str, values: Any) -> Tensor:
        values, row = self.origin.new_tensor(values), self.inputs.shape[1:]
        try:
            return values.expand(row).flatten()
        except RuntimeError:
            raise InputError(
                f"The threat's {name} has shape {tuple(values.shape)}, but a row of the inputs has "
                f"shape {tuple(row)}. Give one number, or one per feature."
            ) from None

    def _check_inside(self, low: Tensor, high: Tensor) -> None:
        outside = (self.origin < low) | (self.origin > high)
        if outside.any():
            row, feature = outside.nonzero()[0]
            raise InputError(
                f"Feature {feature} has the value {self.origin[row, feature]:.8g}, outside the "
                f"threat's bounds [{low[feature]:g}, {high[feature]:g}]. State the bounds in the "
                "units of the model's inputs, or leave them out."
            )


def check_inputs(inputs: Tensor, threat: Threat) -> None:
    """Raise unless `threat` is a threat and `inputs` is a batch that can be attacked."""
    if not isinstance(threat, Threat):
        raise InputError(f"threat must be a Threat, got {threat!r}; Threat.parse reads text.")
    if not inputs.is_floating_point():
        raise InputError(
            f"An attack needs floating-point inputs, got {inputs.dtype}. Convert numbers with "
            ".float() or .astype(float); tokens and category codes cannot be attacked."
        )
    if inputs.ndim < 2 or 0 in inputs.shape[1:]:
        raise InputError(f"inputs must have shape (rows, features...), got {tuple(inputs.shape)}.")
    if inputs.isinf().any():
        raise InputError("inputs hold an infinite value. Replace it, with NaN if it is missing.")
