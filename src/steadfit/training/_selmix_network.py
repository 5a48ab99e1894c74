"""A trained network seen as features followed by one linear layer, wherever it keeps that layer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from steadfit._arrays import even_batches
from steadfit._errors import InputError
from steadfit.training._augment import Augment
from steadfit.training._data import Inputs, Rows
from steadfit.training._peers import Network

_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
_BACKBONE_SHARE = 0.1  # Of the head's learning rate.
_WEIGHT_DECAY = 5e-4  # As in the authors' code.


class SplitNetwork:
    """Gives a model's features, cached while its backbone is frozen, and their logits.

    Attributes:
        head: The last linear layer, as a `Network`.
        tuned: The part that fine-tuning changes: the head or the whole model.
    """

    def __init__(self, model: nn.Module, data: Rows, *, freeze: bool, batch_size: int) -> None:
        self.network, self.freeze, self.batch_size = Network(model), freeze, batch_size
        self._cache: dict[int, Tensor] = {}
        self.layer = self._find_head(next(data.batches([data.active[:4]])).inputs)
        self.head, self.tuned = Network(self.layer), self.layer if freeze else model
        if not self.head.trained():
            raise InputError("The model's last linear layer is frozen. Let it require gradients.")

    def features(self, rows: Rows) -> Tensor:
        """The features of all these rows, without gradient. `forget` drops them after a change."""
        if id(rows) not in self._cache:
            batches = rows.batches(even_batches(torch.arange(len(rows)), 4 * self.batch_size))
            with torch.no_grad():
                features = torch.cat([self._encode(batch.inputs) for batch in batches])
            if not features.isfinite().all():
                raise InputError(
                    "The model's features hold NaN or infinity. Check the inputs; if they are "
                    "sound, lower lr or pass freeze=True."
                )
            self._cache[id(rows)] = features
        return self._cache[id(rows)]

    def forget(self) -> None:
        """Note that the weights have changed."""
        if not self.freeze:
            self._cache.clear()

    def logits(self, rows: Rows) -> Tensor:
        """The logits of all these rows, on the CPU."""
        with torch.no_grad():
            return self.head(self.features(rows)).cpu()

    def stream(
        self, rows: Rows, sets: Sequence[Tensor], augment: Augment | None
    ) -> Iterator[Tensor]:
        """Yield the features of each set of rows, for a training step."""
        if self.freeze and augment is None:
            features = self.features(rows)
            yield from (features[chosen] for chosen in sets)
            return
        for batch in rows.batches(sets):
            # cuDNN has no backward pass for recurrent layers in eval mode.
            with ExitStack() as stack, torch.set_grad_enabled(not self.freeze):
                for module in self.network.modules():
                    if isinstance(module, nn.RNNBase) and not self.freeze:
                        stack.callback(module.train().eval)
                features = self._encode(augment.weak(batch.inputs) if augment else batch.inputs)
            yield features

    def optimizer(self, lr: float) -> torch.optim.SGD:
        """Plain SGD, slower for the backbone, whose normalisation layers stay as they are."""
        norms = (module for module in self.network.modules() if isinstance(module, _NORMS))
        others = {id(p) for module in (self.layer, *norms) for p in module.parameters()}
        backbone = [p for p in self.tuned.parameters() if p.requires_grad and id(p) not in others]
        slower = {"params": backbone, "lr": _BACKBONE_SHARE * lr, "weight_decay": _WEIGHT_DECAY}
        groups: list[dict] = [{"params": self.head.trained()}, slower]
        return torch.optim.SGD(groups, lr=lr)

    def _run(self, inputs: Inputs, layers: Sequence[nn.Linear]) -> tuple[Tensor, list[tuple]]:
        """Give the logits, and each call of `layers` as (layer, input, output)."""
        calls: list[tuple] = []

        def record(layer: nn.Module, args: tuple, kwargs: dict, output: Tensor) -> None:
            calls.append((layer, args[0] if args else kwargs["input"], output))

        with ExitStack() as stack:
            for layer in layers:
                stack.enter_context(layer.register_forward_hook(record, with_kwargs=True))
            return self.network(inputs), calls

    def _encode(self, inputs: Inputs) -> Tensor:
        logits, calls = self._run(inputs, [self.layer])
        _, features, output = calls[-1]
        return _pooled(features, output, logits)

    def _find_head(self, inputs: Inputs) -> nn.Linear:
        layers = [module for module in self.network.modules() if isinstance(module, nn.Linear)]
        with torch.no_grad():
            logits, calls = self._run(inputs, layers)
            for layer, features, output in reversed(calls):
                if logits.shape != (len(output), max(2, layer.out_features)):
                    continue
                own = Network(layer)(_pooled(features, output, logits)).log_softmax(1)
                # A final log-softmax changes no probability, and is let pass.
                if torch.allclose(own, logits.log_softmax(1), rtol=1e-2, atol=1e-3, equal_nan=True):
                    return layer
        raise InputError(
            "selmix needs one network whose logits come straight from an nn.Linear, and found no "
            "such layer. Remove what follows the last layer, such as a softmax; of several peers, "
            "pass one. For any other model, use steadfit.objectives.decision_rule."
        )


def _pooled(features: Tensor, output: Tensor, logits: Tensor) -> Tensor:
    """One feature vector a row. Decoders score every token and return one: take that one's."""
    if features.ndim == 2:
        return features
    features, output = (part.reshape(len(part), -1, part.shape[-1]) for part in (features, output))
    token = (output - logits[:, None, -output.shape[-1] :]).abs().sum(-1).argmin(1)
    return features[torch.arange(len(features), device=token.device), token]
