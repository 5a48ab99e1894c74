"""A GPU has a generator of its own, so dropout and augmentation would differ from the CPU's."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class DrawingOnTheCpu(TorchDispatchMode):
    """Makes each random operation on the CPU, and moves its result to where it was asked for."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*args, **kwargs)
        device = kwargs.get("device") or getattr(args[0], "device", "cpu")
        kwargs = kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {})
        drawn = operation(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args), **kwargs)
        if operation._schema.is_mutable:
            return kwargs["out"] if "out" in kwargs else args[0].copy_(drawn)
        return tree_map_only(torch.Tensor, lambda each: each.to(device), drawn)
