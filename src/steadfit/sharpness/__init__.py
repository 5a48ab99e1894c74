"""Sharpness-aware training: take each gradient at the worst weights nearby."""

from steadfit.sharpness._bisam import bisam_loss
from steadfit.sharpness._minimize import Batch
from steadfit.sharpness._sam import SAM
from steadfit.sharpness._settings import Sharpness

__all__ = ["SAM", "Batch", "Sharpness", "bisam_loss"]
