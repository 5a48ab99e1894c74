"""Format 2 of the model folder: every key of format 1, and those spelt out here.

A learner of the kind "probabilities" stores `columns`, the column of each class or null.
"""

from dataclasses import replace

from torch import Tensor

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
    return state


def read(state: State) -> FitResult:
    """Undo `write`."""
    result, found = format1.read(state), state["findings"]
    config = result.summary.config
    if (learners := found["settings"]["learners"]) != ["default"]:
        config = replace(config, learners=learners)
    noise = replace(result.noise, source=found["noise_source"])
    return replace(result, noise=noise, summary=replace(result.summary, config=config))


def write_rows(rows: RowResults) -> dict[str, Tensor]:
    """Describe the rows as tensors."""
    return format1.write_rows(rows)


def read_rows(tensors: State, noise: NoiseFit) -> RowResults:
    """Undo `write_rows`."""
    return format1.read_rows(tensors, noise)
