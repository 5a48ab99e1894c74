"""Enough of each top suspect for a reader of the report to recognise it."""

import re
from base64 import b64encode
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from steadfit._data.dataset import Dataset
from steadfit._data.images import thumbnail
from steadfit._data.nested import flatten

SUSPECTS_SHOWN = 20
_MOST_CELLS = 6
_MOST_CHARACTERS = 300
_LONG_DECIMAL = re.compile(r"-?\d+\.\d{6,}(e[-+]\d+)?")


class Excerpt(NamedTuple):
    """A few columns as text, and a JPEG in base64."""

    cells: dict[str, str]
    image: str | None


def excerpts(
    dataset: Dataset, p_wrong: Tensor, telling: Callable[[np.ndarray], list[list[str]]]
) -> dict[int, Excerpt]:
    """Quote the top suspects by their position among all rows. `telling` orders their columns."""
    features = dataset.features
    order = p_wrong.masked_fill(dataset.labels.is_checked, -1).argsort(descending=True, stable=True)
    top = order[:SUSPECTS_SHOWN].numpy()
    columns = [
        list(dict.fromkeys(features.text_columns + own))[:_MOST_CELLS] for own in telling(top)
    ]
    frame = dataset.frame.iloc[top]
    frame = flatten(frame, [*features.columns, *{name for own in columns for name in own}])
    images: list[bytes | None] = [None] * len(top)
    if features.image_columns:
        images = [thumbnail(cell) for cell in features.cells(frame, features.image_columns[0])]
    return {
        int(position): Excerpt(
            {name: short_text(frame[name].iloc[row]) for name in columns[row] if name in frame},
            b64encode(image).decode() if image else None,
        )
        for row, (position, image) in enumerate(zip(dataset.positions[top], images, strict=True))
    }


def short_text(cell: Any) -> str:
    """A cell with no more digits or characters than a reader takes in at a glance."""
    if pd.isna(cell) is True:
        return ""
    text = str(cell)
    return f"{float(text):.6g}" if _LONG_DECIMAL.fullmatch(text) else text[:_MOST_CHARACTERS]
