"""The parameters that SAM trains: their gradients, and moving them uphill and back."""

import math
import random
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from steadfit._errors import InputError, SteadfitWarning, listing
from steadfit.sharpness._replay import Backup
from steadfit.sharpness._settings import Sharpness
from steadfit.sharpness._vectors import HALF, Gradient, add_, norm

# Told by name, because importing these classes is slow and needs a distributed build of torch.
_SHARDED = {"DTensor", "FullyShardedDataParallel", "ZeroRedundancyOptimizer", "OSS"}
_ONE = torch.ones(1, dtype=torch.float32, device="cpu")


@dataclass(slots=True)
class Ascent:
    """The perturbation eps, `direction` times one factor per peer. A `with` block adds it."""

    parameters: list[Tensor]
    direction: list[Tensor]
    factors: list[float]
    finite: bool
    backup: Backup

    def __enter__(self) -> None:
        with torch.set_grad_enabled(False):  # At half the cost of `no_grad`.
            self.backup.save(self.parameters)
            try:
                if self.parameters:
                    add_(self.parameters, self.direction, self.factors)
            except BaseException:
                self.__exit__()
                raise
        self.direction.clear()  # Frees the first gradient before the second pass allocates.
        # Otherwise an enclosing autocast block would go on using its casts of the old weights.
        torch.clear_autocast_cache()

    def __exit__(self, *_: object) -> None:
        self.backup.restore(self.parameters)
        torch.clear_autocast_cache()


class Weights:
    """The base optimiser's parameters, each listed once even if it is tied."""

    def __init__(self, base: Optimizer, model: nn.Module) -> None:
        self.parameters: list[Tensor] = list(
            dict.fromkeys(p for group in base.param_groups for p in group["params"])
        )
        self.stacked = getattr(model, "n_peers", None) is not None
        self.n_peers: int = getattr(model, "n_peers", None) or 1
        names = {id(p): name for name, p in model.named_parameters()}
        self._names = [names.get(id(p), "") for p in self.parameters]
        # In the model's order, which neither a wrapper nor the optimiser's groups change.
        order = dict.fromkeys([*names, *map(id, self.parameters)])
        places = {key: place for place, key in enumerate(order)}
        self._places = [places[id(p)] for p in self.parameters]
        self._n_groups = len(base.param_groups)
        self._backup, self._found = Backup(), torch.zeros_like(_ONE)
        self._check(base, model)

    def outdated(self, base: Optimizer) -> bool:
        return len(base.param_groups) != self._n_groups

    def accelerators(self) -> set[torch.device]:
        return {p.device for p in self.parameters if not p.is_cpu}

    def gradient(self) -> Gradient:
        return {i: grad for i, p in enumerate(self.parameters) if (grad := p.grad) is not None}

    def set_gradient(self, gradient: Gradient) -> None:
        for index, parameter in enumerate(self.parameters):
            parameter.grad = gradient.get(index)

    def has_finite_gradient(self) -> bool:
        """Tell whether no entry is infinite or NaN."""
        tensors = [grad for p in self.parameters if (grad := p.grad) is not None]
        for t in tensors:
            if not t.is_cpu or t.is_sparse or t.requires_grad or t.dtype.is_complex:
                return math.isfinite(norm(tensors, 1)[0])
        # GradScaler's check, at a scale of 1, is a single call and takes half the time of a norm.
        if tensors:
            torch._amp_foreach_non_finite_check_and_unscale_(tensors, self._found, _ONE)
        if found := self._found.item():
            self._found = torch.zeros_like(_ONE)
        return not found

    def chosen(self, share: float, key: str) -> list[int]:
        """Draw ESAM's tensors from `key` alone, so that every process and a resumed run agree."""
        draw = random.Random(key).random
        return [i for i, p in enumerate(self.parameters) if draw() < share and p.requires_grad]

    def noise(self, share: float, key: str) -> Gradient:
        """Draw R-SAM's noise from `key` alone, likewise. A weight's first axis is its outputs."""
        generator, noise = torch.Generator(), {}
        for index, parameter in enumerate(self.parameters):
            if parameter.requires_grad:
                weights, axes = parameter.detach(), tuple(range(1, parameter.ndim)) or None
                generator.manual_seed(random.Random(f"{key}/{self._places[index]}").getrandbits(63))
                drawn = torch.randn(
                    weights.shape, generator=generator, dtype=torch.float32, device="cpu"
                )
                lengths = torch.linalg.vector_norm(weights, dim=axes, keepdim=True)
                noise[index] = drawn.to(weights) * (share * lengths)
        return noise

    def shifted(self, shifts: Gradient) -> Ascent:
        """A block in which the weights have these added."""
        parameters = [self.parameters[index] for index in shifts]
        return Ascent(parameters, list(shifts.values()), [1.0], True, self._backup)

    def ascent(self, gradient: Gradient, radii: list[float], settings: Sharpness) -> Ascent:
        """Find the steepest way up within each peer's radius."""
        indices, parameters, direction = [], [], []
        for index, tensor in gradient.items():
            if (parameter := self.parameters[index]).requires_grad:
                indices.append(index)
                parameters.append(parameter)
                direction.append(tensor)
        if settings.adaptive:
            scales = [self._scale(index, settings.adaptive_floor) for index in indices]
            direction = [g * scale for g, scale in zip(direction, scales, strict=True)]
        lengths = norm(direction, self.n_peers)
        if settings.adaptive:
            direction = [g.mul_(scale) for g, scale in zip(direction, scales, strict=True)]
        factors = [rho / (size + 1e-12) for rho, size in zip(radii, lengths, strict=True)]
        return Ascent(parameters, direction, factors, math.isfinite(sum(lengths)), self._backup)

    def _scale(self, index: int, floor: float) -> Tensor | float:
        """Give ASAM's T."""
        if "bias" in self._names[index]:
            return 1.0
        return self.parameters[index].detach().abs().add_(floor)

    def _check(self, base: Optimizer, model: nn.Module) -> None:
        if isinstance(base, LBFGS):
            raise InputError(
                "L-BFGS evaluates the loss several times in a step, so it cannot take SAM's "
                "gradient. Use a base optimiser such as SGD or AdamW."
            )
        kinds = {type(part).__name__ for part in (base, *model.modules(), *self.parameters)}
        if kinds & _SHARDED:
            raise InputError(
                f"SAM needs whole parameters in every process, but found the sharded "
                f"{listing(kinds & _SHARDED)}. Use DistributedDataParallel and a plain optimiser."
            )
        if not any(self._names):
            raise InputError(
                "The base optimiser holds none of the model's parameters. Build it from "
                "model.parameters() of the model that you pass."
            )
        if self.n_peers > 1:
            pairs = zip(self._names, self.parameters, strict=True)
            if odd := [name for name, p in pairs if p.shape[:1] != (self.n_peers,)]:
                raise InputError(
                    f"The model has n_peers={self.n_peers}, so that must be the first dimension "
                    f"of every parameter; it is not for {listing(odd)}."
                )
        if any(p.dtype in HALF and p.requires_grad for p in self.parameters):
            warnings.warn(
                "Most of SAM's perturbation is rounded away in half-precision parameters. Keep "
                "them in float32 and use torch.autocast.",
                SteadfitWarning,
                stacklevel=6,
            )
