"""What makes a repeated forward pass invisible: the same random draws, and untouched buffers."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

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


class Backup:
    """Copies of some tensors, in memory that is reused from step to step."""

    def __init__(self) -> None:
        self._key: list[tuple[int, int]] = []
        self._copies: list[Tensor] = []

    @contextmanager
    def kept(self, tensors: list[Tensor]) -> Iterator[None]:
        """Restore by copying into the same storage; subtracting a change would not be exact."""
        key = [(tensor.data_ptr(), tensor.nbytes) for tensor in tensors]
        if key != self._key:
            self._key, self._copies = key, [torch.empty_like(tensor) for tensor in tensors]
        _copy(self._copies, tensors)
        try:
            yield
        finally:
            _copy(tensors, self._copies)


class Buffers:
    """A model's buffers: BatchNorm statistics, spectral-norm vectors, counters."""

    def __init__(self, model: nn.Module) -> None:
        self._backup = Backup()
        self._slots = [(module, name) for module in model.modules() for name in module._buffers]

    def held(self) -> AbstractContextManager:
        """Undo the block's changes. The block must include the backward pass, which reads them."""
        return self._held() if self._slots else nullcontext()

    @contextmanager
    def _held(self) -> Iterator[None]:
        buffers = [module._buffers[name] for module, name in self._slots]
        try:
            with self._backup.kept([b for b in buffers if b is not None and _writable(b)]):
                yield
        finally:
            for (module, name), buffer in zip(self._slots, buffers, strict=True):
                module._buffers[name] = buffer  # The module may have assigned a new tensor.


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        with torch.no_grad():
            torch._foreach_copy_(targets, sources)


def _writable(buffer: Tensor) -> bool:
    """Tell a buffer from the kinds of constant that cannot be copied into."""
    if nn.parameter.is_lazy(buffer) or buffer.layout != torch.strided or buffer.is_inference():
        return False
    return buffer.is_contiguous() or 0 not in buffer.stride()
