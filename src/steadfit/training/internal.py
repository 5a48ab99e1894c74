"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.training._augment import as_augment, mask_features
from steadfit.training._selmix_rounds import draw_rows
from steadfit.training._world import standalone
