"""Train one linear model with three optimisers, and see which of them withstands an attack.

Four of 64 features decide the class, and an opponent may move every feature a little.
"""

import math

import torch
from torch import Tensor, nn

from steadfit.attacks import Threat, linear_robust_loss, robust_accuracy
from steadfit.geometry import MarginTracker, PowerDecay, SteepestDescent, largest_radius


def draw(n_rows: int) -> tuple[Tensor, Tensor]:
    inputs = torch.randn(n_rows, 64, dtype=torch.float64)
    return inputs, (inputs[:, :4].sum(1) > 0).long()


torch.manual_seed(0)
train, test = draw(48), draw(2000)
threat = Threat(norm=math.inf, radius=largest_radius(*train) / 2)
print(f"Threat: {threat}")

for name, weight_norm, rate in [
    ("coordinate descent", 1, 2.0),  # The norm dual to the threat's.
    ("gradient descent", 2, 1.0),
    ("sign descent", math.inf, 0.3),
]:
    model = nn.Linear(64, 1, bias=False, dtype=torch.float64)
    nn.init.zeros_(model.weight)
    optimizer = SteepestDescent(model.parameters(), lr=rate, weight_norm=weight_norm)
    scheduler = PowerDecay(optimizer)
    for _ in range(300):
        optimizer.zero_grad()
        linear_robust_loss(model.weight, model.bias, *train, threat).backward()
        optimizer.step()
        scheduler.step()

    tracker = MarginTracker(model, *train, threat_norm=threat.norm, radius=threat.radius)
    print(f"{name}: {robust_accuracy(model, *test, threat):.0%} robust accuracy")
    for norm, share in tracker.record().items():
        print(f"    {share:.2f} of the largest margin in norm {norm}")
