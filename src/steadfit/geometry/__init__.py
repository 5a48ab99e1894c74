"""Optimisers whose norm decides which separator they reach, and the margins that show it."""

from steadfit.geometry._adam import PowerDecay, ScaleFreeAdam
from steadfit.geometry._diagonal import DiagonalLinear
from steadfit.geometry._norms import dual_norm
from steadfit.geometry._steepest import SteepestDescent

__all__ = ["DiagonalLinear", "PowerDecay", "ScaleFreeAdam", "SteepestDescent", "dual_norm"]
