"""What the rest of steadfit may use of this package, beyond its public names. It may change."""

from steadfit.models._stacked import StackedLinear
