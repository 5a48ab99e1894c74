"""One network, several, or a stacked model, behind one call that gives every peer's logits."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn

from steadfit._arrays import even_batches
from steadfit._errors import InputError, SteadfitWarning
from steadfit.training._data import Inputs, Minibatch, Rows
from steadfit.training._world import World


def input_dtype(model: nn.Module) -> torch.dtype:
    """The type in which a model is given arrays of floats, whatever torch's default is."""
    double = any(parameter.dtype == torch.float64 for parameter in model.parameters())
    return torch.float64 if double else torch.float32


def make_trainable(model: nn.Module, device: torch.device) -> None:
    """Move a model to the device. Tensors made in inference mode become ordinary ones, in place."""
    for tensor in [*model.parameters(), *model.buffers()]:
        if not nn.parameter.is_lazy(tensor) and tensor.is_inference():
            copy = tensor.detach().clone()
            if isinstance(tensor, nn.Parameter):
                copy = nn.Parameter(copy, tensor.requires_grad)
            torch.utils.swap_tensors(tensor, copy)
    model.to(device)


class Network(nn.Module):
    """A user's model, made to take any form of inputs and to return plain logits.

    The logits are float32 or better, of shape `([peers,] batch, classes)`.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.n_peers: int | None = getattr(model, "n_peers", None)

    def forward(self, inputs: Inputs) -> Tensor:
        if isinstance(inputs, Tensor):
            output = self.model(inputs)
        else:
            output = self.model(**inputs) if isinstance(inputs, Mapping) else self.model(*inputs)
        logits = output if isinstance(output, Tensor) else _find_logits(output)
        ndim = 2 if self.n_peers is None else 3
        if not isinstance(logits, Tensor) or logits.ndim not in (ndim - 1, ndim):
            seen = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else "no logits"
            raise InputError(
                f"The model returned {seen}. It must return logits of shape "
                f"({'peers, ' * (ndim == 3)}batch, classes), or an object with them as `logits`. "
                "A model of stacked peers needs the attribute n_peers."
            )
        if logits.itemsize < 4:
            logits = logits.float()
        if logits.ndim < ndim:
            logits = logits[..., None]
        # One logit z for two classes is the pair (0, z), whose softmax is the sigmoid of z.
        return logits if logits.shape[-1] > 1 else nn.functional.pad(logits, (1, 0))

    def trained(self) -> list[nn.Parameter]:
        """List the parameters that are not frozen."""
        return [parameter for parameter in self.parameters() if parameter.requires_grad]


def _find_logits(output: Any) -> Any:
    if isinstance(output, Mapping):
        return output.get("logits")
    return getattr(output, "logits", output[0] if isinstance(output, tuple | list) else None)


class Peers(nn.Module):
    """The networks of a run. Its output has shape `(peers, batch, classes)`."""

    def __init__(self, model: nn.Module | Sequence[nn.Module]) -> None:
        super().__init__()
        models = list(model) if isinstance(model, Sequence | nn.ModuleList) else [model]
        if not models or not all(isinstance(each, nn.Module) for each in models):
            raise InputError(f"model must be an nn.Module or a list of them, got {model!r:.80}.")
        self.networks = [Network(each) for each in models]
        for place, network in enumerate(self.networks):
            self.add_module(str(place), network)
        self.stacked = any(network.n_peers is not None for network in self.networks)
        if self.stacked and len(models) > 1:
            raise InputError("A stacked model holds all the peers: pass it alone, not in a list.")
        self.count = self.networks[0].n_peers or len(models)

    def forward(self, inputs: Inputs, *, each: bool = False) -> Tensor:
        """Run every peer on one batch or, with `each`, on its own along the first dimension."""
        if self.stacked:
            return self.networks[0](inputs)
        pairs = zip(self.networks, inputs if each else [inputs] * self.count, strict=True)
        logits = [network(batch) for network, batch in pairs]
        if len(widths := {part.shape[-1] for part in logits}) > 1:
            raise InputError(f"The peers have {sorted(widths)} outputs. Give all the same classes.")
        return torch.stack(logits)

    def check(self, *, teaching_each_other: bool) -> None:
        """Refuse networks that cannot be trained as separate peers."""
        trained = [network.trained() for network in self.networks]
        if not all(trained):
            raise InputError("The model has no parameter that requires a gradient. Unfreeze some.")
        for first, second in combinations(trained, 2):
            if {id(p) for p in first} & {id(p) for p in second}:
                raise InputError("Two peers share trained parameters. Build each one separately.")
            if teaching_each_other and all(map(torch.equal, first, second)):
                warnings.warn(
                    "Two peers start from equal weights, so they make the same mistakes and have "
                    "nothing to teach each other. Build each one afresh instead of copying it.",
                    SteadfitWarning,
                    stacklevel=3,
                )

    def tensors(self) -> list[tuple[int | None, Tensor]]:
        """List all that training can change, each with its peer; None if it is stacked."""
        return [(peer, getattr(module, name).detach()) for peer, module, name in self._slots]

    @cached_property
    def _slots(self) -> list[tuple[int | None, nn.Module, str]]:
        """Where those tensors live. A module may replace a buffer, so they are looked up anew."""
        slots = []
        for peer, network in enumerate(self.networks):
            trained = [(name, p) for name, p in network.named_parameters() if p.requires_grad]
            for path in [*dict(trained), *dict(network.named_buffers())]:
                owner, _, name = path.rpartition(".")
                slots.append((None if self.stacked else peer, network.get_submodule(owner), name))
        return slots

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn off gradients, dropout and batch statistics for a while."""
        training = self.training
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(training)

    def logits(
        self,
        rows: Rows,
        world: World,
        batch_size: int,
        attack: Callable[[Minibatch], Tensor] | None = None,
    ) -> Tensor:
        """Predict all rows, with the work shared among the processes, and return CPU logits."""
        if len(rows) < world.size:
            world = World(world.device, world.precision)
        parts = []
        with self.evaluating():
            for batch in rows.batches(
                even_batches(world.share(torch.arange(len(rows))), batch_size)
            ):
                inputs = batch.inputs if attack is None else attack(batch)
                with world.autocast():
                    parts.append(self(inputs, each=attack is not None))
        return world.gather(torch.cat(parts, 1), len(rows), dim=1).cpu()
