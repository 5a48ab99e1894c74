"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.attacks._evaluate import is_linear, strict_predictions
from steadfit.attacks._linear import linear_robust_logits
from steadfit.attacks._search import attacking
