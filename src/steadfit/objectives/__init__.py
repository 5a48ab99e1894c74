"""What to train for: functions of the confusion matrix, and rules on it."""

from steadfit.objectives._decision import DecisionRule, decision_rule
from steadfit.objectives._gain import selmix_gain
from steadfit.objectives._metrics import (
    accuracy,
    balanced_accuracy,
    confusion_matrix,
    coverage,
    g_mean,
    h_mean,
    head_tail_recall,
    macro_f1,
    mcc,
    min_recall,
    negative_cost,
    precision,
    quadratic_kappa,
    recall,
)
from steadfit.objectives._scorer import scorer
from steadfit.objectives._specs import Cost, HeadTailRecall, QuadraticKappa, Requirement

__all__ = [
    "Cost",
    "DecisionRule",
    "HeadTailRecall",
    "QuadraticKappa",
    "Requirement",
    "accuracy",
    "balanced_accuracy",
    "confusion_matrix",
    "coverage",
    "decision_rule",
    "g_mean",
    "h_mean",
    "head_tail_recall",
    "macro_f1",
    "mcc",
    "min_recall",
    "negative_cost",
    "precision",
    "quadratic_kappa",
    "recall",
    "scorer",
    "selmix_gain",
]
