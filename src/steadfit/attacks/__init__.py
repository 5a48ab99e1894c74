"""Threats, the attacks that search within them, and the exact answer for linear models."""

from steadfit.attacks._evaluate import Robustness, evaluate_robustness, robust_accuracy
from steadfit.attacks._gradient import apgd, fgsm, pgd
from steadfit.attacks._linear import linear_robust_loss, linear_worst_case
from steadfit.attacks._threat import Threat

__all__ = [
    "Robustness",
    "Threat",
    "apgd",
    "evaluate_robustness",
    "fgsm",
    "linear_robust_loss",
    "linear_worst_case",
    "pgd",
    "robust_accuracy",
]
