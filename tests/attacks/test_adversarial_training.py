import math
from functools import partial

import torch
from sklearn.datasets import load_digits
from torch import nn

from steadfit.attacks import Threat, pgd, robust_accuracy
from steadfit.geometry import SteepestDescent

THREAT = Threat(math.inf, 0.2, bounds=(0, 1))


def robust_accuracy_after(build, *, attacked, steps):
    """Train a small network to tell 2 from 7 on 40 digits, and attack it on the other 316."""
    pixels, digits = (torch.tensor(part) for part in load_digits(return_X_y=True))
    rows = (digits == 2) | (digits == 7)
    torch.manual_seed(0)
    order = torch.randperm(int(rows.sum()))
    inputs, targets = pixels[rows][order].float() / 16, (digits[rows][order] == 7).long()
    model = nn.Sequential(nn.Linear(64, 32, bias=False), nn.ReLU(), nn.Linear(32, 1, bias=False))
    optimizer = build(model.parameters())
    for _ in range(steps):
        x, y = inputs[:40], targets[:40]
        x = pgd(model, x, y, THREAT, steps=3, random_start=False) if attacked else x
        optimizer.zero_grad()
        ((1 - 2 * y) * model(x)[:, 0]).exp().mean().backward()
        optimizer.step()
    return robust_accuracy(model, inputs[40:], targets[40:], THREAT)


def test_pgd_training_withstands_the_attack_with_either_optimiser():
    gradient = partial(SteepestDescent, lr=0.03, weight_norm=2, normalize=False)
    sign = partial(SteepestDescent, lr=0.003, weight_norm=math.inf)
    clean = robust_accuracy_after(gradient, attacked=False, steps=400)
    for build, steps in [(gradient, 400), (sign, 150)]:
        robust = robust_accuracy_after(build, attacked=True, steps=steps)
        assert robust >= max(0.8, clean + 0.15)
