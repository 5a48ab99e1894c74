"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.noise._checked import count
from steadfit.noise._estimate import TINY_CLASS, NoiseModel
from steadfit.noise._likelihood import blend_log_probs, floored_log_probs, soft_log, with_unmixed
from steadfit.noise._recast import Recast, try_recast
from steadfit.noise._transition import (
    as_transition,
    forget_rates,
    forward_corrected_loss,
    is_noisy,
    unmix_confusion,
)
