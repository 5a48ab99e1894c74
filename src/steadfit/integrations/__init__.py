"""Sharpness-aware training, and selection by small loss, in Lightning and the Trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadfit.integrations._lightning import SharpnessCallback
    from steadfit.integrations._trainer import SharpnessTrainer

__all__ = ["SharpnessCallback", "SharpnessTrainer"]

# Each name is imported on first use, so that it needs only its own framework.
_HOMES = {
    "SharpnessCallback": ("_lightning", "lightning"),
    "SharpnessTrainer": ("_trainer", "transformers accelerate"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, packages = _HOMES[name]
    try:
        return getattr(import_module(f"{__name__}.{module}"), name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{name} needs: pip install {packages}") from error
