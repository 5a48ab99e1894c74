"""How format 2 keeps the matrices of crowded classes, which as JSON or in full take gigabytes.

A matrix is stored under "KEY.cells", the flat places of its filled cells, "KEY.values" and
"KEY.shape", or if most are filled under "KEY.whole". The keys are "transition", "confusionN" for
the N-th assessment, the robust one last, and those of the held-out probabilities. These keep each
row's likeliest classes, and "KEY.rest", the mean of its others. "prior" is a tensor, and format
1's own keys hold stubs.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from steadfit._crowded import CROWDED, as_lists, row_blocks, zeros
from steadfit._pipeline.assess import Assessment
from steadfit._pipeline.predictor import BlendModel
from steadfit._pipeline.result import FitResult
from steadfit._storage.keys import State, nested, part

_KEPT_A_ROW = 64  # Classes. A decision rule seldom lifts one from further down to the top.
_HELD_OUT = tuple(
    f"held_out.{key}" for key in ("probabilities", "unseen", "posterior", "baseline", "guesses")
)


def set_aside(result: FitResult) -> tuple[FitResult, State]:
    """Give the result without its matrices from class to class, and their own state."""
    if len(result.predictor.classes) <= CROWDED:
        return result, {}
    state = nested("transition", _write(result.noise.transition.numpy()))

    def emptied(place: int, each: Assessment) -> Assessment:
        state.update(nested(f"confusion{place}", _write(np.array(each.confusion))))
        return replace(each, confusion=[])

    stubs = torch.ones(1, 1).double(), torch.ones(1).double()
    return _with_matrices(result, *stubs, emptied), state | {"prior": result.noise.prior}


def put_back(result: FitResult, state: State) -> FitResult:
    """Undo `set_aside`."""
    if not (stored := part("transition", state)):
        return result

    def filled(place: int, each: Assessment) -> Assessment:
        return replace(each, confusion=as_lists(_read(part(f"confusion{place}", state))))

    return _with_matrices(result, _read(stored), state["prior"], filled)


def shorten_rows(tensors: State) -> State:
    """Keep only each held-out row's likeliest classes."""
    if tensors[_HELD_OUT[0]].shape[1] <= CROWDED:
        return tensors
    shortened = {key: each for key, each in tensors.items() if key not in _HELD_OUT}
    for key in filter(tensors.__contains__, _HELD_OUT):
        n_rows, width = (whole := tensors[key]).shape
        tops = [whole[rows].topk(_KEPT_A_ROW) for rows in row_blocks(n_rows, width)]
        values, classes = map(torch.cat, zip(*tops, strict=True))
        rest = (whole.sum(1) - values.sum(1)).clamp(min=0) / (width - _KEPT_A_ROW)
        cells, shape = classes + width * torch.arange(n_rows)[:, None], torch.tensor(whole.shape)
        shortened |= nested(key, {"cells": cells, "values": values, "shape": shape, "rest": rest})
    return shortened


def widen_rows(tensors: State) -> State:
    """Undo `shorten_rows`, as far as that can be done."""
    return tensors | {key: _read(stored) for key in _HELD_OUT if (stored := part(key, tensors))}


def _write(matrix: np.ndarray) -> State:
    cells = np.flatnonzero(matrix != 0)
    if 2 * len(cells) > matrix.size:  # Their places would take more room than the empty cells.
        return {"whole": torch.from_numpy(matrix)}
    stored = {"cells": cells, "values": matrix.ravel()[cells], "shape": np.array(matrix.shape)}
    return {key: torch.from_numpy(each) for key, each in stored.items()}


def _read(stored: State) -> Tensor:
    if "whole" in stored:
        return stored["whole"]
    matrix = zeros(*stored["shape"].tolist(), dtype=stored["values"].dtype)
    if "rest" in stored:
        matrix += stored["rest"][:, None]
    matrix.view(-1)[stored["cells"]] = stored["values"]
    return matrix


def _with_matrices(
    result: FitResult,
    transition: Tensor,
    prior: Tensor,
    change: Callable[[int, Assessment], Assessment],
) -> FitResult:
    performance, predictor = result.performance, result.predictor
    assessments = [change(place, each) for place, each in enumerate(performance.assessments)]
    if robust := performance.robust:
        robust = robust._replace(assessment=change(len(assessments), robust.assessment))
    if isinstance(model := predictor.model, BlendModel):
        model = replace(model, combiner=model.combiner._replace(transition=transition))
    return replace(
        result,
        predictor=replace(predictor, model=model),
        noise=replace(result.noise, transition=transition, prior=prior),
        performance=performance._replace(assessments=assessments, robust=robust),
    )
