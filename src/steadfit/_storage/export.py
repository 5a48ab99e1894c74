"""One network with its columns and its decision rule, as an ONNX file."""

import json
from collections.abc import Iterator
from functools import reduce
from importlib.util import find_spec
from operator import add
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from steadfit._data.columns import Column
from steadfit._data.features import Features
from steadfit._data.sparse import SparseFeatures
from steadfit._errors import InputError, listing
from steadfit._files import atomic_file
from steadfit._network.model import NetworkModel
from steadfit._network.row_network import STRAIGHT, RowNetwork
from steadfit._network.standardiser import FARTHEST, Standardiser
from steadfit._pipeline.predictor import Predictor, sorting

if TYPE_CHECKING:
    from steadfit._storage.onnx_graph import Graph, Value

_ZERO, _ONE = np.float32(0), np.float32(1)


def check_exportable(predictor: Predictor) -> None:
    """Refuse what no compact form of this model could export."""
    features, model = predictor.features, predictor.model
    if find_spec("onnx") is None:
        raise InputError(
            "Exporting needs the onnx package: pip install 'steadfit[export]', or in a clone "
            "./run install export."
        )
    if isinstance(features, SparseFeatures):
        raise InputError("A model of a sparse matrix cannot be exported. Fit it to a DataFrame.")
    if features.text_columns and "text" not in features.encoders:
        raise InputError(
            f"The text in {listing(features.text_columns)} is read through n-grams, which cannot "
            "be exported. Fit again with a text encoder, or without those columns."
        )
    if isinstance(model, NetworkModel) and model.encoders:
        raise InputError(
            f"The fine-tuned encoder of {listing(features.content_columns)} cannot be exported. "
            "Fit a blend, whose encoder stays as published, and export its compact form."
        )


def export_onnx(predictor: Predictor, path: Path) -> None:
    """Write the file, whole or not at all."""
    check_exportable(predictor)
    if not isinstance(model := predictor.model, NetworkModel):
        raise InputError("A blend cannot be exported as it is. Use compact(X).export(path).")
    from steadfit._storage.onnx_graph import Graph

    features, rule, order = predictor.features, predictor.decision_rule, sorting(predictor.classes)
    graph = Graph(_unused("_", features.columns))
    logits = _logits(graph, features, model.standardiser, model.network)
    probabilities = graph.op("Softmax", logits, axis=1)
    scores = logits
    if rule.gain is not None:
        scores = graph.op("Log", graph.op("MatMul", probabilities, _floats(rule.gain)))
    best = graph.op("ArgMax", scores + _floats(rule.offsets), axis=1, keepdims=0)
    classes = _as_onnx_labels(predictor.classes)
    names = [_unused(name, features.columns, whole=True) for name in ("label", "probabilities")]
    graph.output(names[0], graph.op("Gather", classes, best), classes.dtype)
    graph.output(names[1], graph.op("Gather", probabilities, order, axis=1), np.float32, len(order))
    metadata = {
        "classes": classes[order].tolist(),
        "columns": {column.name: column.kind for column in features.types},
        "encoders": {kind: vars(spec) for kind, spec in features.encoders.items()},
    }
    content = graph.serialise({key: json.dumps(each) for key, each in metadata.items()})
    with atomic_file(path) as draft:
        draft.write_bytes(content)


def _logits(
    graph: "Graph", features: Features, scale: Standardiser, network: RowNetwork
) -> "Value":
    """Follow `Standardiser` and `RowNetwork`. A category looks up its part of the first layer."""
    inputs = {column.name: _input(graph, features, column) for column in features.types}
    first, *layers = [*network.hidden, network.head]
    weights, flag = (
        _floats(first.weight.T),
        1.0 if network.is_linear else np.arcsinh(1 / STRAIGHT) * STRAIGHT,
    )
    sizes = [len(scale.centre), len(scale.gaps), *scale.cardinalities, len(scale.embedding_centre)]
    of_numbers, of_gaps, *of_levels, of_vectors, of_ramps = np.split(weights, np.cumsum(sizes))

    def squashed(values: "Value") -> "Value":
        if network.is_linear:
            return values
        return graph.op("Asinh", values * _floats(1 / STRAIGHT)) * _floats(STRAIGHT)

    terms, bias = [], _floats(first.bias)
    if len(scale.centre):
        columns = [each for c in features.types for each in _numbers(c, inputs[c.name])]
        raw = graph.op("Concat", *(graph.op("Unsqueeze", each, [1]) for each in columns), axis=1)
        gaps = graph.op("IsNaN", (raw - raw).cast(np.float32))  # An infinite value is one too.
        table = ((raw - scale.centre) / scale.scale).cast(np.float32)
        table = graph.op(
            "Clip", graph.op("Where", gaps, _ZERO, table), *_floats([-FARTHEST, FARTHEST])
        )
        terms.append(graph.op("MatMul", squashed(table), of_numbers))
        if len(scale.gaps):
            flags = graph.op("Gather", gaps.cast(np.float32), scale.gaps, axis=1)
            terms.append(graph.op("MatMul", flags, _floats(flag * of_gaps)))
        if len(of_ramps):
            edges = _floats(network.edges)
            rising = np.diff(edges) > 0
            climbed = graph.op("Gather", table, rising.nonzero()[0], axis=1) - edges[:, :-1][rising]
            climbed = graph.op("Clip", climbed / np.diff(edges)[rising], _ZERO, _ONE)
            terms.append(graph.op("MatMul", climbed, of_ramps[rising.ravel()]))
            bias = bias - of_ramps[rising.ravel()].sum(0) / 2
    categories = [column for column in features.types if column.kind == "category"]
    for column, own in zip(categories, of_levels, strict=True):
        codes = _codes(graph, column, inputs[column.name], len(own))
        terms.append(graph.op("Gather", _floats(np.pad(flag * own, [(0, 1), (0, 0)])), codes))
    if len(of_vectors):
        vectors = graph.op("Concat", *(inputs[name] for name in features.embedding_spans), axis=1)
        vectors = (vectors - _floats(scale.embedding_centre)) / _floats(scale.embedding_scale)
        terms.append(graph.op("MatMul", squashed(vectors), of_vectors))
    hidden = reduce(add, terms) + bias
    for layer in layers:
        hidden = hidden * graph.op("Sigmoid", hidden)
        hidden = graph.op("Gemm", hidden, _floats(layer.weight.T), _floats(layer.bias))
    return hidden


def _input(graph: "Graph", features: Features, column: Column) -> "Value":
    if column.kind in features.encoders:
        return graph.input(column.name, np.float32, features.encoders[column.kind].width)
    return graph.input(column.name, object if column.kind == "category" else np.float64)


def _numbers(column: Column, value: "Value") -> Iterator["Value"]:
    """A column's numbers. Those of a date are its seconds since 1970, and `calendar`'s parts."""
    if column.number_names:
        yield value
    for part in column.parts:
        days = value // 86400.0
        if part == "month":
            # In an era of 400 years that start in March, so that a leap day ends its year.
            day = (days + 719468.0) % 146097.0
            year = (day - day // 1460.0 + day // 36524.0 - day // 146096.0) // 365.0
            day = day - year * 365.0 - year // 4.0 + year // 100.0
            yield ((day * 5.0 + 2.0) // 153.0 + 2.0) % 12.0 + 1.0
        else:
            yield (days + 3.0) % 7.0 if part == "weekday" else value / 3600.0 - days * 24.0


def _codes(graph: "Graph", column: Column, cells: "Value", n_known: int) -> "Value":
    """Any other text, the empty one among them, gets the code `n_known`."""
    codes = np.arange(len(names := column.levels + column.rare)).clip(max=len(column.levels))
    return graph.op(
        "LabelEncoder",
        cells,
        domain="ai.onnx.ml",
        keys_strings=names,
        values_int64s=codes.clip(max=n_known).tolist(),
        default_int64=n_known,
    )


def _as_onnx_labels(classes: np.ndarray) -> np.ndarray:
    """Booleans and numbers keep their type, and any other label becomes text."""
    plain = np.array(classes.tolist()) if classes.dtype == object else classes
    if plain.ndim == 1 and plain.dtype.kind in "biuf":
        return plain.astype({"b": bool, "f": np.float64}.get(plain.dtype.kind, np.int64))
    return np.array(list(map(str, classes)), dtype=object)


def _unused(name: str, taken: list[str], *, whole: bool = False) -> str:
    """Add underscores until no taken name starts with it or, if `whole`, equals it."""
    while any(each == name if whole else each.startswith(name) for each in taken):
        name += "_"
    return name


def _floats(values: Any) -> np.ndarray:
    return np.array(values.detach().numpy() if torch.is_tensor(values) else values, np.float32)
