"""Optimisers whose norm decides which separator they reach, and the margins that show it."""

from steadfit.geometry._adam import PowerDecay, ScaleFreeAdam
from steadfit.geometry._diagonal import DiagonalLinear
from steadfit.geometry._margins import margin
from steadfit.geometry._max_margin import largest_radius, max_margin
from steadfit.geometry._rescaling import PRGD
from steadfit.geometry._steepest import SteepestDescent
from steadfit.geometry._tracker import MarginTracker

__all__ = [
    "PRGD",
    "DiagonalLinear",
    "MarginTracker",
    "PowerDecay",
    "ScaleFreeAdam",
    "SteepestDescent",
    "largest_radius",
    "margin",
    "max_margin",
]
