"""Fitting a few parameters under normal priors."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from steadfit._notes import note

Cost = Callable[[], tuple[float, Sequence[Tensor]]]  # Its value, and its gradient by parameter.

_MANY_CLASSES = 100
_libraries = cache(ThreadpoolController)  # Finding them is slow.


def normal_cost(values: Tensor, spread: float) -> Tensor:
    """Minus the log-density of a normal prior around 0, up to a constant."""
    return values.square().sum() / (2 * spread**2)


def minimise(cost: Callable[[], Tensor], parameters: list[Tensor], n_rows: Tensor) -> None:
    """Find the least cost in place, with autograd's gradient."""

    @torch.enable_grad()
    def with_gradient() -> tuple[float, Sequence[Tensor]]:
        value = cost()
        return value.item(), torch.autograd.grad(value, parameters)

    lbfgs(with_gradient, parameters, n_rows)


def lbfgs(cost: Cost, parameters: list[Tensor], n_rows: Tensor, *, bounded: int = 0) -> None:
    """Run L-BFGS-B in place. The first `bounded` values may not go below 0.

    Among many classes, one class's parameter has little curvature. It is then searched in larger
    units, and the steps, which are costly, are fewer.
    """
    sizes, scale = [parameter.numel() for parameter in parameters], max(float(n_rows), 1)
    widths = np.repeat([max(each.shape, default=1) for each in parameters], sizes)
    units = np.where(widths > _MANY_CLASSES, np.sqrt(widths), 1)
    arrays, ends = [each.detach().numpy() for each in parameters], np.cumsum(sizes).tolist()

    def place(vector: np.ndarray) -> None:
        vector = vector * units
        for array, end in zip(arrays, ends, strict=True):
            array.flat[:] = vector[end - array.size : end]

    def value_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        place(vector)
        value, gradients = cost()
        gradient = np.concatenate([each.numpy() for each in gradients], axis=None)
        return value / scale, gradient * units / scale

    start = parameters_to_vector(parameters).detach().numpy() / units
    bounds = Bounds(np.where(np.arange(len(start)) < bounded, 0, -np.inf), np.inf)
    # The learners' weights are nearly collinear, and a long memory saves a quarter of the steps.
    options = {"maxiter": 200, "ftol": 1e-8, "gtol": 1e-6, "maxcor": 30}
    if widths.max() > _MANY_CLASSES:
        options |= {"maxiter": 25, "ftol": 1e-4, "maxcor": 10}
    # SciPy's own BLAS threads would spin against torch's.
    with _libraries().limit(limits=1, user_api="blas"):
        result = minimize(value_and_gradient, start, jac=True, bounds=bounds, options=options)
    if result.nit >= options["maxiter"]:
        note(
            "The fit of the noise model stopped at its limit of steps before it had converged, so "
            "the probabilities and the transition matrix may be a little off."
        )
    place(result.x)
