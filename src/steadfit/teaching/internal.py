"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.teaching._selector import check_peer_count
from steadfit.teaching._settings import RAMP, default_ramp
