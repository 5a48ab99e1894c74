"""Formats whose cells have names and types of their own: JSON and Parquet."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from steadfit._data import limits
from steadfit._data.bytes import read_lines, refusing
from steadfit._data.cells import cell_text, tidy_name
from steadfit._data.nested import flat_cells, flatten, from_arrow
from steadfit._errors import InputError


def read_json(text: IO[str], array: bool) -> Iterator[pd.DataFrame]:
    """Yield one array of objects, or JSON Lines, in pieces."""
    lines = enumerate(map(str.strip, read_lines(text)), 1)
    records: Iterable[tuple[int, Any]] = ((n, _loads(line, n)) for n, line in lines if line)
    rows: list[tuple[int, dict[str, Any]]] = []
    size = 0
    for number, record in enumerate(_loads(text.read(), 1), 1) if array else records:
        if not isinstance(record, dict):
            raise InputError(f'Record {number} is no object. Write each as {{"name": value}}.')
        row = {name: cell for item in record.items() for name, cell in flat_cells(*item).items()}
        rows.append((number, row))
        lengths = [len(cell) if isinstance(cell, str) else 0 for cell in row.values()]
        limits.CELL.check(max(lengths, default=0), f"Row {number}")
        if (size := size + sum(lengths) + 32 * len(row)) > limits.CHUNK_CHARACTERS:
            yield from _frames(rows)
            rows, size = [], 0
    yield from _frames(rows)


def _loads(text: str, line: int) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"), strict=False)
    except ValueError as error:
        raise InputError(
            f"Line {line + getattr(error, 'lineno', 1) - 1} is not valid JSON "
            f"({getattr(error, 'msg', error)}). Write one object to a line, or an array of objects."
        ) from None


def _frames(rows: list[tuple[int, dict[str, Any]]]) -> Iterator[pd.DataFrame]:
    limits.check_columns(len(names := list({name: None for _, row in rows for name in row})))
    if len(set(tidy := [tidy_name(cell_text(name)) for name in names])) < len(names):
        raise InputError("Two keys differ only by spaces. Spell each key in one way.")
    for start in range(0, len(rows), most := limits.chunk_rows(len(names))):
        numbers, piece = zip(*rows[start : start + most], strict=True)
        frame = pd.DataFrame(list(piece), list(numbers), names, dtype=object)
        yield frame.set_axis(tidy, axis=1).infer_objects()


def read_parquet(source: Path) -> Iterator[pd.DataFrame]:
    """Yield a file or a folder of parts in pieces. A subfolder `year=2024` gives a category."""
    start = 1
    with refusing("The Parquet file cannot be read", "Give complete Parquet files and no others."):
        for part in pq.ParquetDataset(source.absolute()).fragments:
            keys = ds.get_partition_keys(part.partition_expression)
            for frame in _read_part(Path(part.path), start):
                for key in (key for key in reversed(keys) if key not in frame):
                    frame[key] = pd.Categorical([cell_text(keys[key])] * len(frame))
                start += len(frame)
                yield frame


def _read_part(path: Path, start: int) -> Iterator[pd.DataFrame]:
    meta = pq.read_metadata(path)
    limits.check_columns(meta.num_columns)
    stored = sum(meta.row_group(k).total_byte_size for k in range(meta.num_row_groups))
    limits.check_unpacked(max(stored, meta.num_rows * meta.num_columns), path.stat().st_size)
    schema = meta.schema.to_arrow_schema()
    names = [name for name in schema.names if not name.startswith("__index_level_")]
    texts = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    with pq.ParquetFile(
        path,
        read_dictionary=list(texts),  # To be measured before the repeats are written out.
        coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262.
        buffer_size=2**20,
        pre_buffer=False,
    ) as file:
        for batch in file.iter_batches(limits.chunk_rows(len(names)), columns=names):
            columns = [
                from_arrow(_written_out(cells, start) if name in texts else cells).rename(name)
                for name, cells in zip(batch.schema.names, batch.columns, strict=True)
            ]
            frame = flatten(pd.concat(columns, axis=1)).rename(columns=tidy_name)
            yield frame.set_axis(range(start, start := start + len(batch)))


def _written_out(cells: pa.DictionaryArray, start: int) -> pa.Array:
    lengths = pc.utf8_length(cells.dictionary).take(cells.indices).fill_null(0).to_numpy()
    limits.CELL.check(lengths.max(), f"Row {start + lengths.argmax()}")
    limits.check_unpacked(int(lengths.sum()) // 8, 0)
    return cells.dictionary_decode()
