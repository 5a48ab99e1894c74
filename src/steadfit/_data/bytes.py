"""From a path or standard input to a plain file, and from its bytes to lines of text."""

import re
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import IO

import chardet
from xopen import xopen

from steadfit._data import limits
from steadfit._errors import InputError, listing

_BLOCK = 2**20
# A few Western words score nearly alike in several encodings, so close calls go to the commonest.
_ODDS: dict[str | None, float] = {"Windows-1252": 1.4}


@contextmanager
def refusing(cause: str, remedy: str) -> Iterator[None]:
    """Turn a library's complaint about a file into a refusal. Each raises its own kinds."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{cause} ({error}). {remedy}") from None


def starts_with(path: Path, *marks: bytes) -> bool:
    """Tell a format by the file's first bytes, since its name may mislead and a pipe has none."""
    with path.open("rb") as file:
        return file.read(8).startswith(marks)


def may_be_workbook(path: Path) -> bool:
    """Tell the containers that spreadsheets save: a zip archive, or old Excel's compound file."""
    return starts_with(path, b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def unpack(source: Path, stack: ExitStack) -> Path:
    """The source itself, or if it is piped or packed a plain copy that lasts as long as `stack`."""
    with refusing(f"Cannot read {source}", "Check the path, and that the file is complete."):
        if str(source) == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise InputError("Nothing is piped to standard input. Name a file instead.")
            source = _copy(sys.stdin.buffer, stack)
        elif not source.exists():
            raise InputError(f"There is no file {source}. Check the path.")
        elif source.is_dir():
            return source
        elif not source.is_file():
            source = _copy(stack.enter_context(source.open("rb")), stack)
        with source.open("rb", buffering=0) as file:
            file.name = ""  # So that xopen goes by the content.
            with xopen(file, "rb", threads=0) as stream:
                source = source if stream is file else _copy(stream, stack, packed=file)
        return _unzip(source, stack) if starts_with(source, b"PK\x03\x04") else source


def _unzip(path: Path, stack: ExitStack) -> Path:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name[-1:] != "/" and "__MACOSX" not in name]
        size = sum(member.file_size for member in archive.infolist())
        limits.check_unpacked(size, path.stat().st_size)
        if {"[Content_Types].xml", "content.xml"} & set(names):  # A workbook.
            limits.WHOLE.check(size, "The unpacked workbook")
            return path
        if len(names) != 1:
            raise InputError(
                f"The archive holds {len(names)} files ({listing(names, most=4)}). "
                "Unpack it, and name the table or the folder of images."
            )
        return _copy(stack.enter_context(archive.open(names[0])), stack)


def _copy(stream: IO[bytes], stack: ExitStack, packed: IO[bytes] | None = None) -> Path:
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="steadfit-")), "table")
    with path.open("wb") as copy:
        while copy.write(stream.read(_BLOCK)):
            limits.check_unpacked(copy.tell(), (packed or copy).tell())
    return path


def guess_encoding(path: Path, notes: list[str]) -> str:
    """Ask chardet about the words on lines that are not ASCII, however far down they are."""
    with path.open("rb") as file:
        if 0 not in (sample := file.read(_BLOCK)):  # Not UTF-16, which it must see as it is.
            file.seek(0)
            blocks = iter(lambda: file.read(_BLOCK) + file.readline(_BLOCK), b"")
            lines = (line for b in blocks if not b.isascii() for line in b.splitlines(True))
            text = b"".join(limits.take(filterfalse(bytes.isascii, lines), _BLOCK, _BLOCK, len))
            # Numbers and repeats mislead it, so each word is given once.
            sample = b" ".join(dict.fromkeys(re.findall(rb"[@-~\x80-\xff]+", text)))
    ranked = chardet.detect_all(
        sample,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=2 * _BLOCK,
        prefer_superset=True,
    )
    best = max(ranked, key=lambda guess: guess["confidence"] * _ODDS.get(guess["encoding"], 1))
    if not (name := (best["encoding"] or "utf-8").replace("utf", "UTF")).startswith("UTF-8"):
        shown = re.search(r"\w{,20}[^\0-\x7f]\w{,20}", sample[:9999].decode(name, "ignore"))
        example = f", which gives {shown[0]!r}" if shown else ""
        notes.append(f"Read the text as {name}{example} (--encoding overrides this).")
    return name


def read_lines(text: IO[str]) -> Iterator[str]:
    """Yield the lines, refusing a long one before all of it is in memory."""
    for number, line in enumerate(iter(lambda: text.readline(limits.LINE.most + 2), ""), 1):
        limits.LINE.check(len(line) - 1, f"Line {number}")
        yield line.removeprefix("\ufeff")  # Files that were joined have one mark each.
