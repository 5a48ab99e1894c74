"""The result of a fit: the predictor, what was found, and what is known of single rows."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from safetensors import torch as safetensors
from torch import Tensor

from steadfit._errors import InputError
from steadfit.pipeline._assess import Assessment
from steadfit.pipeline._attack import Robust
from steadfit.pipeline._held_out import HeldOut
from steadfit.pipeline._recipe import Recipe
from steadfit.pipeline._threat import ColumnThreat, bind_threat
from steadfit.predictor._folder import read_file, read_folder, reading, tensors_to_bytes
from steadfit.predictor._predictor import Predictor
from steadfit.predictor._state import nested, part

ROWS_FILE = "held_out.safetensors"


@dataclass(frozen=True)
class Findings:
    """What a fit found, as plain data. Lists follow the order of the classes.

    Attributes:
        settings: The parameters of the fit other than the objective and the rules.
        source: What the command line adds: the data's name, and the target and id columns.
        input_columns: Every column that was passed in, used or not.
        counts: The rows that carry each given label.
        n_checked: The rows that someone checked.
        noise_rate: The estimated share of wrong labels, or None if it cannot be told.
        transition: T[true, given].
        prior: The estimated true class shares.
        assessments: By the best labels there are, then by the given ones if those differ.
        stages: The objective after each stage of learning, by those best labels.
        notes: What was done with the data, such as columns left out.
        cautions: What may be wrong with the data, such as a class too small to judge.
        warnings: Rules that could not be met.
        robust: The figures under attack, if the model was fitted against a threat.
    """

    settings: dict[str, Any]
    source: dict[str, Any]
    input_columns: list[str]
    counts: list[int]
    n_checked: int
    noise_rate: float | None
    transition: list[list[float]]
    prior: list[float]
    assessments: list[Assessment]
    stages: dict[str, float]
    notes: list[str]
    cautions: list[str]
    warnings: list[str]
    robust: Robust | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    """Everything about single training rows. It can stay behind when a model is deployed.

    Attributes:
        held_out: Predictions for rows that the learners did not see.
        stages: The predictions of each stage for those rows.
        index: The name of each row that was passed in.
        ids: The user's own id for each, if any.
        given: The given label of each, or -1.
        checked: Its trusted label, or -1.
        suggested: Its likeliest class, or -1.
        p_wrong: How likely its label is wrong, or NaN.
        excerpts: A few cells of the top suspects by position, for the report.
        table: Under a threat, the network's inputs for the held-out rows, to attack a new rule.
    """

    held_out: HeldOut
    stages: dict[str, Tensor]
    index: pd.Index
    ids: list[str] | None
    given: Tensor
    checked: Tensor
    suggested: Tensor
    p_wrong: Tensor
    excerpts: dict[int, dict[str, Any]]
    table: Tensor | None = None

    def to_bytes(self) -> bytes:
        """One safetensors file, in which the names and texts are JSON in a tensor of bytes."""
        tensors = {name: getattr(self, name) for name in _ROW_TENSORS}
        tensors |= nested("held_out", self.held_out.to_state()) | nested("stage", self.stages)
        tensors |= {} if self.table is None else {"table": self.table}
        text = {
            "index": self.index.tolist(),
            "index_names": self.index.names,
            "ids": self.ids,
            "stages": list(self.stages),
            "excerpts": self.excerpts,
        }
        encoded = bytearray(json.dumps(text, default=str).encode())
        return tensors_to_bytes(tensors | {"json": torch.frombuffer(encoded, dtype=torch.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Read what `to_bytes` wrote."""
        tensors = safetensors.load(content)
        text = json.loads(tensors["json"].numpy().tobytes())
        names = [tuple(name) if isinstance(name, list) else name for name in text["index"]]
        index = pd.Index(names, tupleize_cols=len(text["index_names"]) > 1)
        return cls(
            held_out=HeldOut(**part("held_out", tensors)),
            stages={name: tensors[f"stage.{name}"] for name in text["stages"]},
            index=index.set_names(text["index_names"]),
            ids=text["ids"],
            excerpts={int(position): cells for position, cells in text["excerpts"].items()},
            table=tensors.get("table"),
            **{name: tensors[name] for name in _ROW_TENSORS},
        )


_ROW_TENSORS = ("given", "checked", "suggested", "p_wrong")


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model with its findings. `rows` is None if it was loaded without its row-level file."""

    predictor: Predictor
    findings: Findings
    rows: Rows | None

    def require_rows(self) -> Rows:
        """The row-level data, or the reason why there are none."""
        if self.rows is None:
            raise InputError(
                f"This needs the held-out predictions, but the model's folder has no {ROWS_FILE}. "
                "Copy that file from the original folder, or fit the model again."
            )
        return self.rows

    def bind_threat(self, threat: Any = None) -> ColumnThreat:
        """Match a threat, by default the one that the model was fitted against, to its columns."""
        threat = Recipe.from_state(self.findings.settings).threat if threat is None else threat
        return bind_threat(threat, self.predictor.features, self.findings.input_columns)

    def to_state(self) -> dict[str, Any]:
        """The state for `write_folder`; the rows go in a file of their own."""
        return self.predictor.to_state() | {"findings": asdict(self.findings)}


def load_fitted(path: Path, *, with_rows: bool = True) -> Fitted:
    """Read a model folder."""
    state = read_folder(path)
    with reading(path):
        assessments = [Assessment.from_state(each) for each in state["findings"]["assessments"]]
        robust = state["findings"].get("robust")
        robust = robust and Robust.from_state(robust)
        findings = Findings(**state["findings"] | {"assessments": assessments, "robust": robust})
        with_rows = with_rows and (path / ROWS_FILE).exists()
        rows = Rows.from_bytes(read_file(path, state, ROWS_FILE)) if with_rows else None
        return Fitted(Predictor.from_state(state), findings, rows)
