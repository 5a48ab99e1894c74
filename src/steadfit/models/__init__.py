"""Small standard networks, and networks stacked so that several train as one."""

from steadfit.models._images import resnet18, small_cnn, wide_resnet
from steadfit.models._stacked import StackedMLP
from steadfit.models._vectors import linear, mlp

__all__ = ["StackedMLP", "linear", "mlp", "resnet18", "small_cnn", "wide_resnet"]
