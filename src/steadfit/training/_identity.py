"""Describing a run so that another run's checkpoint is noticed. Inputs are only sampled."""

import math
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch

from steadfit.teaching.internal import RAMP
from steadfit.training._checkpoint import crc32
from steadfit.training._data import Rows, tensors_of
from steadfit.training._peers import Peers
from steadfit.training._settings import Settings
from steadfit.training._world import World

_SAMPLED_ROWS = 64  # A Dataset may be slow to read. Stored checkpoints rely on the number.
_FREE_TO_CHANGE = ("epochs", "patience", "checkpoint", "callback")


def identity(peers: Peers, data: Rows, settings: Settings, world: World) -> dict[str, Any]:
    """Sum up the networks, rows and options as JSON data. Options that are off are left out."""
    shapes = [(name, *tensor.shape) for name, tensor in _tensors(peers)]
    optimizer = settings.optimizer(peers.networks[0].trained())
    rates = ", ".join(f"{float(group['lr']):g}" for group in optimizer.param_groups)
    options = {field.name: getattr(settings, field.name) for field in fields(settings)} | {
        "model": f"{len(shapes)} tensors ({_digest(shapes)})",
        "data": data,
        "classes": settings.classes and [str(name) for name in settings.classes],
        "optimizer": f"{type(optimizer).__name__} at rate {rates}",
        "scheduler": settings.scheduler and f"a schedule over {settings.epochs} epochs",
        "precision": world.precision,
    }
    if settings.teaching is not None and settings.teaching.ramp == RAMP:  # Format 1 leaves it out.
        options["teaching"] = replace(settings.teaching, ramp=None)
    world.reseed(settings.seed)  # A Dataset may draw random numbers.
    described = {name: _describe(value) for name, value in options.items()}
    return {k: v for k, v in described.items() if k not in _FREE_TO_CHANGE and v not in (None, [])}


def _tensors(peers: Peers) -> list[tuple[str, torch.Tensor]]:
    return [*peers.named_parameters(), *peers.named_buffers()]


def _digest(value: object) -> str:
    return f"{crc32(torch.tensor(list(repr(value).encode()), dtype=torch.uint8)):08x}"


def _describe(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Rows):
        return f"{len(value)} rows ({_checksum(value):08x})"
    if hasattr(value, "tolist"):
        return _describe(value.tolist())
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if is_dataclass(value):  # Fields at their default are left out, so that new ones may be added.
        given = {f.name: getattr(value, f.name) for f in fields(value)}
        defaults = {f.name: f.default for f in fields(value)}
        return {k: _describe(v) for k, v in given.items() if _describe(v) != defaults[k]}
    return "a function"


def _checksum(rows: Rows) -> int:
    """Cover all targets and weights, and a sample of the inputs."""
    sample = torch.arange(0, len(rows), -(-len(rows) // _SAMPLED_ROWS))
    total = 0
    for tensor in tensors_of((rows.targets, rows.weights, *rows.batches([sample]))):
        total = crc32(tensor, total)
    return total
