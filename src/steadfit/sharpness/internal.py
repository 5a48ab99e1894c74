"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.sharpness._minimize import FirstPass
from steadfit.sharpness._passes import Passes
from steadfit.sharpness._replay import RandomState
from steadfit.sharpness._settings import NO_ROW_LOSSES
