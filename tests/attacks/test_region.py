import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from steadfit.attacks import Threat
from steadfit.attacks._region import Region

NORMS = (1, 2, math.inf)
cells = st.tuples(*(st.integers(*limits) for limits in [(-8, 8), (-6, 0), (0, 6)]))


def least(objective, norm, low, high):
    """Minimise over the ball and the box with SciPy, by positive and negative parts."""
    size = len(low)
    ball = {"type": "ineq", "fun": lambda parts: 1 - (parts**norm).sum()}
    result = minimize(
        lambda parts: objective(parts[:size] - parts[size:]),
        np.zeros(2 * size),
        method="SLSQP",
        bounds=[(0, min(room, 1)) for room in [*high, *-low]],
        constraints=[] if norm == math.inf else [ball],
        tol=1e-9,
    )
    return result.fun


@pytest.mark.parametrize("norm", NORMS)
@given(st.lists(cells, min_size=1, max_size=5))
def test_projection_and_farthest_point_are_optimal_in_ball_and_box(norm, entries):
    vector, low, high = np.array(entries).T / 4
    region = Region(torch.zeros(1, len(vector)).double(), Threat(norm, 1, (low, high)))
    for method, objective in [
        (region.project, lambda point: ((point - vector) ** 2).sum()),
        (region.farthest, lambda point: -point @ vector),
    ]:
        point = method(torch.from_numpy(vector)[None])[0].numpy()
        assert np.linalg.norm(point, norm) <= 1 + 1e-12
        assert ((low <= point) & (point <= high)).all()
        assert objective(point) == pytest.approx(least(objective, norm, low, high), abs=1e-4)


@pytest.mark.parametrize(
    ("norm", "radius", "expected"), [(1, 1, [0.6, -0.4, 0]), (2, 0.5, [0.3980, -0.2985, 0.0498])]
)
def test_projection_matches_known_values(norm, radius, expected):
    region = Region(torch.zeros(1, 3), Threat(norm, radius))
    point = region.inputs_at(region.project(torch.tensor([[0.8, -0.6, 0.1]]) / radius))
    assert point[0].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("norm", NORMS)
def test_random_starts_fill_the_ball_of_the_free_features_evenly(norm):
    region = Region(torch.zeros(8000, 3), Threat(norm, [1, 0, 1]))
    changes = region.random(torch.Generator().manual_seed(0))
    assert not changes[:, 1].any()
    assert changes.mean(0).abs().max() < 0.03
    for radius in (0.5, 0.9):
        inside = changes.norm(norm, dim=1) < radius
        assert inside.float().mean() == pytest.approx(radius**2, abs=0.02)
