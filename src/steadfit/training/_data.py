"""Rows as the loop sees them: tensors that are sliced, or a Dataset behind a DataLoader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from steadfit._arrays import as_labels, as_tensor, narrowed
from steadfit._errors import InputError, listing

Inputs = Any  # A tensor, or a tuple or dict of them, with the rows along the first dimension.
_LABEL_KEYS = ("labels", "label")
_SCAN_ROWS = 256
_NAME_CLASSES = (
    "Name the model's outputs with classes=, number the classes from 0, or use SteadfitClassifier."
)


def map_tensors(function: Callable[[Tensor], Any], inputs: Inputs) -> Inputs:
    """Apply a function to every tensor of the inputs."""
    if isinstance(inputs, Tensor):
        return function(inputs)
    if isinstance(inputs, Mapping):
        return {name: map_tensors(function, part) for name, part in inputs.items()}
    if isinstance(inputs, tuple | list) and not all(isinstance(part, str) for part in inputs):
        return tuple(map_tensors(function, part) for part in inputs)
    return inputs


def take(inputs: Inputs, rows: Tensor | slice) -> Inputs:
    """Pick rows of every tensor of the inputs."""
    if isinstance(rows, slice):
        return map_tensors(lambda part: part[rows], inputs)
    return map_tensors(lambda part: part.index_select(0, rows.to(part.device)), inputs)


def tensors_of(inputs: Inputs) -> list[Tensor]:
    """List the tensors of the inputs."""
    found: list[Tensor] = []
    map_tensors(found.append, inputs)
    return found


def labels_of(targets: Tensor) -> Tensor:
    """Give the class of each row: for soft targets, the likeliest."""
    return targets if targets.ndim == 1 else targets.argmax(-1)


class Minibatch(NamedTuple):
    """Some rows on the device. Unlabelled rows have empty targets."""

    inputs: Inputs
    targets: Tensor


@dataclass(frozen=True)
class Rows:
    """A set of rows, with all their targets and weights at hand, and their inputs on request.

    Attributes:
        load: Yields the batch for each tensor of places in the user's data.
        places: Where these rows stand in the user's data.
        targets: Class indices, or probabilities of shape `(rows, classes)`; empty if unlabelled.
        weights: Shape `(rows,)`, if the user gave any.
    """

    load: Callable[[Sequence[Tensor]], Iterator[Minibatch]]
    places: Tensor
    targets: Tensor
    weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.places)

    @property
    def active(self) -> Tensor:
        """The rows whose weight is not 0."""
        return torch.arange(len(self)) if self.weights is None else self.weights.nonzero()[:, 0]

    def batches(self, row_sets: Sequence[Tensor]) -> Iterator[Minibatch]:
        return self.load([self.places[rows] for rows in row_sets])

    def subset(self, rows: Tensor) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, places=self.places[rows], targets=self.targets[rows], weights=weights)

    def check_classes(self, n_classes: int, name: str) -> None:
        """Refuse targets that the model has no output for."""
        soft = self.targets.ndim == 2
        needed = self.targets.shape[1] if soft else int(self.targets.max()) + 1
        if needed > n_classes or (soft and needed < n_classes):
            raise InputError(
                f"The targets of {name} span {needed} classes, but the model has {n_classes} "
                "outputs. Number the classes from 0, and give the model one output for each."
            )


@dataclass(frozen=True)
class Reader:
    """Turns what a user passes as data into `Rows`.

    Attributes:
        dtype: What arrays of floats become. Inputs that are tensors keep their type.
        classes: The name of each output, for targets that are text.
        generator: Seeds the workers. By default the global one does.
    """

    device: torch.device
    dtype: torch.dtype
    collate: Callable[[list], Any] | None = None
    workers: int = 0
    classes: Sequence[Any] | None = None
    generator: torch.Generator | None = None

    def labelled(self, data: Any, name: str) -> Rows:
        """Read `(inputs, targets[, weights])`, a dict with "labels", or a Dataset of either."""
        data = data.tensors if type(data) is TensorDataset else data
        arrays = isinstance(data, list) and data and hasattr(data[0], "__array__")
        if arrays or isinstance(data, tuple | Mapping):
            inputs, targets, weights = self._split(data, name)
            return self._from_tensors(inputs, name, targets, weights)
        everything = _places(data, name)
        loader = self._loader(data)
        parts = [self._split(batch, name)[1:] for batch in loader(everything.split(_SCAN_ROWS))]
        all_targets, all_weights = zip(*parts, strict=True)

        def load(row_sets: Sequence[Tensor]) -> Iterator[Minibatch]:
            for batch in loader(row_sets):
                yield Minibatch(*self._moved(self._split(batch, name)[:2]))

        weights = None if all_weights[0] is None else torch.cat(all_weights)
        return Rows(load, everything, torch.cat(all_targets), _plausible(weights, name))

    def unlabelled(self, data: Any, name: str) -> Rows:
        """Read inputs alone, or a Dataset, whose labels are dropped if it has any."""
        data = data.tensors[0] if type(data) is TensorDataset else data
        if isinstance(data, tuple | Mapping) or hasattr(data, "__array__") or _is_table(data):
            return self._from_tensors(_without_labels(data), name, None, None)
        everything, loader = _places(data, name), self._loader(data)

        def load(row_sets: Sequence[Tensor]) -> Iterator[Minibatch]:
            for batch in loader(row_sets):
                inputs = batch[0] if isinstance(batch, tuple | list) else _without_labels(batch)
                yield Minibatch(self._moved(inputs), torch.empty(0))

        return Rows(load, everything, torch.empty(0))

    def _from_tensors(
        self, inputs: Any, name: str, targets: Tensor | None, weights: Tensor | None
    ) -> Rows:
        inputs = _as_inputs(inputs, name, self.dtype)
        lengths = [len(part) if part.ndim else 0 for part in tensors_of((inputs, targets, weights))]
        if len(set(lengths)) > 1 or not lengths[0]:
            raise InputError(
                f"The parts of {name} have {lengths} rows. They need the same number, at least 1."
            )
        targets = torch.empty(0) if targets is None else targets

        def load(row_sets: Sequence[Tensor]) -> Iterator[Minibatch]:
            for rows in row_sets:
                chosen = targets.index_select(0, rows) if len(targets) else targets
                yield Minibatch(self._moved(take(inputs, rows)), self._moved(chosen))

        return Rows(load, torch.arange(lengths[0]), targets, _plausible(weights, name))

    def _loader(self, dataset: Any) -> Callable[[Sequence[Tensor]], DataLoader]:
        """Give what loads sets of rows. Only rows on the CPU can be pinned or come from workers."""
        plain = partial(DataLoader, dataset, collate_fn=self.collate, generator=self.generator)
        on_cpu = self.device.type == "cpu" or all(
            part.is_cpu for part in tensors_of(next(iter(plain(batch_sampler=[[0]]))))
        )
        return lambda row_sets: plain(
            batch_sampler=[rows.tolist() for rows in row_sets],
            num_workers=self.workers if on_cpu else 0,
            pin_memory=on_cpu and self.device.type == "cuda",
        )

    def _moved(self, inputs: Inputs) -> Inputs:
        device, overlap = self.device, self.device.type == "cuda"
        return map_tensors(
            lambda part: narrowed(part, device).to(device, non_blocking=overlap), inputs
        )

    def _split(self, batch: Any, name: str) -> tuple[Inputs, Tensor, Tensor | None]:
        inputs, given, weights = _split(batch, name)
        like, what = torch.empty(0, dtype=self.dtype), f"The target of {name}"
        targets = as_labels(given, what, classes=self.classes, like=like, remedy=_NAME_CLASSES)
        return (
            inputs,
            narrowed(_checked_targets(targets.detach().cpu(), name), self.device),
            weights,
        )


def _is_table(data: Any) -> bool:
    """Tell a list of lists of numbers from a list of rows that each hold inputs and a label."""
    row = data[0] if isinstance(data, list) and data else None
    return isinstance(row, list) and all(isinstance(cell, Real) for cell in row)


def _places(dataset: Any, name: str) -> Tensor:
    if isinstance(dataset, DataLoader):
        raise InputError(f"{name} is a DataLoader. Pass its .dataset, with batch_size and collate.")
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        raise InputError(
            f"{name} is a {type(dataset).__name__}, whose rows cannot be fetched by number, as "
            "shuffling, suspicion and resuming need. Pass a list of its rows, or a Dataset."
        )
    if hasattr(dataset, "__array__"):
        raise InputError(f"{name} has no targets. Pass a tuple: (inputs, targets).")
    if not len(dataset):
        raise InputError(f"{name} has no rows. Pass at least one.")
    return torch.arange(len(dataset))


def _without_labels(batch: Any) -> Inputs:
    if not isinstance(batch, Mapping):
        return batch
    return {key: part for key, part in batch.items() if key not in _LABEL_KEYS}


def _split(batch: Any, name: str) -> tuple[Inputs, Any, Tensor | None]:
    if isinstance(batch, Mapping):
        if key := next((key for key in _LABEL_KEYS if key in batch), None):
            return _without_labels(batch), batch[key], None
        raise InputError(f"{name} has the keys {listing(batch)}. Put its targets under 'labels'.")
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise InputError(
            f"{name} must be (inputs, targets), (inputs, targets, weights), a dict with 'labels', "
            "or a Dataset of these. Group several inputs in a tuple or a dict."
        )
    weights = _as_weights(batch[2], name) if len(batch) == 3 else None
    return batch[0], batch[1], weights


def _as_inputs(inputs: Any, name: str, dtype: torch.dtype) -> Inputs:
    if isinstance(inputs, Mapping):
        return {key: _as_inputs(part, name, dtype) for key, part in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(_as_inputs(part, name, dtype) for part in inputs)
    try:
        return as_tensor(inputs, f"Each input of {name}", like=torch.empty(0, dtype=dtype)).detach()
    except InputError as error:
        raise InputError(f"{error} SteadfitClassifier reads any table.") from None


def _checked_targets(targets: Tensor, name: str) -> Tensor:
    targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
    if targets.ndim == 2 and targets.is_floating_point() and (targets >= 0).all():
        if (off := (targets.sum(1) - 1).abs() > 0.01).any():
            raise InputError(
                f"The targets of {name} are read as class probabilities, but some sum to "
                f"{targets[off][0].sum():g}. Each row has one class, so they must sum to 1."
            )
        return targets
    if targets.ndim != 1:
        raise InputError(
            f"The targets of {name} are {targets.dtype} of shape {tuple(targets.shape)}. Give each "
            "row one class index, or a float probability of at least 0 for every class."
        )
    if (unfit := (targets.long() != targets) | (targets.long() < 0)).any():
        raise InputError(
            f"The targets of {name} include {targets[unfit][0].item()}. Number the classes from 0, "
            "and pass rows without a label as unlabelled=."
        )
    return targets.long()


def _as_weights(values: Any, name: str) -> Tensor:
    weights = as_tensor(values, f"The third part of {name}").detach().cpu().float()
    if weights.ndim != 1 or not (weights.isfinite() & (weights >= 0)).all():
        raise InputError(
            f"The third part of {name} is read as row weights: one finite number of at least 0 a "
            "row. To pass several inputs, group them: ((first, second), targets)."
        )
    return weights


def _plausible(weights: Tensor | None, name: str) -> Tensor | None:
    if weights is not None and not weights.any():
        raise InputError(f"Every row of {name} has weight 0. Give some a positive weight.")
    if (
        weights is not None
        and len(weights) > 3
        and weights.equal(torch.arange(len(weights)).float())
    ):
        raise InputError(
            f"The third part of {name} is read as row weights, but it numbers the rows. Leave it "
            "out: the rows' places are known."
        )
    return weights
