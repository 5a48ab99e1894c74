"""Enough of each top suspect for a reader of the report to recognise it."""

import re
from base64 import b64encode
from typing import Any

import pandas as pd
from torch import Tensor

from steadfit._data.images import thumbnail
from steadfit.pipeline._task import Task

SUSPECTS_SHOWN = 20
_MOST_CELLS = 6
_MOST_CHARACTERS = 300
_LONG_DECIMAL = re.compile(r"-?\d+\.\d{6,}(e[-+]\d+)?")


def excerpts(task: Task, p_wrong: Tensor) -> dict[int, dict[str, Any]]:
    """By position: "cells", a few columns as text, and "image", a JPEG in base64 or None."""
    features = task.features
    order = p_wrong.masked_fill(task.checked >= 0, -1).argsort(descending=True, stable=True)
    top = order[:SUSPECTS_SHOWN].numpy()
    frame = task.frame.iloc[top]
    columns = (features.text_columns or features.columns)[:_MOST_CELLS]
    images: list[bytes | None] = [None] * len(top)
    if features.image_columns:
        images = [thumbnail(cell) for cell in features.cells(frame, features.image_columns[0])]
    return {
        int(position): {
            "cells": {name: _text(frame[name].iloc[row]) for name in columns},
            "image": image and b64encode(image).decode(),
        }
        for row, (position, image) in enumerate(zip(task.positions[top], images, strict=True))
    }


def _text(cell: Any) -> str:
    if pd.isna(cell) is True:
        return ""
    text = str(cell)
    return f"{float(text):.6g}" if _LONG_DECIMAL.fullmatch(text) else text[:_MOST_CHARACTERS]
