"""Format 2 of the model folder: every key of format 1, and those spelt out here.

A learner of the kind "probabilities" stores `columns`, the column of each class or null.
Each column stores its `separator`, and each encoder its `prompt`.
"""

from dataclasses import replace

from torch import Tensor

from steadfit._network.model import NetworkModel
from steadfit._pipeline.predictor import Predictor
from steadfit._pipeline.result import FitResult, RowResults
from steadfit._storage import format1
from steadfit._storage.keys import State
from steadfit.noise.internal import NoiseFit


def write(result: FitResult) -> State:
    """Describe a result, but for its rows."""
    state, config = format1.write(result), result.summary.config
    state["findings"]["noise_source"] = result.noise.source
    state["findings"]["settings"]["learners"] = [
        each if isinstance(each, str) else {str(key): str(column) for key, column in each.items()}
        for each in config.learner_list
        if isinstance(each, str | dict)  # An estimator that learnt nothing is not in the model.
    ]
    features, stored = result.predictor.features, state["columns"]
    for entry, column in zip(stored["columns"], features.types, strict=True):
        entry["separator"] = column.separator
    for entry in stored["encoders"]:
        entry["prompt"] = features.encoders[entry["kind"]].prompt
    return state


def read(state: State) -> FitResult:
    """Undo `write`."""
    result, found = format1.read(state), state["findings"]
    config = result.summary.config
    if (learners := found["settings"]["learners"]) != ["default"]:
        config = replace(config, learners=learners)
    noise = replace(result.noise, source=found["noise_source"])
    predictor = _read_columns(result.predictor, state["columns"])
    summary = replace(result.summary, config=config)
    return replace(result, predictor=predictor, noise=noise, summary=summary)


def _read_columns(predictor: Predictor, stored: State) -> Predictor:
    features, model = predictor.features, predictor.model
    types = [
        replace(column, separator=entry["separator"])
        for column, entry in zip(features.types, stored["columns"], strict=True)
    ]
    specs = {
        entry["kind"]: replace(features.encoders[entry["kind"]], prompt=entry["prompt"])
        for entry in stored["encoders"]
    }
    if isinstance(model, NetworkModel):
        tuned = {kind: replace(each, spec=specs[kind]) for kind, each in model.encoders.items()}
        model = replace(model, encoders=tuned)
    return replace(predictor, features=replace(features, types=types, encoders=specs), model=model)


def write_rows(rows: RowResults) -> dict[str, Tensor]:
    """Describe the rows as tensors."""
    return format1.write_rows(rows)


def read_rows(tensors: State, noise: NoiseFit) -> RowResults:
    """Undo `write_rows`."""
    return format1.read_rows(tensors, noise)
