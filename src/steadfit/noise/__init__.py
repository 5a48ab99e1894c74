"""Label noise: making it, measuring it from held-out predictions, and correcting for it.

A transition matrix is T[true, given]: row i is the distribution of the labels that rows of true
class i were given.
"""

from steadfit.noise._estimate import NoiseEstimate, estimate_noise
from steadfit.noise._synthetic import flip_labels
from steadfit.noise._transition import corrected_confusion

__all__ = ["NoiseEstimate", "corrected_confusion", "estimate_noise", "flip_labels"]
