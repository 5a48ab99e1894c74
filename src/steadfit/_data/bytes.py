"""From a path or standard input to unpacked bytes, and from bytes to text."""

import codecs
import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import chardet
from xopen import xopen

from steadfit._data import limits
from steadfit._errors import InputError, listing

PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BLOCK = 2**20


@contextmanager
def refusing(cause: str, remedy: str) -> Iterator[None]:
    """Turn a library's complaint about a file into a refusal. Each raises its own kinds."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{cause} ({error}). {remedy}") from None


def open_bytes(source: Path, stack: ExitStack) -> io.BufferedReader:
    """Open and unpack a file, or standard input for "-". Only plain text may be unable to seek."""
    if (piped := str(source) == "-") and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("Nothing is piped to standard input. Name a file instead.")
    if not piped and not source.exists():
        raise InputError(f"There is no file {source}. Check the path.")
    file: Any = sys.stdin.buffer if piped else stack.enter_context(source.open("rb"))
    file = file if hasattr(file, "peek") else io.BufferedReader(file)
    start = io.BytesIO(file.peek()[:8])  # By content, since a file's name may mislead.
    packed = xopen(start, "rb", threads=0) is not start
    if not file.seekable() and (packed or file.peek()[:4] in (PARQUET, *WORKBOOKS)):
        file = _spooled(file, stack, None if packed else limits.check_whole)
    if packed:
        stream, read = stack.enter_context(xopen(file, "rb", threads=0)), file.tell
        file = _spooled(stream, stack, lambda size: limits.check_unpacked(size, read()))
    if file.peek()[:4] != WORKBOOKS[0]:
        return file
    archive = stack.enter_context(zipfile.ZipFile(file))
    names = [name for name in archive.namelist() if name[-1:] != "/" and "__MACOSX" not in name]
    size = sum(member.file_size for member in archive.infolist())
    limits.check_unpacked(size, file.seek(0, io.SEEK_END))
    if {"[Content_Types].xml", "content.xml"} & set(names):  # A workbook.
        limits.check_whole(size)
        file.seek(0)
        return file
    if len(names) != 1:
        raise InputError(
            f"The archive holds {len(names)} files ({listing(names, most=4)}). "
            "Unpack it, and name the table or the folder of images."
        )
    return _spooled(stack.enter_context(archive.open(names[0])), stack)


def _spooled(stream: Any, stack: ExitStack, check: Callable[[int], None] | None = None) -> Any:
    """Copy a stream to a temporary file, calling `check` with the size so far."""
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while copy.write(stream.read(_BLOCK)):
        if check:
            check(copy.tell())
    copy.seek(0)
    return copy


def _guess_encoding(block: bytes, notes: list[str]) -> str:
    """Ask chardet about the distinct words, since a table's numbers and repeats mislead it."""
    cells = dict.fromkeys(re.split(rb"[\r\n,;\t]", block))
    words = sorted(filter(re.compile(rb"[A-Za-z\x80-\xff]").search, cells), key=bytes.isascii)
    sample = block if b"\0" in block[:4] else b" ".join(words)
    era = chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(sample, encoding_era=era, prefer_superset=True)["encoding"] or "utf-8"
    if not (name := guess.replace("utf", "UTF")).startswith("UTF-8"):
        shown = re.search(r"\w{,20}[^\0-\x7f]\w{,20}", sample[:9999].decode(guess, "ignore"))
        example = f", which gives {shown[0]!r}" if shown else ""
        notes.append(f"Read the text as {name}{example} (--encoding overrides this).")
    return guess


def read_text(stream: io.BufferedReader, encoding: str | None, notes: list[str]) -> Iterator[str]:
    """Decode a stream in blocks. The encoding is guessed at the first block that is not ASCII."""
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for block in chain(iter(lambda: stream.read(_BLOCK) + stream.readline(_BLOCK), b""), [b""]):
        if not encoding and (not block.isascii() or b"\0" in block[:4]):
            encoding = _guess_encoding(block, notes)
            decoder = codecs.getincrementaldecoder(encoding)()
        with refusing(
            f"The file is not {encoding} text",
            "Name its encoding with --encoding, or if it is not a table of text, save it as CSV.",
        ):
            text = decoder.decode(block, final=not block)
        yield newlines.decode(text, final=not block).replace("\ufeff", "")


def split_lines(blocks: Iterator[str]) -> Iterator[list[str]]:
    """Cut each block into lines, refusing a long one early. Only the very last has no line end."""
    rest, number = "", 1
    for block in blocks:
        *lines, rest = (rest + block).split("\n")
        if len(lines[0] if lines else rest) > limits.MAX_LINE_CHARACTERS:
            raise InputError(
                f"Line {number} has over {limits.MAX_LINE_CHARACTERS:,} characters, which is the "
                "limit. Check that the file is a table with one example to a line."
            )
        number += len(lines)
        yield [line + "\n" for line in lines]
    yield [rest]
