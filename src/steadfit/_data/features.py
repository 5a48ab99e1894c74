"""Column types, decided once, and the encoding of any frame by them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from steadfit._data.cells import columns_called, distinct, spread
from steadfit._data.columns import Column, encode_category, encode_numbers, level, quick_numbers
from steadfit._data.dialect import Dialect, attached_dialect, dialect_of
from steadfit._data.encoded import Encoded, Problems
from steadfit._data.encoder_choice import choose_encoders
from steadfit._data.encoder_spec import EncoderSpec
from steadfit._data.images import image_digest, thumbnail
from steadfit._data.inference import IDENTIFIER, infer_columns
from steadfit._data.limits import check_columns
from steadfit._data.nested import flatten
from steadfit._data.ngrams import NGRAM_WIDTH, hash_ngrams
from steadfit._errors import InputError, listing, suggest

if TYPE_CHECKING:
    from steadfit._data.encoders import Encoder

# NumPy joins columns of these types into floats.
_PLAIN_DTYPES = [set(map(np.dtype, each)) for each in (["f4"], ["f8"], ["f8", "i8"])]


@dataclass(frozen=True)
class Features:
    """How to turn a table into model inputs. Made by `fit_features`.

    Attributes:
        types: The columns in use, in order.
        encoders: The pretrained encoder for "text" and for "image" columns, where there is one.
        notes: What was decided, and which columns were left out and why.
    """

    types: list[Column]
    encoders: dict[str, EncoderSpec] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def _of(self, *kinds: str) -> list[Column]:
        return [column for column in self.types if column.kind in kinds]

    @property
    def columns(self) -> list[str]:
        """The columns needed at prediction."""
        return [column.name for column in self.types]

    @property
    def number_names(self) -> list[str]:
        """The name of each column of `Encoded.numbers`."""
        return [name for column in self.types for name in column.number_names]

    @property
    def number_sources(self) -> list[str]:
        """The column that each of those comes from."""
        return [column.name for column in self.types for _ in column.number_names]

    @property
    def raw_numbers(self) -> np.ndarray:
        """Marks the `number_names` that are the user's own numbers, not dates or booleans."""
        marks = [column.kind == "number" for column in self.types for _ in column.number_names]
        return np.array(marks, bool)

    @property
    def category_names(self) -> list[str]:
        """The name of each column of `Encoded.codes`."""
        return [column.name for column in self._of("category")]

    @property
    def cardinalities(self) -> list[int]:
        """The number of codes, -1 aside, in each column of `Encoded.codes`."""
        return [len(column.levels) + bool(column.rare) for column in self._of("category")]

    @property
    def text_columns(self) -> list[str]:
        """The columns of free text."""
        return [column.name for column in self._of("text")]

    @property
    def image_columns(self) -> list[str]:
        """The columns of image paths."""
        return [column.name for column in self._of("image")]

    @property
    def content_columns(self) -> list[str]:
        """The columns of image paths, and then of free text."""
        return self.image_columns + self.text_columns

    @property
    def embedding_spans(self) -> dict[str, slice]:
        """Each column's part of `Encoded.embeddings`."""
        spans, start = {}, 0
        for column in self._of(*self.encoders):
            spans[column.name] = slice(start, start := start + self.encoders[column.kind].width)
        return spans

    def has_content(self, rows: Encoded) -> np.ndarray:
        """Mark the cells of the `content_columns` that are not empty."""
        filled = [rows.embeddings[:, self.embedding_spans[n]].any(1) for n in self.image_columns]
        for start in range(0, self.ngram_width, NGRAM_WIDTH):
            assert rows.ngrams is not None
            filled.append(rows.ngrams[:, start : start + NGRAM_WIDTH].getnnz(1) > 0)
        return np.array(filled, bool).reshape(len(filled), len(rows)).T

    @property
    def ngram_width(self) -> int:
        """The number of columns of `Encoded.ngrams`, or 0."""
        return NGRAM_WIDTH * len(self.text_columns)

    def transform(
        self, frame: pd.DataFrame, tuned: "Mapping[str, Encoder] | None" = None
    ) -> Encoded:
        """Encode a frame, finding columns by name and ignoring the others.

        Args:
            frame: From `read_table` or `stream_table`, or any DataFrame.
            tuned: Fine-tuned encoders by kind, in place of the pretrained ones.
        """
        frame = select_columns(frame, self.columns)
        dialect = self._dialect(frame)
        problems: Problems = Counter()
        numbers = self._numbers(frame, dialect, problems)
        codes = np.empty((len(frame), len(self.category_names)), np.int32)
        for position, column in enumerate(self._of("category")):
            codes[:, position] = encode_category(column, frame[column.name], problems)
        cells = {
            column.name: _cells(column, frame[column.name], dialect)
            for column in self._of("text", "image")
        }
        ngrams = (
            hash_ngrams([cells[name] for name in self.text_columns]) if self.ngram_width else None
        )
        blocks, broken = [np.empty((len(frame), 0), np.float32)], np.zeros(len(frame), bool)
        for column in self._of(*self.encoders):
            from steadfit._data.embeddings import embed_column

            spec, own = self.encoders[column.kind], (tuned or {}).get(column.kind)
            vectors, failed = embed_column(spec, column.name, cells[column.name], problems, own)
            blocks.append(vectors)
            broken |= failed
        return Encoded(numbers, codes, np.hstack(blocks), ngrams, problems, np.flatnonzero(broken))

    def cells(self, frame: pd.DataFrame, name: str) -> list[str]:
        """A text or image column as its encoder takes it: texts or paths, "" where missing."""
        frame = select_columns(frame, [name])
        return _cells(self.types[self.columns.index(name)], frame[name], attached_dialect(frame))

    def by_content(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Put each image's digest in place of its path, so that a file's copies are equal."""
        found = {name: list(map(_content, self.cells(frame, name))) for name in self.image_columns}
        return frame.assign(**found) if found else frame

    def _dialect(self, frame: pd.DataFrame) -> Dialect:
        """A frame follows training. So does a file, unless it proves to be written otherwise."""
        dialect = attached_dialect(frame)
        alike = all(
            dialect.separator in (None, c.separator)
            and dialect.decimals.get(c.name) != ("." if c.decimal_comma else ",")
            if c.kind == "number"
            else dialect.date_orders.get(c.name, c.date_order) == c.date_order
            for c in self._of("number", "date")
        )
        return replace(dialect, as_in_training=alike)

    def _numbers(self, frame: pd.DataFrame, dialect: Dialect, problems: Problems) -> np.ndarray:
        if self.types == self._of("number") and (whole := _as_matrix(frame)) is not None:
            return whole
        columns = [column for column in self.types if column.number_names]
        numbers = np.empty((len(frame), len(self.number_names)), order="F")
        start, quick = 0, quick_numbers(columns, frame, dialect)
        for column in columns:
            if column.name in quick:
                block = quick[column.name][:, None]
            else:
                block = encode_numbers(column, frame[column.name], dialect, problems)
            numbers[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return numbers


def _as_matrix(frame: pd.DataFrame) -> np.ndarray | None:
    """All columns at once, if they hold NumPy's numbers and none is infinite."""
    dtypes = set(frame.dtypes.tolist())
    if not all(isinstance(each, np.dtype) and each.kind in "iuf" for each in dtypes):
        return None
    plain = dtypes in _PLAIN_DTYPES
    whole = frame.to_numpy() if plain else np.asfortranarray(frame.to_numpy(np.float64))
    return None if np.isinf(whole).any() else whole


def _content(path: str) -> str:
    try:
        return image_digest(path).hex()
    except InputError:  # Embedding it says why.
        return path


def _cells(column: Column, cells: pd.Series, dialect: Dialect) -> list[str]:
    codes, texts = distinct(cells)
    values = list(map(dialect.path if column.kind == "image" else level, texts))
    return spread(np.array(values, object), codes, "").tolist()


def select_columns(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Pick columns, or parts of nested ones, by name. If need be, overlook case and spacing."""
    frame = flatten(frame, names)
    present = frame.columns.tolist()
    if present == names:
        return frame
    places = {name: place for place, name in enumerate(present)}
    if len(places) == len(present) and places.keys() >= set(names):
        return frame.take([places[name] for name in names], axis=1)  # Renaming is slow for one row.
    found = columns_called(names, present)
    if missing := [name for name, matches in found.items() if len(matches) != 1]:
        hint = suggest(missing[0], (name for name in present if name not in found))
        raise InputError(
            f"The model needs the column{'s' * (len(missing) > 1)} {listing(missing)}, which the "
            "data lacks. " + (hint if hint.startswith("Did") else f"It has {listing(present)}.")
        )
    picked = frame[[matches[0] for matches in found.values()]]
    _check_unique(picked)
    return picked.set_axis(names, axis="columns")


def _check_unique(frame: pd.DataFrame) -> None:
    if len(repeated := frame.columns[frame.columns.duplicated()].unique()):
        raise InputError(f"More than one column is called {listing(repeated)}. Rename them.")


def fit_features(
    frame: pd.DataFrame, *, encoder: str | None = None, larger: bool = False
) -> Features:
    """Decide what each column holds.

    Args:
        frame: The training rows, without the target or anything else that is no feature.
        encoder: A pretrained encoder's name or folder, `text=NAME,image=NAME`, or "none" for
            n-grams alone. By default text uses one if the `text` extra is installed.
        larger: Whether that default for text is a larger model, which is better and slower.

    Examples:
        >>> frame = pd.DataFrame({"size": ["1,5", "?", "3"], "colour": ["red", "blue", "red"]})
        >>> encoded = fit_features(frame).transform(frame)
        >>> encoded.numbers.tolist(), encoded.codes.tolist()
        ([[1.5], [nan], [3.0]], [[1], [0], [1]])
    """
    frame = flatten(frame)
    check_columns(frame.shape[1])
    _check_unique(frame)
    dialect = dialect_of(frame)
    types: list[Column] = []
    left_out: dict[str, list[str]] = {}
    for name, found in infer_columns(frame, dialect):
        if isinstance(found, Column):
            types.append(found)
        else:
            left_out.setdefault(found, []).append(name)
    if not types:  # With nothing else, values that never recur are what there is to learn from.
        names = left_out.pop(IDENTIFIER, [])
        types = [Column(name, "text" if _has_letters(frame[name]) else "number") for name in names]
    notes = [f"Left out {listing(names)}: {reason}." for reason, names in left_out.items()]
    if not types:
        raise InputError(
            " ".join(["No column is left to learn from.", *notes])
            + " The data needs a column, besides the target, whose values differ between rows."
        )
    notes += _doubts(types, dialect)
    encoders, encoder_notes = choose_encoders(types, encoder, larger=larger)
    features = Features(types, encoders, notes + encoder_notes)
    for name in features.image_columns:
        paths = list(filter(None, features.cells(frame, name)))
        if not any(map(thumbnail, paths)):
            raise InputError(
                f"No image in {name!r} can be read: {paths[0]} and the others are missing, "
                "damaged or too large. Check the files."
            )
    return features


def _has_letters(cells: pd.Series) -> bool:
    return any(text.strip("-0123456789.") for text in distinct(cells)[1])


def _doubts(types: list[Column], dialect: Dialect) -> list[str]:
    """Point out categories that may be one, and a frame's commas that nothing settles."""
    notes = []
    for column in types:
        spellings: dict[str, list[str]] = {}
        for name in column.levels + column.rare:
            spellings.setdefault(name.casefold(), []).append(name)
        if alike := [name for group in spellings.values() if len(group) > 1 for name in group]:
            notes.append(
                f"In {column.name!r}, some categories differ only by case and count as different: "
                f"{listing(alike, most=6)}. If they are the same, spell them alike."
            )
        example = dialect.doubts.get(column.name, "") if column.kind == "number" else ""
        if "," in example and not dialect.from_file and not dialect.decimal(column.name):
            notes.append(
                f"Read {example!r} in {column.name!r} as having a thousands mark. If that is a "
                "decimal comma, convert the column to numbers."
            )
    return notes
