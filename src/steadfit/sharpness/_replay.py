"""What makes a repeated forward pass invisible: the same random draws, and untouched buffers."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

NOTHING = nullcontext()


class RandomState:
    """The state of torch's default generators, on the CPU and on the given accelerators."""

    def __init__(self, accelerators: Iterable[torch.device]) -> None:
        self._cpu = torch.default_generator.get_state()
        self._others: dict[torch.device, Tensor] = {}
        for device in accelerators:
            self._others[device] = torch.get_device_module(device).get_rng_state(device)

    def restore(self) -> None:
        torch.default_generator.set_state(self._cpu)
        for device, state in self._others.items():
            torch.get_device_module(device).set_rng_state(state, device)

    def replayed(self) -> "_Replay":
        """Draw the same numbers again inside the block, then carry on from where it began."""
        return _Replay(self)


class _Replay:
    def __init__(self, past: RandomState) -> None:
        self._past = past

    def __enter__(self) -> None:
        self._present = RandomState(self._past._others)
        self._past.restore()

    def __exit__(self, *_: object) -> None:
        self._present.restore()


class Backup:
    """Copies of some tensors, in memory that is reused from step to step.

    They are restored by copying into the same storage. Subtracting a change would not be exact,
    and pointing a tensor at other storage would leave its views behind.
    """

    def __init__(self) -> None:
        self._key: list[tuple[int, int]] = []
        self._copies: list[Tensor] = []

    def save(self, tensors: list[Tensor]) -> None:
        """Call this with gradients off."""
        key = [(tensor.data_ptr(), tensor.nbytes) for tensor in tensors]
        if key != self._key:
            self._key, self._copies = key, [torch.empty_like(tensor) for tensor in tensors]
        if tensors:
            torch._foreach_copy_(self._copies, tensors)

    def restore(self, tensors: list[Tensor]) -> None:
        if tensors:
            with torch.set_grad_enabled(False):
                torch._foreach_copy_(tensors, self._copies)


class Buffers:
    """A model's buffers: BatchNorm statistics, spectral-norm vectors, counters."""

    def __init__(self, model: nn.Module) -> None:
        self._backup = Backup()
        self._slots = [(module, name) for module in model.modules() for name in module._buffers]

    def held(self) -> AbstractContextManager:
        """Undo the block's changes. The block must include the backward pass, which reads them."""
        return self._held() if self._slots else NOTHING

    @contextmanager
    def _held(self) -> Iterator[None]:
        buffers = [module._buffers[name] for module, name in self._slots]
        writable = [buffer for buffer in buffers if buffer is not None and _writable(buffer)]
        with torch.no_grad():
            self._backup.save(writable)
        try:
            yield
        finally:
            self._backup.restore(writable)
            for (module, name), buffer in zip(self._slots, buffers, strict=True):
                module._buffers[name] = buffer  # The module may have assigned a new tensor.


def _writable(buffer: Tensor) -> bool:
    """Tell a buffer from the kinds of constant that cannot be copied into."""
    if nn.parameter.is_lazy(buffer) or buffer.layout != torch.strided or buffer.is_inference():
        return False
    return buffer.is_contiguous() or 0 not in buffer.stride()
