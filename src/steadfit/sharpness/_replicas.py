"""Keeping the replicas of a DistributedDataParallel model in step. One process is a no-op."""

from contextlib import AbstractContextManager

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from steadfit.sharpness._replay import NOTHING
from steadfit.sharpness._vectors import Gradient


class Replicas:
    """The copies of `model` in all processes."""

    def __init__(self, model: nn.Module) -> None:
        wrappers = (part for part in model.modules() if isinstance(part, DistributedDataParallel))
        self._wrapper = next(wrappers, None)
        self.alone = self._wrapper is None
        self.module = model if self._wrapper is None else self._wrapper.module

    def local(self, enabled: bool = True) -> AbstractContextManager:
        """Keep the gradients of the forward passes made inside the block in this process."""
        return self._wrapper.no_sync() if enabled and self._wrapper is not None else NOTHING

    def mean(self, tensor: Tensor) -> Tensor:
        if self._wrapper is None:
            return tensor
        group = self._wrapper.process_group
        tensor = tensor / group.size()
        dist.all_reduce(tensor, group=group)
        return tensor

    def all_agree(self, claim: bool) -> bool:
        """Tell whether `claim` holds in every process, so that all take the same branch."""
        if self._wrapper is None:
            return claim
        return not self.mean(torch.tensor(float(not claim), device=self._wrapper.device)).item()

    def mean_gradient(self, gradient: Gradient, parameters: list[Tensor]) -> Gradient:
        """Average in one message. A gradient stays absent only if no process has it."""
        if self._wrapper is None:
            return gradient
        trained = {index: p for index, p in enumerate(parameters) if p.requires_grad}
        parts = [
            gradient[index].to_dense().flatten() if index in gradient else p.new_zeros(p.numel())
            for index, p in trained.items()
        ]
        parts.append(parts[0].new_tensor([index in gradient for index in trained]))
        *means, present = self.mean(torch.cat(parts)).split([len(part) for part in parts])
        averaged = {
            index: mean.view_as(p).to(p.dtype)
            for (index, p), mean, used in zip(trained.items(), means, present.tolist(), strict=True)
            if used
        }
        for index, tensor in gradient.items():
            if tensor.is_sparse:
                averaged[index] = averaged[index].to_sparse(tensor.sparse_dim())
        return averaged
