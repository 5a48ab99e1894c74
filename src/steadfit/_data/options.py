"""What a user can say about a file instead of having it guessed. Imports nothing heavy."""

import io
from dataclasses import dataclass
from typing import Literal

from steadfit._errors import InputError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a table. Whatever is not given is guessed.

    Args:
        separator: The character between cells, or comma, semicolon, tab, pipe or space.
        encoding: The text encoding, such as utf-8, cp1252 or shift-jis.
        decimal: The decimal mark, which settles whether 1,234 is about one or about a thousand.
        date_order: Whether 01/02/03 is day first (dmy), month first (mdy) or year first (ymd).
        header: Whether the file has one row of column names. With none, the columns are called
            "column 1", "column 2" and so on.
        header_row: The row that holds the column names, counting from 1.
        sheet: The name or number of the sheet to read from a workbook.
    """

    separator: str | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    header: bool | None = None
    header_row: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InputError(
                f"--separator cannot be {self.separator!r}. Give one character other than a "
                f"quote, or one of {', '.join(SEPARATORS)}."
            )
        if self.header_row is not None and self.header_row < 1:
            raise InputError(f"--header-row counts from 1, got {self.header_row}.")
        if self.header_row is not None and self.header is False:
            raise InputError("--header-row and --no-header contradict each other. Drop one.")
        try:
            if self.encoding:
                io.TextIOWrapper(io.BytesIO(), encoding=self.encoding)
        except LookupError:
            raise InputError(
                f"--encoding {self.encoding!r} is unknown. Try utf-8, utf-16 or cp1252."
            ) from None

    @property
    def delimiter(self) -> str | None:
        """The separator as a character."""
        if self.separator is None:
            return None
        return {**SEPARATORS, r"\t": "\t"}.get(self.separator, self.separator)
