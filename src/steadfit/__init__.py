"""Train a classifier for the metric you are judged on, on the labels you actually have."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steadfit._errors import InputError, SteadfitWarning
from steadfit._version import __version__ as __version__

if TYPE_CHECKING:
    from steadfit.estimator import SteadfitClassifier, load
    from steadfit.training import selmix, train

__all__ = ["InputError", "SteadfitClassifier", "SteadfitWarning", "load", "selmix", "train"]

# Imported on first use, so that `steadfit --help` loads neither torch nor pandas.
_HOMES = {
    "SteadfitClassifier": "estimator",
    "load": "estimator",
    "selmix": "training",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'steadfit' has no attribute {name!r}")
    return getattr(import_module(f"steadfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
