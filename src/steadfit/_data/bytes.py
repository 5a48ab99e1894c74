"""From a path or standard input to unpacked bytes, and from bytes to text."""

import codecs
import io
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import chardet
from xopen import xopen

from steadfit._data import limits
from steadfit._errors import InputError, listing

PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BLOCK = 2**20


@contextmanager
def open_bytes(source: Path) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for "-". Only plain text may be unable to seek."""
    piped = str(source) == "-"
    if piped and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("Nothing is piped to standard input. Name a file instead.")
    with ExitStack() as stack:
        try:
            file: Any = sys.stdin.buffer if piped else stack.enter_context(source.open("rb"))
            file = _unpacked(file if hasattr(file, "peek") else io.BufferedReader(file), stack)
        except FileNotFoundError:
            raise InputError(f"There is no file {source}. Check the path.") from None
        except InputError:
            raise
        except Exception as error:  # Each unpacker raises its own kinds.
            raise InputError(
                f"Cannot read {source}: {error}. Check the path, and that the file is complete."
            ) from None
        yield file


def _unpacked(file: Any, stack: ExitStack) -> io.BufferedReader:
    """Undo gzip, bzip2, xz or zstd, and then a zip archive that is not a workbook."""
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
    if {"[Content_Types].xml", "content.xml"} & set(names):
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
    while block := stream.read(_BLOCK):
        copy.write(block)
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
    if not guess.lower().startswith("utf-8"):
        shown = re.search(r"\w{,20}[^\0-\x7f]\w{,20}", sample[:9999].decode(guess, "ignore"))
        example = f", which gives {shown[0]!r}" if shown else ""
        notes.append(
            f"Read the text as {guess.replace('utf', 'UTF')}{example} (--encoding overrides this)."
        )
    return guess


def read_text(stream: io.BufferedReader, encoding: str | None, notes: list[str]) -> Iterator[str]:
    """Decode a stream in blocks. The encoding is guessed at the first block that is not ASCII."""
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
            if not encoding and (not block.isascii() or b"\0" in block[:4]):
                encoding = _guess_encoding(block, notes)
                decoder = codecs.getincrementaldecoder(encoding)()
            yield newlines.decode(decoder.decode(block)).replace("\ufeff", "")
        yield newlines.decode(decoder.decode(b"", final=True), final=True)
    except UnicodeError as error:
        raise InputError(
            f"The file is not {encoding} text ({error}). Name its encoding with --encoding, or if "
            "it is not a table of text, save it as CSV, Parquet, Excel or JSON Lines."
        ) from None


def split_lines(blocks: Iterator[str]) -> Iterator[str]:
    """Cut text into lines, refusing one that is too long before it is whole."""
    rest, count = "", 0
    for block in blocks:
        lines = (rest + block).split("\n")
        limits.check_line(count + 1, lines[0])
        rest = lines.pop()
        count += len(lines)
        yield from (line + "\n" for line in lines)
    if rest:
        yield rest
