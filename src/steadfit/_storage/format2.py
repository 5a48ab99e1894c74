"""Format 2 of the model folder: every key of format 1, and those spelt out here.

A learner of the kind "probabilities" stores `columns`, the column of each class or null.
Each column stores its `separator`, and each encoder its `prompt`, and `bfloat16` if that is true.
`column_naming` is a `Naming` or null, and `sparse_width` is null unless X was a sparse matrix.
An assessment stores `n_rows` and its rules' `bounds`.
A ceiling stores `at_most` in place of `at_least`. `typical` is a Feather file, in bytes.
A compact model has the `mode` "network", whatever its settings say.

Among the rows, `index.#` is a level of the index that JSON would change, as a Feather file with
the one column `level`, and `index.freq` is the index's frequency as text. Both are bytes.
`held_out.groups` is there only if some rows are copies or share a group.
`cells` is a Feather file too, of the telling columns.
After a fit with votes, `votes.names` holds the annotators as JSON, also in bytes.

The learners "target_encoding", "class_means", "nearest_rows", "centroids", "screened_trees",
"self_trained" and "clusters" store their fields.
`relabeller_share` is the combiner's `share`, or null.
`large` spells out the keys that replace the matrices of crowded classes.
"""

import io
import json
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import pandas as pd
import pyarrow as pa
import torch
from pandas.tseries.frequencies import to_offset
from torch import Tensor

from steadfit._data.cells import TEXT, as_text
from steadfit._data.drift import Histograms
from steadfit._data.sparse import SparseFeatures
from steadfit._network.model import NetworkModel
from steadfit._pipeline.figures import Assessment
from steadfit._pipeline.predictor import BlendModel, Predictor
from steadfit._pipeline.result import FitResult, RowResults
from steadfit._storage import format1, large
from steadfit._storage.keys import ARRAY, TUPLE, State, nested, part, record
from steadfit.noise.internal import NoiseFit, Votes

NOISE = record(dict, "noise_source:source noise_interval:interval", noise_interval=TUPLE)
SUMMARY = record(dict, "n_trusted n_corrected n_votes in_order compact")
PERFORMANCE = record(dict, "baseline margin_cost")
ORIGIN = record(dict, "checked_files:checked trusted votes time", checked_files=TUPLE)
DRAWS = record(dict, "drawn rounds")
VOTES = record(Votes, "rows annotators labels")
HISTOGRAMS = record(Histograms, "edges counts", ARRAY)
FOR_SHIPPING = record(dict, "importances regret_quantiles")


def write(result: FitResult) -> State:
    """Describe a result, but for its rows."""
    result, matrices = large.set_aside(result)
    state, config = format1.write(result) | matrices, result.summary.config
    found, origin = state["findings"], result.summary.origin
    found |= (
        NOISE.write(result.noise)
        | SUMMARY.write(result.summary)
        | PERFORMANCE.write(result.performance)
    )
    found["source"] |= ORIGIN.write(origin) if origin else {}
    found["assessments"] = list(map(_write_assessment, result.performance.assessments))
    if robust := result.performance.robust:
        found["robust"]["assessment"] = _write_assessment(robust.assessment)
    state["findings"]["settings"]["learners"] = [
        each if isinstance(each, str) else {str(key): str(column) for key, column in each.items()}
        for each in config.learner_list
        if isinstance(each, str | dict)  # An estimator that learnt nothing is not in the model.
    ]
    features, stored = result.predictor.features, state["columns"]
    for entry, column in zip(stored["columns"], features.types, strict=True):
        entry["separator"] = column.separator
    for entry in stored["encoders"]:
        spec = features.encoders[entry["kind"]]
        entry |= {"prompt": spec.prompt} | ({"bfloat16": True} if spec.bfloat16 else {})
    width = features.width if isinstance(features, SparseFeatures) else None
    model = result.predictor.model
    state["relabeller_share"] = model.combiner.share if isinstance(model, BlendModel) else None
    state |= _write_shipping(result.predictor)
    return state | {"column_naming": result.predictor.naming, "sparse_width": width}


def read(state: State) -> FitResult:
    """Undo `write`."""
    result, found = format1.read(state), state["findings"]
    config = result.summary.config
    if (learners := found["settings"]["learners"]) != ["default"]:
        config = replace(config, learners=learners)
    noise, origin = replace(result.noise, **NOISE.read(found)), result.summary.origin
    origin = origin and replace(origin, **ORIGIN.read(found["source"]))
    assessments = list(map(_read_assessment, found["assessments"]))
    performance = result.performance._replace(assessments=assessments, **PERFORMANCE.read(found))
    if robust := performance.robust:
        robust = robust._replace(assessment=_read_assessment(found["robust"]["assessment"]))
        performance = performance._replace(robust=robust)
    predictor = _read_columns(result.predictor, state["columns"])
    predictor = replace(predictor, naming=state["column_naming"], **_read_shipping(state))
    if isinstance(model := predictor.model, BlendModel) and state.get("relabeller_share"):
        combiner = model.combiner._replace(share=state["relabeller_share"])
        predictor = replace(predictor, model=replace(model, combiner=combiner))
    if (width := state["sparse_width"]) is not None:
        features = SparseFeatures(predictor.features.types, width=width)
        predictor = replace(predictor, features=features)
    summary = replace(result.summary, config=config, origin=origin, **SUMMARY.read(found))
    return large.put_back(FitResult(predictor, noise, performance, summary, None), state)


def _write_assessment(assessment: Assessment) -> State:
    added = {"n_rows": assessment.n_rows, "bounds": [rule.bound for rule in assessment.rules]}
    return format1.ASSESSMENT.write(assessment) | added


def _read_assessment(stored: State) -> Assessment:
    found = format1.ASSESSMENT.read(stored, n_rows=stored.get("n_rows"))
    bounded = zip_longest(found.rules, stored.get("bounds", ()))
    return replace(found, rules=[rule._replace(bound=bound) for rule, bound in bounded])


def _write_shipping(predictor: Predictor) -> State:
    state = FOR_SHIPPING.write(predictor)
    if predictor.histograms is not None:
        state |= nested("histograms", HISTOGRAMS.write(predictor.histograms))
    if (typical := predictor.typical) is not None:
        texts = {
            name: as_text(cells).fillna("")
            for name, cells in typical.items()
            if cells.dtype.kind not in "biufMm"
        }
        state["typical"] = _as_tensor(_feather(pd.DataFrame({**typical, **texts})))
    return state


def _read_shipping(state: State) -> State:
    found = FOR_SHIPPING.read(state)
    if stored := part("histograms", state):
        found["histograms"] = HISTOGRAMS.read(stored)
    if "typical" in state:
        found["typical"] = pd.read_feather(io.BytesIO(state["typical"].numpy().tobytes()))
    return found


def _read_columns(predictor: Predictor, stored: State) -> Predictor:
    features, model = predictor.features, predictor.model
    types = [
        replace(column, separator=entry["separator"])
        for column, entry in zip(features.types, stored["columns"], strict=True)
    ]
    specs = {
        entry["kind"]: replace(
            features.encoders[entry["kind"]], prompt=entry["prompt"], bfloat16="bfloat16" in entry
        )
        for entry in stored["encoders"]
    }
    if isinstance(model, NetworkModel):
        tuned = {kind: replace(each, spec=specs[kind]) for kind, each in model.encoders.items()}
        model = replace(model, encoders=tuned)
    return replace(predictor, features=replace(features, types=types, encoders=specs), model=model)


def write_rows(rows: RowResults) -> dict[str, Tensor]:
    """Describe the rows as tensors."""
    held = rows.held
    own = DRAWS.write(held.labels) | {
        "baseline": held.baseline,
        "periods": held.periods,
        "guesses": held.sample and held.sample.guesses,
        "groups": held.groups,
    }
    added = DRAWS.write(rows.labels) | nested("held_out", own) | {"fingerprints": rows.fingerprints}
    if (votes := rows.labels.votes) is not None:
        names = _as_tensor(json.dumps(votes.names).encode())
        added |= nested("votes", VOTES.write(votes) | {"names": names})
        added["confidence"] = rows.confidence
    if rows.cells is not None:
        added["cells"] = _as_tensor(_feather(rows.cells))
    return large.shorten_rows(
        format1.write_rows(rows)
        | _write_index(rows.index)
        | {key: each for key, each in added.items() if each is not None}
    )


def read_rows(tensors: State, noise: NoiseFit) -> RowResults:
    """Undo `write_rows`."""
    tensors = large.widen_rows(tensors)
    rows, stored = format1.read_rows(tensors, noise), part("held_out", tensors)
    held = replace(
        rows.held,
        labels=replace(rows.held.labels, **DRAWS.read(stored)),
        sample=rows.held.sample and replace(rows.held.sample, guesses=stored["guesses"]),
        baseline=stored.get("baseline"),
        periods=stored.get("periods"),
        groups=stored.get("groups"),
    )
    labels = replace(rows.labels, **DRAWS.read(tensors))
    if voted := part("votes", tensors):
        names = tuple(json.loads(voted["names"].numpy().tobytes()))
        labels = replace(labels, votes=VOTES.read(voted, n_rows=len(labels), names=names))
    by_row: State = {key: tensors.get(key) for key in ("fingerprints", "confidence")}
    if "cells" in tensors:
        cells = pd.read_feather(io.BytesIO(tensors["cells"].numpy().tobytes()))
        by_row["cells"] = cells.astype(dict.fromkeys(cells.select_dtypes(exclude="number"), TEXT))
    return replace(rows, index=_read_index(tensors, rows.index), labels=labels, held=held, **by_row)


def _write_index(index: pd.Index) -> dict[str, Tensor]:
    stored = {}
    for at in range(index.nlevels):
        level = index.get_level_values(at)
        if level.dtype == "int64" or level.dtype.name == "str":
            continue
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):  # It stays JSON.
            if _level(content := _feather(pd.DataFrame({"level": level}))).equals(level):
                stored[f"index.{at}"] = content
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        with suppress(ValueError):  # Not every calendar has a name.
            if to_offset(index.freqstr) == index.freq:
                stored["index.freq"] = index.freqstr.encode()
    return {key: _as_tensor(each) for key, each in stored.items()}


def _feather(table: pd.DataFrame) -> bytes:
    table.to_feather(file := io.BytesIO())
    return file.getvalue()


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _read_index(tensors: State, untyped: pd.Index) -> pd.Index:
    stored = {key: each.numpy().tobytes() for key, each in part("index", tensors).items()}
    levels = [
        _level(stored[str(at)]) if str(at) in stored else untyped.get_level_values(at)
        for at in range(untyped.nlevels)
    ]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    if "freq" in stored:
        index = type(index)(index, freq=stored["freq"].decode())
    return index.set_names(untyped.names)


def _level(content: bytes) -> pd.Index:
    return pd.Index(pd.read_feather(io.BytesIO(content))["level"])
