"""A user's own function of the confusion matrix, written with torch or with NumPy."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from steadfit._errors import InputError


def function_name(function: Callable[..., Any]) -> str:
    """Name a function, a partial or a callable object."""
    if isinstance(function, UnsavedFunction):
        return function.name
    return getattr(getattr(function, "func", function), "__name__", type(function).__name__)


@dataclass(frozen=True)
class UnsavedFunction:
    """Stands, after loading, for a function of which only the name was saved."""

    name: str

    def __call__(self, _confusion: object) -> NoReturn:
        raise InputError(
            f"The objective was your own function {self.name!r}, and code is never saved. The "
            "model predicts as before; to score or tune it, pass the function or another objective."
        )


class CustomScore:
    """Calls a function on one matrix at a time, as a tensor if it is differentiable."""

    def __init__(self, function: Callable[..., Any], n_classes: int) -> None:
        self.function = function
        trial = (torch.eye(n_classes, dtype=torch.float64) + 1) / (n_classes * (n_classes + 1))
        self.differentiable = self._has_gradient(trial)
        self.takes_arrays = not self.differentiable and self._accepts_array(trial)
        if not (value := self._one(trial)).isfinite():
            raise InputError(
                f"The objective {function_name(function)!r} gave {value.item()} for a confusion "
                "matrix with no empty cell. It must give a finite number."
            )

    def __call__(self, confusion: Tensor) -> Tensor:
        matrices = confusion.to_dense().reshape(-1, *confusion.shape[-2:])
        return torch.stack([self._one(matrix) for matrix in matrices]).view(confusion.shape[:-2])

    def _has_gradient(self, trial: Tensor) -> bool:
        with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            try:
                return self.function(trial.clone().requires_grad_().clone()).requires_grad
            except (AttributeError, RuntimeError, TypeError):  # How NumPy code meets a tensor.
                return False

    def _accepts_array(self, trial: Tensor) -> bool:
        try:
            self.function(trial.numpy().copy())
        except (AttributeError, TypeError):  # How torch code meets an array.
            return False
        return True

    def _one(self, confusion: Tensor) -> Tensor:
        copy = confusion.clone()
        try:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # 0/0 is NaN.
                value = self.function(copy.detach().cpu().numpy() if self.takes_arrays else copy)
            return torch.as_tensor(value, dtype=copy.dtype, device=copy.device).reshape(())
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"The objective {function_name(self.function)!r} must take one confusion matrix "
                f"C[true, predicted] and return one number, higher being better: {error}"
            ) from error
