"""One small network, taught by a blend on rows that are mixed from its training rows.

Each fold mixes its own rows. The final network learns what the whole blend says of all mixtures.
Beside it, one network for each fold learns what that fold's learners say of its own, so that the
decision rule is tuned and judged on rows that had no part in the teaching.
"""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from steadfit._data.encoded import Encoded
from steadfit._data.features import fit_features
from steadfit._data.sparse import SparseFeatures, is_sparse
from steadfit._devices import current_device
from steadfit._errors import InputError
from steadfit._learners.descent import adamw
from steadfit._learners.effort import EFFORTS
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.model import NetworkModel
from steadfit._network.row_network import RowNetwork
from steadfit._network.setup import rise_and_fall
from steadfit._network.standardiser import Standardised, Standardiser
from steadfit._notes import collecting_notes
from steadfit._pipeline.assess import assess_held_out
from steadfit._pipeline.config import Config
from steadfit._pipeline.decide import decide
from steadfit._pipeline.defer import regret_quantiles
from steadfit._pipeline.importance import with_reasons
from steadfit._pipeline.predictor import BlendModel, Predictor
from steadfit._pipeline.result import FULL_MODEL, FitResult
from steadfit._pipeline.splice import Rows, encode, splice
from steadfit._progress import progress_bar
from steadfit._threads import using_threads
from steadfit.training import train
from steadfit.training.internal import standalone

_WIDTH, _BATCH, _RATE = 128, 256, 0.01  # Sized on the tables of the benchmark `speed.ship`.
_FEW_CLASSES = 15  # With more, the network is twice as wide.
_RAMPS, _MOST_RAMPS = 16, 320  # For a column, and for all.
_ROWS_A_STEP = 12  # So many mixtures for each step of training, in each fold.
_MOST_CELLS = 20_000_000  # Mixtures times their columns and classes, in each fold.
_CANDIDATES = 64  # Of which the nearest is a row's partner.
_FAR_SHARE, _OWN_SHARE = 0.2, 0.15  # Mixtures with any row, and real rows.
_SHOWN_ROWS = 200


class _Lesson(NamedTuple):
    """Mixed rows, and the probabilities that a teacher gave them."""

    inputs: Standardised
    targets: Tensor


def compact(result: FitResult, frame: pd.DataFrame) -> FitResult:
    """Give the small model, without any rows. `frame` holds those that `result` was fitted to."""
    teacher, summary = result.predictor, result.summary
    if not isinstance(teacher.model, BlendModel):  # It is one network already.
        return replace(result, rows=None, summary=replace(summary, compact=True))
    held, frame = result.require_rows().held, _labelled_rows(result, frame)
    with collecting_notes():
        student, probabilities = _distil(teacher, frame, held, summary.config)
    shuffled = replace(held, periods=None, baseline=None)
    if held.periods is not None:
        shuffled = replace(shuffled, cross_fitted=held.probabilities)
    stages = {FULL_MODEL: decide(teacher.goal, shuffled, None, None).predictions}
    own = replace(shuffled, probabilities=probabilities, cross_fitted=probabilities, stages=stages)
    decision = decide(teacher.goal, own, None, None)
    rule = decision.decision_rule
    student = replace(
        student, decision_rule=rule, regret_quantiles=regret_quantiles(rule, probabilities)
    )
    with collecting_notes() as notes:
        student = with_reasons(student, frame, own)
    cautions = [*summary.cautions, *notes]
    if held.periods is not None:
        cautions.append(
            "The compact model was judged on shuffled rows, so its figures may be too good for "
            "later ones. Evaluate it on those."
        )
    config = replace(summary.config, learners="default")  # A user's estimator stays behind.
    summary = replace(summary, config=config, compact=True, in_order=False, cautions=cautions)
    performance = assess_held_out(teacher.goal, own, decision, None, None, "network")
    return FitResult(student, result.noise, performance, summary, None)


def _labelled_rows(result: FitResult, frame: pd.DataFrame) -> pd.DataFrame:
    """Make sure of the rows by predicting some of them again, each by its own fold."""
    rows, teacher = result.require_rows(), result.predictor
    remedy = "Pass the rows that it was fitted to, in the same order."
    if len(frame) != len(rows.labels):
        raise InputError(
            f"The model was fitted to {len(rows.labels):,} rows, and these are {len(frame):,}. "
            + remedy
        )
    frame, own = frame[(rows.labels.given >= 0).numpy()], np.flatnonzero(rows.held.folds == 0)
    own = own[:: -(-len(own) // _SHOWN_ROWS)]
    with collecting_notes():
        again = teacher.model.probabilities(*encode(teacher, frame.iloc[own]), 0)
    highest, classes = rows.held.probabilities[own].max(1, keepdim=True)
    if ((again.gather(1, classes) - highest).abs() > 0.02).double().mean() > 0.05:
        raise InputError(f"These rows are not those of the model, or have been sorted. {remedy}")
    return frame


@standalone()
def _distil(
    teacher: Predictor, frame: pd.DataFrame, held: OutOfFold, config: Config
) -> tuple[Predictor, Tensor]:
    """Give the student with the teacher's rule, and each row's probabilities by its fold's."""
    rows, features, effort = encode(teacher, frame), teacher.features, EFFORTS[config.effort]
    steps, seed = effort.network_steps, config.seed
    if set(teacher.columns) - set(features.columns):
        sparsely = is_sparse(frame)
        features = (
            SparseFeatures.fit(frame)
            if sparsely
            else fit_features(rows.frame, encoder=config.encoder, larger=effort.exhaustive)
        )

    def for_the_student(some: Rows) -> Encoded:
        return some.encoded if features is teacher.features else features.transform(some.frame)

    real = for_the_student(rows)
    standardiser = Standardiser.fit(real, with_ngrams="text" not in features.encoders)
    inputs, n_classes = standardiser(real), len(teacher.classes)
    chances = (held.posterior / held.noise.prior.clamp(min=10 / len(frame)).sqrt()).sum(1).double()
    start = _new_network(standardiser, inputs, chances, n_classes, seed)
    steps = round(steps * np.clip(len(frame) / 5000, 1, 16) ** 0.5)
    n_cells = (
        standardiser.width
        + n_classes
        + (0 if real.ngrams is None else real.ngrams.nnz // len(real))
    )
    n_mixed, rng = min(_ROWS_A_STEP * steps, _MOST_CELLS // n_cells), np.random.default_rng(seed)

    lessons, probabilities = [], torch.zeros_like(held.probabilities)
    with progress_bar("Teaching the compact model", teacher.model.n_folds + 1) as advance:
        for fold in range(teacher.model.n_folds):
            judged = held.folds == fold
            pairs = _pairs(inputs.table, (chances * ~judged).numpy(), n_mixed, rng)
            mixed = splice(teacher, rows, rows, *pairs, _shares(n_mixed, len(teacher.columns), rng))
            shown = standardiser(for_the_student(mixed))
            # One fold's answers would be cheaper, but the final network would learn their scatter.
            lessons.append(_Lesson(shown, teacher.model.probabilities(*mixed).float()))
            own = _Lesson(shown, teacher.model.probabilities(*mixed, fold).float())
            network = _taught(start, [own], steps, seed)
            probabilities[judged] = (
                network.logits(inputs, judged.nonzero()[:, 0]).softmax(1).float()
            )
            advance(1)
        model = NetworkModel(standardiser, _taught(start, lessons, 2 * steps, seed), {})
    shared = teacher.classes, teacher.input_columns, features, model, teacher.goal
    student = Predictor(*shared, teacher.decision_rule, teacher.naming)
    return student.watching(real), probabilities


def _pairs(
    table: Tensor, chances: np.ndarray, n_pairs: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw rows by their chances, each with a near row, any row or itself."""
    drawn = rng.choice(len(table), (n_pairs, 1 + _CANDIDATES), p=chances / chances.sum())
    first, others, kind = drawn[:, 0], drawn[:, 1:], rng.random(n_pairs)
    sketch = table.nan_to_num(0).asinh().numpy()
    if sketch.shape[1] > 32:  # A random projection keeps the distances.
        sketch = sketch @ rng.normal(size=(sketch.shape[1], 32)).astype(np.float32)
    distances = [np.square(sketch[each] - sketch[first]).sum(1) for each in others.T]
    nearest = others[np.arange(n_pairs), np.argmin(distances, 0)]
    return first, np.select(
        [kind < _OWN_SHARE, kind > 1 - _FAR_SHARE], [first, others[:, 0]], nearest
    )


def _shares(n_rows: int, n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """Half of the cells are swapped or kept whole, and the others blended."""
    shares = rng.random((n_rows, n_columns))
    return np.where(rng.random(shares.shape) < 0.5, shares.round(), shares)


def _new_network(
    standardiser: Standardiser, inputs: Standardised, chances: Tensor, n_classes: int, seed: int
) -> RowNetwork:
    """Its ramps lie between quantiles in which rare classes count for more."""
    n_numbers, n_ngrams, edges = len(standardiser.centre), len(standardiser.vocabulary), None
    if (n_ramps := min(_RAMPS, _MOST_RAMPS // max(n_numbers, 1))) > 1 and n_numbers:
        drawn = chances.multinomial(5000, True, generator=torch.Generator().manual_seed(seed))
        numbers = inputs.table[drawn, :n_numbers]
        edges = numbers.nanquantile(torch.linspace(0.002, 0.998, n_ramps + 1), 0).T.nan_to_num(0)
    width = _WIDTH if n_classes <= _FEW_CLASSES else 2 * _WIDTH
    widths = [standardiser.width, width, width, n_classes]
    return RowNetwork(widths, edges=edges, bag=(n_ngrams, _WIDTH // 2 * bool(n_ngrams)), seed=seed)


@using_threads(1)  # So small a network gains little from more, and loses time in waking them.
def _taught(start: RowNetwork, lessons: list[_Lesson], steps: int, seed: int) -> RowNetwork:
    parts, targets = (
        [each.inputs for each in lessons],
        torch.cat([each.targets for each in lessons]),
    )
    ngrams = None if parts[0].ngrams is None else sparse.vstack([p.ngrams for p in parts], "csr")
    inputs, network = Standardised(torch.cat([p.table for p in parts]), ngrams), deepcopy(start)

    def collate(rows: list[int]) -> tuple:
        batch = inputs.batch(chosen := torch.tensor(rows))
        return batch[0] if len(batch) == 1 else batch, targets[chosen]

    train(
        network,
        list(range(len(targets))),
        collate=collate,
        optimizer=partial(adamw, lr=_RATE),
        scheduler=rise_and_fall,
        epochs=max(1, round(steps * _BATCH / len(targets))),
        batch_size=_BATCH,
        device=current_device(),
        seed=seed,
        progress=False,
    )
    return network.cpu()
