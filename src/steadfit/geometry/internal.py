"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.geometry._norms import dual_norm, rescaled, steepest_direction
from steadfit.geometry._scores import (
    check_targets,
    class_distances,
    per_class,
    rival_scores,
    rows_per_chunk,
)
