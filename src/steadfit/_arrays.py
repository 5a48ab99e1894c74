"""Taking arrays, lists, frames and Series wherever a block takes a tensor, on any device."""

import math
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from steadfit._errors import InputError, listing, suggest

Array = Tensor | ArrayLike

NUMBER_CLASSES = "Number the classes from 0, as np.unique(labels, return_inverse=True)[1] does."


def as_tensor(values: Array, name: str, *, like: Tensor | None = None) -> Tensor:
    """Make a tensor of any array of numbers, with NaN for a missing cell.

    Args:
        values: If this is a tensor, it is returned as it is.
        name: What to call it in an error.
        like: A tensor whose device the result takes, and whose type if both hold floats.

    Examples:
        >>> as_tensor(np.arange(3.0)[::-1], "losses", like=torch.ones(1))
        tensor([2., 1., 0.])
    """
    if isinstance(values, Tensor):
        return values
    array = _as_array(values, name)
    if array.dtype.kind not in "biuf":
        seen = next((cell for cell in array.ravel().tolist() if not _is_number(cell)), array.dtype)
        raise InputError(
            f"{name} must be an array of numbers, but holds {seen!r:.60}. Encode or drop whatever "
            "is not a number, and make a sparse matrix dense."
        )
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "u" and dtype.itemsize > 1:  # Torch can hardly compute with these.
        dtype = np.dtype(np.int64)
    elif dtype.itemsize > 8:
        dtype = np.dtype(np.float64)
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    tensor = torch.from_numpy(array.astype(dtype, order="C", copy=not shareable))
    if like is None:
        return tensor
    floats = tensor.is_floating_point() and like.is_floating_point()
    return moved(tensor.to(like.dtype) if floats else tensor, like.device)


def as_floats(values: Array, name: str, *, like: Tensor | None = None) -> Tensor:
    """Do as `as_tensor`, and turn an array of whole numbers into floats too."""
    if isinstance(values, Tensor):
        return values
    tensor = as_tensor(values, name)
    floats = tensor if tensor.is_floating_point() else tensor.double()
    return as_tensor(floats.numpy(), name, like=like)


def as_matrix(values: Array, name: str) -> Tensor:
    """Read a matrix from class to class. A frame's columns follow its index, if they are alike."""
    if isinstance(values, Tensor):
        return values
    frame: Any = values
    if hasattr(frame, "columns") and set(frame.columns) == set(getattr(frame, "index", ())):
        frame = frame[list(frame.index)]
    matrix = as_floats(frame, name)
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise InputError(
            f"{name} has shape {tuple(matrix.shape)}. Give it a row and a column for every class."
        )
    return matrix


def as_labels(
    values: Array,
    name: str,
    *,
    classes: Sequence[Any] | None = None,
    like: Tensor | None = None,
    remedy: str = NUMBER_CLASSES,
) -> Tensor:
    """Do as `as_tensor`, and replace labels that are text by their places among `classes`."""
    if isinstance(values, Tensor):
        return values
    array = _as_array(values, name)
    if texts := _texts(array):
        if classes is None:
            raise InputError(f"{name} holds text, such as {texts[0]!r:.60}. {remedy}")
        array = places_among(array, classes, name)
    return as_tensor(array, name, like=like)


def as_checked(values: Array, name: str, *, classes: Sequence[Any] | None = None) -> Tensor:
    """Do as `as_labels`, and give -1 for a row that holds -1, nothing or empty text."""
    if isinstance(values, Tensor):
        return values.nan_to_num(-1)
    cells = _as_array(values, name).astype(object)
    blank = (cells != cells) | (cells == -1) | (cells == "")
    known = as_labels(cells[~blank], name, classes=classes).double()
    return known.new_full(cells.shape, -1).masked_scatter(torch.from_numpy(~blank), known)


def places_among(labels: np.ndarray, classes: Sequence[Any], name: str) -> np.ndarray:
    """Give the place of each label among the classes."""
    places = {label: place for place, label in enumerate(classes)}
    try:
        found = [places[label] for label in labels.ravel().tolist()]
    except KeyError as error:
        (stray,) = error.args
        remedy = suggest(stray, classes) if stray == stray else "Drop the rows without a label."
        raise InputError(f"{name} holds {stray!r:.60}, which is not a class. {remedy}") from None
    return np.array(found, dtype=np.int64).reshape(labels.shape)


def text_classes(n_classes: int, labels: Iterable[Array], scores: Any = None) -> list[Any] | None:
    """Find the order of classes that are text; None if the labels are numbers.

    It is that of the columns of `scores`, if they are named after the classes. Otherwise it is
    sorted, as in scikit-learn, which needs every class to occur.
    """
    arrays = [_as_array(part, "labels") for part in labels if not isinstance(part, Tensor)]
    found = sorted({text for array in arrays for text in _texts(array)})
    columns = list(getattr(scores, "columns", ()))
    if found and set(found) <= set(columns):
        return columns
    if found and len(found) != n_classes:
        raise InputError(
            f"The labels name {len(found)} of {n_classes} classes ({listing(found)}), so their "
            "order cannot be told. Replace each label by the index of its class, from 0."
        )
    return found or None


def has_float64(device: torch.device) -> bool:
    """Tell whether a device can hold float64. MPS cannot."""
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def in_float64(tensor: Tensor) -> Tensor:
    """Convert to float64: where the tensor is or, if that device has none, on the CPU."""
    return (tensor if tensor.is_cpu or has_float64(tensor.device) else tensor.cpu()).double()


def narrowed(tensor: Tensor, device: torch.device) -> Tensor:
    """Round float64 to float32 if the device could not hold it."""
    return tensor.float() if tensor.dtype == torch.float64 and not has_float64(device) else tensor


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to a device, in float32 if that has no float64."""
    return tensor if tensor.device == device else narrowed(tensor, device).to(device)


def _as_array(values: Any, name: str) -> np.ndarray:
    """Give an array of numbers wherever the cells allow it."""
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            values = [part.numpy(force=True) for part in values]
        array = np.asarray(values)
        if array.dtype.kind == "U" and isinstance(values, list | tuple):
            array = np.array(values, dtype=object)  # NumPy would spell NaN and numbers out.
        if array.dtype != object or not array.ndim:
            return array
        if hasattr(values, "isna"):  # Nullable columns have a missing value of their own.
            array = np.where(np.asarray(values.isna()), math.nan, array)
        cells = [math.nan if cell is None else cell for cell in array.ravel().tolist()]
        if any(isinstance(cell, str | bytes) for cell in cells):
            return np.array(cells, dtype=object).reshape(array.shape)
        plain = np.array(cells)
        if plain.dtype == object and all(map(_is_number, cells)):
            plain = plain.astype(float)
        return plain.reshape(*array.shape, *plain.shape[1:])
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not an array of numbers: {error} Give every row the same length."
        ) from None


def _is_number(cell: object) -> bool:
    return isinstance(cell, Number | np.bool_) and not isinstance(cell, complex)


def _texts(array: np.ndarray) -> list[Any]:
    if array.dtype.kind not in "OSTU":
        return []
    return [cell for cell in array.ravel().tolist() if isinstance(cell, str | bytes)]


def even_batches(rows: Tensor, most: int) -> Sequence[Tensor]:
    """Split rows into batches whose sizes differ by one at most.

    A short last batch would take a full step on a few rows, and batch norm fails on one.
    """
    return rows.tensor_split(-(-len(rows) // most))
