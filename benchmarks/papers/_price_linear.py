"""Linear students of a random teacher, trained on the exact robust loss."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.harness import Record
from steadfit.attacks import Threat
from steadfit.attacks.internal import linear_robust_logits
from steadfit.geometry import (
    DiagonalLinear,
    PowerDecay,
    SteepestDescent,
    largest_radius,
    max_margin,
)
from steadfit.geometry.internal import dual_norm

WEIGHT_NORMS = {"coordinate descent": 1, "gradient descent": 2, "sign descent": math.inf}
DIAGONAL = "diagonal network"


@dataclass(frozen=True)
class Config:
    n_features: int
    sample_sizes: tuple[int, ...]
    n_test: int
    teacher_entries: int  # Expected number of entries that are not zero, in a sparse teacher...
    data_entries: int  # ...and in a sparse row.
    steps: int
    diagonal_steps: int
    published_steps: bool = False  # The paper's step sizes and stopping rule.


class Task(NamedTuple):
    """Training rows multiplied by their signs, so that every target is class 1."""

    rows: Tensor
    test_seed: int
    teacher: Tensor
    data_entries: int | None
    limit: float  # The largest radius at which the training rows can be fitted.


def draw_task(
    recipe: Config, teacher: str, data: str, n_rows: int, seed: int, threat_norm: float
) -> Task:
    generator = torch.Generator().manual_seed(seed)
    teacher_entries = recipe.teacher_entries if teacher == "sparse" else None
    data_entries = recipe.data_entries if data == "sparse" else None
    weight = torch.zeros(recipe.n_features)
    while not weight.any():
        weight = _vectors(1, recipe.n_features, teacher_entries, generator)[0]
    test_seed = int(torch.randint(2**31, (), generator=generator))
    rows = _signed_rows(weight, n_rows, data_entries, generator)
    limit = largest_radius(rows, torch.ones(n_rows), threat_norm=threat_norm)
    return Task(rows, test_seed, weight, data_entries, limit)


def _vectors(count: int, length: int, entries: int | None, generator: torch.Generator) -> Tensor:
    """Draw Gaussian vectors, or vectors of -1, 0 and 1 with `entries` non-zeros on average."""
    normal = torch.randn(count, length, generator=generator).double()
    if entries is None:
        return normal
    return normal.sign() * (torch.rand(count, length, generator=generator) < entries / length)


def _signed_rows(
    teacher: Tensor, count: int, entries: int | None, generator: torch.Generator
) -> Tensor:
    """Draw labelled rows. A row on the teacher's boundary has no label and is drawn again."""
    parts: list[Tensor] = []
    while sum(map(len, parts)) < count:
        rows = _vectors(count, len(teacher), entries, generator)
        signs = (rows @ teacher).sign()
        parts.append((signs[:, None] * rows)[signs != 0])
    return torch.cat(parts)[:count]


def train(
    method: str, tasks: list[Task], shares: tuple[float, ...], threat_norm: float, recipe: Config
) -> Tensor:
    """Train a model for each task and share of its limit; give weights (tasks, shares, features).

    The models are independent. They share the forward and backward passes only to save time.
    """
    rows = torch.stack([task.rows for task in tasks])
    radii = torch.tensor([[share * task.limit for share in shares] for task in tasks]).double()
    stop = math.log(1e-3) if recipe.published_steps else -math.inf

    def log_losses(weights: Tensor) -> Tensor:
        """Give the log of the summed robust exponential loss of each model still in training."""
        weights = weights.view(*radii.shape, -1)
        charges = radii * torch.linalg.vector_norm(weights, dual_norm(threat_norm), -1)
        losses = charges + (-weights @ rows.mT).logsumexp(-1)
        return losses[losses > stop]

    if method == DIAGONAL:
        layer = DiagonalLinear(recipe.n_features, radii.numel(), bias=False).double()
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1 / rows.shape[1])  # On the mean loss.
        for _ in range(recipe.diagonal_steps):
            optimizer.zero_grad()
            log_losses(layer.weight).exp().sum().backward()
            optimizer.step()
        return layer.weight.detach().view(*radii.shape, -1)

    weights = [rows.new_zeros(recipe.n_features, requires_grad=True) for _ in radii.flatten()]
    reaches = (rows.abs().amax((1, 2))[:, None] + radii).flatten().tolist()
    steppers = [
        stepper
        for weight, reach in zip(weights, reaches, strict=True)
        for stepper in _steppers(weight, WEIGHT_NORMS[method], reach, recipe)
    ]
    for _ in range(recipe.steps):
        for weight in weights:
            weight.grad = None
        log_losses(torch.stack(weights)).sum().backward()
        for stepper in steppers:
            stepper.step()
    return torch.stack(weights).detach().view(*radii.shape, -1)


def _steppers(weight: Tensor, norm: float, reach: float, recipe: Config) -> list:
    """Give the optimiser of one model, followed by its scheduler if it has one."""
    if recipe.published_steps:  # A rate of 1 / (reach^2 loss) on the loss is this on its log.
        rate = reach**-2 / (len(weight) if norm == math.inf else 1)
        return [SteepestDescent([weight], rate, weight_norm=norm, normalize=False)]
    optimizer = SteepestDescent([weight], 0.1 if norm == math.inf else 1.0, weight_norm=norm)
    return [optimizer, PowerDecay(optimizer)]


def solve(method: str, tasks: list[Task], shares: tuple[float, ...]) -> Tensor:
    """Give the maximum-margin weights that `train` is heading for under an l-infinity threat."""

    def best(task: Task, share: float) -> Tensor:
        targets, norm = torch.ones(len(task.rows)), WEIGHT_NORMS[method]
        return max_margin(task.rows, targets, weight_norm=norm, radius=share * task.limit).weight

    return torch.stack([torch.cat([best(task, share) for share in shares]) for task in tasks])


def assess(
    weights: Tensor, tasks: list[Task], shares: tuple[float, ...], threat_norm: float, n_test: int
) -> Record:
    """Give accuracies in percent, each as a list of shape (tasks, shares)."""

    def percent(weight: Tensor, rows: Tensor, radius: float) -> float:
        threat = Threat(threat_norm, radius)
        logits = linear_robust_logits(weight, None, rows, torch.ones(len(rows)), threat)
        return 100 * float((logits[:, 1] > logits[:, 0]).double().mean())

    figures: Record = {"train": [], "test": [], "clean": [], "hardest": []}
    for task, models in zip(tasks, weights, strict=True):
        generator = torch.Generator().manual_seed(task.test_seed)
        test = _signed_rows(task.teacher, n_test, task.data_entries, generator)
        pairs = [(model, share * task.limit) for model, share in zip(models, shares, strict=True)]
        figures["train"].append([percent(model, task.rows, radius) for model, radius in pairs])
        figures["test"].append([percent(model, test, radius) for model, radius in pairs])
        figures["clean"].append([percent(model, test, 0) for model in models])
        figures["hardest"].append([percent(model, test, pairs[-1][1]) for model in models])
    return figures
