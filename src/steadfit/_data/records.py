"""Formats whose cells have names and types of their own: JSON and Parquet."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit._data import limits
from steadfit._data.bytes import whole_lines
from steadfit._data.cells import cell_text, tidy_name
from steadfit._errors import InputError


def _flatten(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give each field of a nested object, and each number of a vector, its own column.

    Examples:
        >>> _flatten({"size": {"cm": 3}, "v": [0.5, 1], "tags": ["a"]})
        {'size.cm': 3, 'v.0': 0.5, 'v.1': 1, 'tags': '["a"]'}
    """
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, list) and all(type(item) in (int, float) for item in value):
            limits.check_columns(len(value))
            value = {str(position): item for position, item in enumerate(value)}
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, str | list):  # JSON can spell half a character, which Arrow refuses.
            flat[prefix + key] = cell_text(value).encode(errors="replace").decode()
        elif isinstance(value, int) and abs(value) > 2**53:  # An ID, which a float would round.
            flat[prefix + key] = str(value)
        else:
            flat[prefix + key] = value
    return flat


def _frames(records: Iterable[tuple[int, Any]]) -> Iterator[pd.DataFrame]:
    """Gather numbered records into pieces. A column, once seen, is in every later piece."""
    names: dict[str, None] = {}
    piece: dict[int, dict[str, Any]] = {}
    size = 0

    def frame() -> pd.DataFrame:
        columns = {tidy_name(name): [row.get(name) for row in piece.values()] for name in names}
        if len(columns) < len(names):
            raise InputError("Two keys differ only by spaces. Spell each key in one way.")
        return pd.DataFrame(columns, index=list(piece), dtype=object).infer_objects()

    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f'Record {number} is {json.dumps(record)[:40]}. Write each as {{"name": value}}.'
            )
        if len(piece) >= limits.chunk_rows(len(names)) or size > limits.CHUNK_CHARACTERS:
            yield frame()
            piece, size = {}, 0
        piece[number] = row = _flatten(record)
        limits.check_cells(number, row.values())
        names |= dict.fromkeys(row)
        limits.check_columns(len(names))
        size += sum(len(cell) for cell in row.values() if isinstance(cell, str))
    if piece:
        yield frame()


def _loads(text: str, line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"Line {line + error.lineno - 1} is not valid JSON ({error.msg}, at character "
            f"{error.colno}). Write one object to a line, or one array of objects."
        ) from None
    except ValueError as error:
        raise InputError(f"The JSON from line {line} cannot be read: {error}") from None


def read_json(lines: Iterator[str]) -> Iterator[pd.DataFrame]:
    """Yield JSON Lines, or one JSON array of objects, in pieces."""
    head = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    try:
        if head[-1].lstrip().startswith("["):
            size = 0
            for line in lines:
                head.append(line)
                limits.check_whole(size := size + len(line))
            yield from _frames(enumerate(_loads("".join(head), 1), 1))
        else:
            numbered = enumerate(whole_lines(chain(head, lines)), 1)
            yield from _frames((n, _loads(line.strip(), n)) for n, line in numbered if line.strip())
    except RecursionError:
        raise InputError("The JSON is nested too deeply to be a table. Flatten it.") from None


def read_parquet(stream: IO[bytes]) -> Iterator[pd.DataFrame]:
    """Yield a Parquet file in pieces, with rows numbered from 1."""
    import pyarrow.parquet as pq

    try:
        meta = pq.read_metadata(stream)
        limits.check_columns(meta.num_columns)
        stored = sum(meta.row_group(k).total_byte_size for k in range(meta.num_row_groups))
        limits.check_unpacked(max(stored, meta.num_rows * meta.num_columns), stream.seek(0, 2))
        schema = meta.schema.to_arrow_schema()
        fields = [field for field in schema if not field.name.startswith("__index_level_")]
        texts = [field.name for field in fields if field.type in (pa.string(), pa.large_string())]
        file = pq.ParquetFile(stream, read_dictionary=texts, buffer_size=2**20, pre_buffer=False)
        start = 1
        for batch in file.iter_batches(
            limits.chunk_rows(len(fields)), columns=[field.name for field in fields]
        ):
            index = pd.RangeIndex(start, start + len(batch))
            columns = zip(batch.schema.names, batch.columns, strict=True)
            yield pd.concat([_parquet_column(*column, index) for column in columns], axis=1)
            start += len(batch)
    except pa.ArrowException as error:
        raise InputError(
            f"The Parquet file cannot be read ({error}). Check that it is complete."
        ) from None


def _parquet_column(name: str, cells: pa.Array, index: pd.Index) -> pd.DataFrame:
    if pa.types.is_dictionary(cells.type):
        if cells.type.value_type in (pa.string(), pa.large_string()):
            # Measured before the repeats are written out.
            lengths = pc.utf8_length(cells.dictionary).take(cells.indices).fill_null(0).to_numpy()
            if lengths.max(initial=0) > limits.MAX_CELL_CHARACTERS:
                raise limits.long_cell(index[lengths.argmax()])
            limits.check_unpacked(int(lengths.sum()) // 8, 0)
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type):
        records = ({name: cell} if cell is not None else {} for cell in cells.to_pylist())
        return pd.concat(_frames(zip(index, records, strict=True)))
    values = cells.to_pandas(integer_object_nulls=True).set_axis(index)
    return values.to_frame(tidy_name(name))
