"""Optimisers whose norm decides which separator they reach, and the margins that show it."""

from steadfit.geometry._adam import PowerDecay, ScaleFreeAdam
from steadfit.geometry._diagonal import DiagonalLinear
from steadfit.geometry._margins import margin
from steadfit.geometry._max_margin import MaxMargin, largest_radius, max_margin
from steadfit.geometry._norms import dual_norm
from steadfit.geometry._steepest import SteepestDescent
from steadfit.geometry._tracker import MarginTracker

__all__ = [
    "DiagonalLinear",
    "MarginTracker",
    "MaxMargin",
    "PowerDecay",
    "ScaleFreeAdam",
    "SteepestDescent",
    "dual_norm",
    "largest_radius",
    "margin",
    "max_margin",
]
