"""Formats whose cells have names and types of their own: JSON and Parquet."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from steadfit._data import limits
from steadfit._data.bytes import refusing, split_lines
from steadfit._data.cells import cell_text, tidy_name
from steadfit._data.nested import flat_cells, flatten, from_arrow
from steadfit._errors import InputError


def read_json(blocks: Iterator[str], size: int) -> Iterator[pd.DataFrame]:
    """Yield JSON Lines, or one JSON array of objects, in pieces. `size` is the file's, or 0."""
    texts = [next(blocks)]
    try:
        if texts[0].lstrip().startswith("["):
            limits.check_whole(size)
            for block in blocks:
                texts.append(block)
                limits.check_whole(sum(map(len, texts)))
            yield from _frames(enumerate(_loads("".join(texts), 1), 1))
        else:
            lines = map(str.strip, chain.from_iterable(split_lines(chain(texts, blocks))))
            yield from _frames((n, _loads(line, n)) for n, line in enumerate(lines, 1) if line)
    except RecursionError:
        raise InputError("The JSON is nested too deeply to be a table. Flatten it.") from None


def _loads(text: str, line: int) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError as error:
        raise InputError(
            f"Line {line + getattr(error, 'lineno', 1) - 1} is not valid JSON "
            f"({getattr(error, 'msg', error)}). Write one object to a line, or an array of objects."
        ) from None


def _frames(records: Iterable[tuple[int, Any]]) -> Iterator[pd.DataFrame]:
    """Gather numbered records into pieces. A column, once seen, is in every later piece."""
    names: dict[str, Any] = {}
    rows: list[tuple[int, dict[str, Any]]] = []
    cells = size = 0

    def pieces() -> Iterator[pd.DataFrame]:
        if len(set(tidy := [tidy_name(cell_text(name)) for name in names])) < len(names):
            raise InputError("Two keys differ only by spaces. Spell each key in one way.")
        for start in range(0, len(rows), most := limits.chunk_rows(len(names))):
            numbers, piece = zip(*rows[start : start + most], strict=True)
            frame = pd.DataFrame(list(piece), list(numbers), list(names), dtype=object)
            yield frame.set_axis(tidy, axis=1).infer_objects()

    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f'Record {number} is no object. Write each as {{"name": value}}.')
        row: dict[str, Any] = {}
        for key, value in record.items():
            row |= flat_cells(key, value) if type(value) is not str else {key: cell_text(value)}
        size += limits.check_cells(number, row.values())
        rows.append((number, row))
        names |= row
        limits.check_columns(len(names))
        cells += len(row)
        # Records with ever new keys are far smaller than their frame, which may yet be refused.
        sparse = len(names) * len(rows) > 20 * cells
        if cells > limits.CHUNK_CELLS * (10 if sparse else 1) or size > limits.CHUNK_CHARACTERS:
            yield from pieces()
            rows, cells, size = [], 0, 0
    yield from pieces()


def read_parquet(stream: IO[bytes], start: int = 1) -> Iterator[pd.DataFrame]:
    """Yield a Parquet file in pieces, with rows numbered from `start`."""
    import pyarrow.parquet as pq

    with refusing("The Parquet file cannot be read", "Check that it is complete."):
        meta = pq.read_metadata(stream)
        limits.check_columns(meta.num_columns)
        stored = sum(meta.row_group(k).total_byte_size for k in range(meta.num_row_groups))
        limits.check_unpacked(max(stored, meta.num_rows * meta.num_columns), stream.seek(0, 2))
        schema = meta.schema.to_arrow_schema()
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        texts = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
        file = pq.ParquetFile(
            stream,
            read_dictionary=list(texts),  # To be measured before the repeats are written out.
            coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262.
            buffer_size=2**20,
            pre_buffer=False,
        )
        for batch in file.iter_batches(limits.chunk_rows(len(names)), columns=names):
            columns = [
                from_arrow(_written_out(cells, start) if name in texts else cells).rename(name)
                for name, cells in zip(batch.schema.names, batch.columns, strict=True)
            ]
            frame = flatten(pd.concat(columns, axis=1)).rename(columns=tidy_name)
            yield frame.set_axis(range(start, start := start + len(batch)))


def _written_out(cells: pa.DictionaryArray, start: int) -> pa.Array:
    lengths = pc.utf8_length(cells.dictionary).take(cells.indices).fill_null(0).to_numpy()
    if lengths.max(initial=0) > limits.MAX_CELL_CHARACTERS:
        raise limits.long_cell(start + lengths.argmax())
    limits.check_unpacked(int(lengths.sum()) // 8, 0)
    return cells.dictionary_decode()


def read_parts(folder: Path) -> Iterator[pd.DataFrame]:
    """Yield a folder of Parquet parts. Subfolders such as `year=2024` give a category."""
    start = 1
    for part in sorted(path.relative_to(folder) for path in folder.rglob("*.parquet")):
        if any(name[0] in "._" for name in part.parts) or (folder / part).is_dir():
            continue
        keys = [map(unquote, name.split("=", 1)) for name in part.parent.parts if "=" in name]
        values = {key: value.removeprefix("__HIVE_DEFAULT_PARTITION__") for key, value in keys}
        with (folder / part).open("rb") as stream:
            for frame in read_parquet(stream, start):
                for key in (key for key in values if key not in frame):
                    frame[key] = pd.Categorical([values[key]] * len(frame))
                start += len(frame)
                yield frame
