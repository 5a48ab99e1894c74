"""Which rows to learn from: selection by small loss, and peers that select for each other."""

from steadfit.teaching._rules import jocor_loss, small_loss_mask
from steadfit.teaching._selector import Selector
from steadfit.teaching._settings import Teaching

__all__ = ["Selector", "Teaching", "jocor_loss", "small_loss_mask"]
