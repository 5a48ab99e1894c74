"""Fitting a few parameters under normal priors."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from steadfit._notes import note

_MANY_CLASSES = 100
_libraries = cache(ThreadpoolController)  # Finding them is slow.


def normal_cost(values: Tensor, spread: float) -> Tensor:
    """Minus the log-density of a normal prior around 0, up to a constant."""
    return values.square().sum() / (2 * spread**2)


def minimise(
    cost: Callable[[], Tensor], parameters: list[Tensor], n_rows: Tensor, *, bounded: int = 0
) -> None:
    """Run L-BFGS-B in place. The first `bounded` values may not go below 0.

    Among many classes, one class's parameter has little curvature. It is then searched in larger
    units, and the steps, which are costly, are fewer.
    """
    sizes = [parameter.numel() for parameter in parameters]
    widths = np.repeat([max(each.shape, default=1) for each in parameters], sizes)
    units = np.where(widths > _MANY_CLASSES, np.sqrt(widths), 1)

    @torch.no_grad()
    def place(vector: np.ndarray) -> None:
        for parameter, values in zip(
            parameters, torch.tensor(vector * units).split(sizes), strict=True
        ):
            parameter.copy_(values.view_as(parameter))

    def value_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        place(vector)
        with torch.enable_grad():
            value = cost() / n_rows.clamp(min=1)
            gradients = torch.autograd.grad(value, parameters)
        return value.item(), torch.cat([each.flatten() for each in gradients]).numpy() * units

    start = parameters_to_vector(parameters).detach().numpy() / units
    bounds = Bounds(np.where(np.arange(len(start)) < bounded, 0, -np.inf), np.inf)
    options = {"maxiter": 200, "ftol": 1e-8, "gtol": 1e-6}
    if widths.max() > _MANY_CLASSES:
        options |= {"maxiter": 25, "ftol": 1e-4}
    # SciPy's own BLAS threads would spin against torch's.
    with _libraries().limit(limits=1, user_api="blas"):
        result = minimize(value_and_gradient, start, jac=True, bounds=bounds, options=options)
    if result.nit >= options["maxiter"]:
        note(
            "The fit of the noise model stopped at its limit of steps before it had converged, so "
            "the probabilities and the transition matrix may be a little off."
        )
    place(result.x)
