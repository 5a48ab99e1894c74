"""The claims of the two papers, at a size where they are safe to assert."""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn

from benchmarks.papers import _price_linear as linear
from benchmarks.papers.price import SMALL
from steadfit.geometry import (
    MarginTracker,
    PowerDecay,
    ScaleFreeAdam,
    SteepestDescent,
    margin,
    max_margin,
)

INF = math.inf


def final_ratios(build, decay, steps):
    """Train on 50 Gaussian rows of 50 features, already multiplied by their random signs."""
    rows = torch.randn(50, 50, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    model = nn.Linear(50, 1, bias=False, dtype=torch.float64).requires_grad_(False)
    optimizer = build([model.weight.zero_()])
    scheduler = PowerDecay(optimizer, exponent=decay)
    for _ in range(steps):
        model.weight.grad = (-model.weight @ rows.T).sigmoid() @ rows / -50  # Mean logistic loss.
        optimizer.step()
        scheduler.step()
    return MarginTracker(model, rows, torch.ones(50)).record()


def test_each_steepest_descent_wins_the_margin_of_its_own_norm():
    ratios = {
        norm: final_ratios(partial(SteepestDescent, lr=rate, weight_norm=norm), 0.5, steps)
        for norm, rate, steps in [(1, 1.0, 10_000), (2, 1.0, 2000), (INF, 0.3, 2500)]
    }
    for norm, own in ratios.items():
        assert 0.9 <= own[norm] <= 1
        assert own[norm] == max(other[norm] for other in ratios.values())


def test_adam_reaches_the_infinity_norm_margin_only_without_its_constant():
    options = {"lr": 0.1, "betas": (0.9, 0.9)}
    free = final_ratios(partial(ScaleFreeAdam, bias_correction=False, **options), 0.3, 3000)
    damped = final_ratios(partial(torch.optim.Adam, eps=1e-3, **options), 0.3, 3000)
    assert free[INF] >= 0.95
    assert damped[INF] <= 0.8


def test_a_sparse_teacher_under_attack_is_learned_best_in_the_1_norm():
    recipe = replace(SMALL, diagonal_steps=4000)
    tasks = [linear.draw_task(recipe, "sparse", "dense", 64, seed, INF) for seed in range(2)]
    accuracy = {}
    for method in [*linear.WEIGHT_NORMS, linear.DIAGONAL]:
        weights = linear.train(method, tasks, (0.5,), INF, recipe)
        accuracy[method] = torch.tensor(
            linear.assess(weights, tasks, (0.5,), INF, 4096)["test"]
        ).mean()
        if method in linear.WEIGHT_NORMS:
            for task, weight in zip(tasks, weights, strict=True):
                problem = {"weight_norm": linear.WEIGHT_NORMS[method], "radius": task.limit / 2}
                best = max_margin(task.rows, torch.ones(64), **problem).margin
                assert margin(weight, None, task.rows, torch.ones(64), **problem) >= 0.85 * best
    assert accuracy["coordinate descent"] >= accuracy["gradient descent"] + 10
    assert accuracy["gradient descent"] >= accuracy["sign descent"] + 5
    assert accuracy["diagonal network"] >= accuracy["gradient descent"] + 15


def test_with_a_dense_teacher_the_2_norm_wins_on_clean_rows_and_loses_under_attack():
    tasks = [linear.draw_task(SMALL, "dense", "dense", 64, seed, INF) for seed in range(5)]
    sparse, dense = (
        torch.tensor(
            linear.assess(linear.solve(method, tasks, (0, 0.5)), tasks, (0, 0.5), INF, 4096)["test"]
        )
        for method in ("coordinate descent", "gradient descent")
    )
    clean, attacked = (sparse - dense).mean(0)
    assert clean < 0 < attacked


@pytest.mark.parametrize(("norm", "expected"), [(2, [0.593195, 0.346259]), (1, [0.5, 0.346259])])
def test_the_published_step_rule_is_a_fixed_rate_on_the_log_of_the_loss(norm, expected):
    weight = torch.tensor([0.5, 0.25], requires_grad=True)
    (optimizer,) = linear._steppers(weight, norm, 3.5, replace(SMALL, published_steps=True))
    margins = torch.tensor([[3.0, 1.0], [1.0, 2.0]]) @ weight - 0.5 * weight.abs().sum()
    (-margins).logsumexp(0).backward()
    optimizer.step()
    assert weight.tolist() == pytest.approx(expected, abs=1e-6)
