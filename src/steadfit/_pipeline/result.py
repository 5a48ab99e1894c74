"""The result of a fit: the predictor, what was found, and what is known of single rows."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from torch import Tensor

from steadfit._data.options import ReadOptions
from steadfit._errors import InputError
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._network.threat import ColumnThreat, bind_threat
from steadfit._pipeline.assess import Performance
from steadfit._pipeline.config import Config
from steadfit._pipeline.excerpts import Excerpt
from steadfit._pipeline.predictor import Predictor
from steadfit.noise.internal import Labels, NoiseFit

FULL_MODEL = "the full model"  # The stage that a compact model is compared with.


@dataclass(frozen=True)
class Origin:
    """The file that the command line fitted: its name, its columns' roles, and how it was read."""

    data: str
    target: str | None
    id: str | None
    ignore: tuple[str, ...]
    group: str | None
    checked: tuple[str, ...] | None
    reading: ReadOptions
    trusted: str | None = None
    votes: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Summary:
    """What was fitted, and what the fit had to say about it.

    Attributes:
        config: The user's choices.
        origin: None for a fit from Python.
        counts: The rows that carry each given label.
        n_checked: The rows that someone checked, the trusted ones among them.
        notes: What was done with the data, such as columns left out.
        cautions: What may be wrong with the data, such as a class too small to judge.
        n_trusted: The rows that came with their true label and no other.
        n_corrected: The given labels that a check overturned.
        n_votes: The annotators' answers.
        in_order: Whether each row was judged by a model of earlier rows.
        compact: Whether this is the small form of a model, which holds no rows.
    """

    config: Config
    origin: Origin | None
    counts: list[int]
    n_checked: int
    notes: list[str]
    cautions: list[str]
    n_trusted: int = 0
    n_corrected: int | None = None
    n_votes: int = 0
    in_order: bool = False
    compact: bool = False


@dataclass(frozen=True, eq=False)
class RowResults:
    """Everything about single training rows. It can stay behind when a model is deployed.

    Attributes:
        index: The name of each row that was passed in.
        ids: The user's own id for each, if any.
        labels: The labels of each.
        suggested: Its likeliest class, or -1 if it has no label.
        p_wrong: How likely its label is wrong, or NaN.
        excerpts: A few cells of the top suspects by position, for the report.
        held: The predictions for those rows that were held out.
        fingerprints: A number made of each row's cells, by which a list of checks finds it again.
        confidence: With votes, the chance of the suggested class, or NaN.
        cells: The most telling columns by position, for the lists of rows to check.
    """

    index: pd.Index
    ids: list[str] | None
    labels: Labels
    suggested: Tensor
    p_wrong: Tensor
    excerpts: dict[int, Excerpt]
    held: OutOfFold
    fingerprints: Tensor | None = None
    confidence: Tensor | None = None
    cells: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class FitResult:
    """A model with its findings. `rows` is None if it was loaded without its row-level file."""

    predictor: Predictor
    noise: NoiseFit
    performance: Performance
    summary: Summary
    rows: RowResults | None

    @property
    def has_votes(self) -> bool:
        """Whether it was fitted with annotators' votes, and still holds them."""
        return self.rows is not None and self.rows.labels.votes is not None

    def require_rows(self) -> RowResults:
        """The row-level data, or the reason why there are none."""
        if self.summary.compact:
            raise InputError(
                "This needs the held-out rows, of which a compact model holds none. Do it with the "
                "full model; after a retune, make the compact one again."
            )
        if self.rows is None:
            raise InputError(
                "This needs the held-out predictions, but the model's folder has no "
                "held_out.safetensors. Copy that file from the original folder, or fit again."
            )
        return self.rows

    def bind_threat(self, threat: Any = None) -> ColumnThreat | None:
        """Match a threat, by default the one that the model was fitted against, to its columns."""
        threat, predictor = self.summary.config.threat if threat is None else threat, self.predictor
        return (
            None
            if threat is None
            else bind_threat(threat, predictor.features, predictor.input_columns)
        )
