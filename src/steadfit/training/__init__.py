"""The one training loop, which composes teaching, attacks, sharpness and any optimiser."""

from steadfit.training._fixmatch import FixMatch
from steadfit.training._record import Trained
from steadfit.training._selmix import FineTuned, selmix
from steadfit.training._train import train

__all__ = ["FineTuned", "FixMatch", "Trained", "selmix", "train"]
