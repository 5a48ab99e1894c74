"""What makes a repeated forward pass invisible: the same random draws, and untouched buffers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class RandomState:
    """The state of torch's default generators, on the CPU and on the given accelerators."""

    def __init__(self, accelerators: Iterable[torch.device]) -> None:
        self._cpu = torch.get_rng_state()
        self._others = {
            device: torch.get_device_module(device).get_rng_state(device) for device in accelerators
        }

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        for device, state in self._others.items():
            torch.get_device_module(device).set_rng_state(state, device)

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Draw the same numbers again inside the block, then carry on from where it began."""
        present = RandomState(self._others)
        self.restore()
        try:
            yield
        finally:
            present.restore()


class Buffers:
    """A model's buffers: BatchNorm statistics, spectral-norm vectors, counters."""

    def __init__(self, model: nn.Module) -> None:
        self._slots = [
            (module, name)
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if _writable(buffer)
        ]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Undo the block's changes. The block must include the backward pass, which reads them."""
        buffers = [module._buffers[name] for module, name in self._slots]
        live = [buffer for buffer in buffers if buffer is not None]
        saved = copies(live)
        try:
            yield
        finally:
            write_back(live, saved)
            for (module, name), buffer in zip(self._slots, buffers, strict=True):
                module._buffers[name] = buffer  # The module may have assigned a new tensor.


def copies(tensors: list[Tensor]) -> list[Tensor]:
    with torch.no_grad():
        return [tensor.clone() for tensor in tensors]


def write_back(tensors: list[Tensor], saved: list[Tensor]) -> None:
    """Restore by copying into the same storage: subtracting a change again would not be exact."""
    if tensors:
        with torch.no_grad():
            torch._foreach_copy_(tensors, saved)


def _writable(buffer: Tensor) -> bool:
    """Tell a buffer from a sparse or expanded constant, which cannot be copied into."""
    if nn.parameter.is_lazy(buffer):
        return True
    return buffer.layout == torch.strided and all(
        stride or size == 1 for stride, size in zip(buffer.stride(), buffer.shape, strict=True)
    )
