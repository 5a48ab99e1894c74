import math
from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import nn
from torch.testing import assert_close

from steadfit import InputError, SteadfitWarning
from steadfit.attacks import Threat
from steadfit.attacks._linear import linear_robust_logits
from steadfit.geometry import (
    MarginTracker,
    PowerDecay,
    SteepestDescent,
    largest_radius,
    margin,
    max_margin,
)
from steadfit.geometry._norms import dual_norm

INF = math.inf
NORMS = (1, 2, INF)
FIRST = torch.tensor([[3.0, 1, 0], [1, 2, 1], [2, -1, 2]])
SECOND = torch.tensor([[1.0, 1, 3], [4, -1, 4]])


def clusters(n_classes, n_features=3):
    generator = torch.Generator().manual_seed(n_classes)
    targets = torch.arange(12) % n_classes
    noise = torch.randn(12, n_features, generator=generator, dtype=torch.float64)
    return 3 * torch.eye(n_features)[targets] + 0.5 * noise, targets


@pytest.mark.parametrize(
    ("rows", "radius", "expected"),
    [
        (FIRST, 0, (1.25, 2.132007, 3.333333)),
        (FIRST, 0.5, (0.75, 1.279204, 2)),
        (SECOND, 0, (3, 3.316625, 5)),
        (SECOND, 0.5, (2.5, 2.598076, 3.5)),
    ],
)
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_largest_margins_match_known_values_in_any_unit(rows, radius, expected, unit):
    options = {"inputs": unit * rows.double(), "targets": torch.ones(len(rows))}
    found = [max_margin(**options, weight_norm=r, radius=unit * radius).margin for r in NORMS]
    assert [value / unit for value in found] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("radius", "expected"),
    [(0, [0.301511, 0.301511, 0.904534]), (0.5, [0.19245, 0.19245, 0.96225])],
)
def test_a_threat_turns_the_2_norm_solution(radius, expected):
    best = max_margin(SECOND, torch.ones(2), weight_norm=2, radius=radius)
    assert best.weight[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert best.bias is None


@pytest.mark.parametrize(("n_classes", "threat_norm"), list(product([2, 3], NORMS)))
def test_margin_agrees_with_the_exact_attack(n_classes, threat_norm):
    inputs, targets = clusters(n_classes)
    torch.manual_seed(0)
    weight, bias = nn.Linear(3, 3 if n_classes == 3 else 1).double().parameters()
    logits = linear_robust_logits(weight, bias, inputs, targets, Threat(threat_norm, 0.2))
    leads = [row[y] - z for row, y in zip(logits, targets, strict=True) for z in row if z != row[y]]
    expected = min(leads) / torch.cat([weight.flatten(), bias]).norm(3)
    found = margin(
        weight, bias, inputs, targets, weight_norm=3, threat_norm=threat_norm, radius=0.2
    )
    assert found == pytest.approx(expected.item())


@pytest.mark.parametrize(
    ("weight_norm", "threat_norm"), [(2, 2), (3, 2), (2, 3), (2, INF), (1.5, 1)]
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_largest_margin_agrees_with_a_general_solver(weight_norm, threat_norm, n_classes):
    inputs, targets = clusters(n_classes)
    x, y, n_logits = inputs.numpy(), targets.numpy(), 3 if n_classes == 3 else 1
    # A polyhedral ball is given by its corners, which keeps the reference problem smooth.
    corners = {
        1: np.vstack([np.eye(3), -np.eye(3)]),
        INF: np.array(list(product([-1, 1], repeat=3))),
    }

    def slack(vector):
        model = np.vstack([np.zeros((n_classes - n_logits, 4)), vector.reshape(n_logits, 4)])
        gaps = (model[y, None] - model)[y[:, None] != np.arange(n_classes)]
        leads = (gaps[:, :3] * x.repeat(n_classes - 1, 0)).sum(1) + gaps[:, 3]
        if threat_norm in corners:
            return (leads - 0.3 * corners[threat_norm] @ gaps[:, :3].T).ravel() - 1
        return leads - 0.3 * np.linalg.norm(gaps[:, :3], dual_norm(threat_norm), axis=1) - 1

    reference = minimize(
        lambda vector: np.linalg.norm(vector, weight_norm),
        np.eye(n_logits, 4).ravel(),
        constraints={"type": "ineq", "fun": slack},
        tol=1e-10,
    )
    best = max_margin(
        inputs, targets, weight_norm=weight_norm, threat_norm=threat_norm, radius=0.3, bias=True
    )
    assert best.margin == pytest.approx(1 / reference.fun, rel=1e-5)
    assert torch.cat([best.weight.flatten(), best.bias]).norm(weight_norm) == pytest.approx(1)


@pytest.mark.parametrize("norm", NORMS)
def test_two_logits_share_the_weight_of_one(norm):
    inputs, targets = clusters(2)
    one, two = (max_margin(inputs, targets, weight_norm=norm, n_logits=n) for n in (1, 2))
    assert two.margin == pytest.approx(one.margin * 2 ** (1 - 1 / norm))


@pytest.mark.parametrize(
    ("n_classes", "threat_norm", "bias"),
    [*product([2], NORMS, [False, True]), (3, INF, True), (3, 1, False)],
)
def test_rows_can_be_fitted_just_below_the_largest_radius_and_not_above(
    n_classes, threat_norm, bias
):
    inputs, targets = clusters(n_classes)
    options = {"inputs": inputs, "targets": targets, "threat_norm": threat_norm, "bias": bias}
    limit = largest_radius(**options)
    assert max_margin(**options, weight_norm=1, radius=0.999 * limit).margin > 0
    with pytest.raises(InputError, match="largest_radius"):
        max_margin(**options, weight_norm=2, radius=1.001 * limit)


def test_largest_radius_on_a_line_is_half_the_smallest_gap():
    inputs, targets = torch.tensor([[0.0], [4.0], [5.0]]), torch.arange(3)
    assert largest_radius(inputs, targets, threat_norm=2, bias=True) == pytest.approx(0.5, rel=1e-4)
    assert largest_radius(inputs, torch.zeros(3), bias=True) == INF


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("targets", [[0, 0, 1, 1], [0, 0, 1, 2]])
def test_rows_that_cannot_be_separated(norm, targets):
    inputs, targets = torch.tensor([[1.0, 1], [-1, -1], [0, 0], [-1, 1]]), torch.tensor(targets)
    assert largest_radius(inputs, targets, threat_norm=norm, bias=True) == 0
    with pytest.raises(InputError, match="No linear model with a bias"):
        max_margin(inputs, targets, weight_norm=norm, bias=True)


def test_a_solver_that_runs_out_of_rounds_says_so(monkeypatch):
    monkeypatch.setattr("steadfit.geometry._programmes._ROUNDS", 1)
    with pytest.warns(SteadfitWarning, match="below the largest"):
        max_margin(FIRST, torch.ones(3), weight_norm=3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": torch.tensor([1, -1, 1])}, "classes are 0 and 1"),
        ({"targets": torch.tensor([1, 0.5, 1])}, "got 0.5"),
        ({"targets": torch.ones(2)}, "one class index per row"),
        ({"inputs": FIRST * math.nan}, "NaN"),
        ({"inputs": FIRST[0]}, "shape"),
        ({"radius": -1}, "radius"),
        ({"threat_norm": 0}, "threat_norm"),
    ],
)
def test_bad_problems_are_refused(change, message):
    problem = {"inputs": FIRST, "targets": torch.ones(3), "weight_norm": 1} | change
    with pytest.raises(InputError, match=message):
        max_margin(**problem)
    with pytest.raises(InputError, match=message):
        margin(torch.ones(3), None, **problem)


@pytest.mark.parametrize("norm", NORMS)
def test_tracker_names_the_norm_of_a_robust_run_with_classes_and_bias(norm):
    inputs, targets = clusters(3, n_features=6)
    model = nn.Linear(6, 3).double()
    nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
    tracker = MarginTracker(model, inputs, targets, threat_norm=INF, radius=0.1)
    assert tracker.record() == dict.fromkeys(NORMS, 0)
    assert tracker.heading_for() is None
    optimizer = SteepestDescent(model.parameters(), lr=0.5, weight_norm=norm)
    scheduler = PowerDecay(optimizer)
    for _ in range(200):
        optimizer.zero_grad()
        logits = linear_robust_logits(model.weight, model.bias, inputs, targets, Threat(INF, 0.1))
        rivals = (logits - logits.gather(1, targets[:, None]))[targets[:, None] != torch.arange(3)]
        rivals.logsumexp(0).backward()
        optimizer.step()
        scheduler.step()
    ratios = tracker.record()
    assert tracker.heading_for() == norm
    assert 0.9 < ratios[norm] <= 1
    assert_close(tracker.history, {r: [0.0, ratio] for r, ratio in ratios.items()})


def test_tracker_refuses_a_network():
    with pytest.raises(InputError, match="linear layer"):
        MarginTracker(nn.Sequential(nn.Linear(3, 1)), FIRST, torch.ones(3))
