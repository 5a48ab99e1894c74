"""Where a run takes place: its device, its precision, and its fellow processes under torchrun."""

import atexit
import gc
import os
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Literal

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from steadfit._devices import choose_device
from steadfit._errors import InputError, suggest
from steadfit._generators import borrowed_generators
from steadfit._torch_defaults import default_modes

Precision = Literal["float32", "bfloat16", "float16"]
_AUTOCAST = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}
_standalone = ContextVar("steadfit_standalone", default=False)


@dataclass(frozen=True)
class World:
    """This process among all that train together. Alone, it is rank 0 of 1."""

    device: torch.device
    precision: Precision = "float32"
    rank: int = 0
    size: int = 1

    def autocast(self) -> AbstractContextManager:
        dtype = _AUTOCAST[self.precision]
        return nullcontext() if dtype is None else torch.autocast(self.device.type, dtype)

    def wrap(self, module: nn.Module) -> nn.Module:
        """Make a module average its gradients over the processes."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, find_unused_parameters=True)

    def share(self, rows: Tensor) -> Tensor:
        """Take this process's part of the last dimension."""
        return rows if self.size == 1 else rows[..., self.rank :: self.size]

    def gather(self, part: Tensor, total: int, dim: int = -1) -> Tensor:
        """Undo `share`: join every process's part into the `total` rows, without gradient."""
        if self.size == 1:
            return part.detach()
        part = part.detach().movedim(dim, -1)
        whole = part.new_zeros(*part.shape[:-1], total)
        self.share(whole).copy_(part)
        dist.all_reduce(whole)
        return whole.movedim(-1, dim)

    def agree(self, tensors: list[Tensor]) -> None:
        """Overwrite tensors with those of the first process."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor.detach(), 0)

    def wait(self) -> None:
        """Return once every process has come this far."""
        if self.size > 1:
            dist.barrier()

    def check_same(self, number: int, what: str) -> None:
        """Refuse to go on if the processes disagree about a number."""
        numbers = self.gather(torch.tensor([number], device=self.device), self.size).tolist()
        if len(set(numbers)) > 1:
            raise InputError(f"The processes found {numbers} {what}.")

    def reseed(self, *key: int) -> None:
        """Seed the generators behind dropout and augmentation, differently in each process."""
        seed = int(np.random.SeedSequence([*key, self.rank + 1]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enclose a run: torch's modes and the generators that `reseed` sets are its own."""
        current = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with current, default_modes(), borrowed_generators(self.device):
            yield


@contextmanager
def standalone() -> Iterator[None]:
    """Make `train` and `selmix` run as one process, even under a launcher or in a process group.

    It is for work that contains such runs and judges them itself, so `train` does not warn of one
    that ends at chance. It holds for the calling thread only.
    """
    token = _standalone.set(True)
    try:
        yield
    finally:
        _standalone.reset(token)


def is_standalone() -> bool:
    """Tell whether this thread is inside `standalone`."""
    return _standalone.get()


def join_world(device: str | torch.device, precision: Precision) -> World:
    """Choose the device and, under torchrun, join the other processes."""
    if precision not in _AUTOCAST:
        raise InputError(f"Unknown precision {precision!r}. {suggest(precision, _AUTOCAST)}")
    if is_standalone():
        return World(choose_device(device), precision)
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1 and "RANK" in os.environ
    chosen = choose_device(device, launched=launched)
    if launched and not dist.is_initialized():
        # Imported later, as torch would, this module keeps the group in its default arguments.
        import_module("torch.distributed.nn")
        dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
        atexit.register(_leave)
    if dist.is_available() and dist.is_initialized():
        return World(chosen, precision, dist.get_rank(), dist.get_world_size())
    return World(chosen, precision)


def _leave() -> None:
    """Gloo's threads end with the group's last reference. One that outlives Python may abort it."""
    if dist.is_initialized():
        gc.collect()  # The wrappers of finished runs lie in cycles, and hold the group.
        dist.destroy_process_group()
