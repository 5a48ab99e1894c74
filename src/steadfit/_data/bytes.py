"""From a path or standard input to unpacked bytes, and from bytes to text."""

import codecs
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import chardet
from xopen import xopen

from steadfit._data import limits
from steadfit._errors import InputError, listing

_BLOCK = 2**20


class _Metered(io.RawIOBase):
    """Counts the bytes read, and holds them to the limit if they are unpacked from others."""

    def __init__(self, stream: Any, packed: "_Metered | None" = None) -> None:
        self.stream, self.packed, self.count = stream, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            block = self.stream.read(len(buffer))
        except Exception as error:  # Each unpacker raises its own kinds.
            raise OSError(error) from None
        self.count += len(block)
        if self.packed:
            limits.check_unpacked(self.count, self.packed.count)
        buffer[: len(block)] = block
        return len(block)


@contextmanager
def open_bytes(source: Path) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for "-", unpacking it if need be."""
    piped = str(source) == "-"
    if piped and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("Nothing is piped to standard input. Name a file instead.")
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if piped else stack.enter_context(source.open("rb"))
            packed = _Metered(file)
            stream: Any = io.BufferedReader(packed)
            if (unpacked := stack.enter_context(xopen(stream, "rb", threads=0))) is not stream:
                # Unpacking is far cheaper than parsing, so the first read tries the limit.
                stream = io.BufferedReader(_Metered(unpacked, packed), limits.FREE_BYTES + 1)
            elif not piped and file.seekable():
                stream = file
                file.seek(0)
            yield _unzipped(seekable(stream), stack) if stream.peek()[:4] == b"PK\3\4" else stream
    except FileNotFoundError:
        raise InputError(f"There is no file {source}. Check the path.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {source}: {error}. Check the path, and that the file is complete."
        ) from None


def seekable(stream: io.BufferedReader) -> io.BufferedReader:
    """The stream itself if it can seek, or else a copy in memory."""
    if stream.seekable():
        return stream
    copy: Any = io.BytesIO()
    while block := stream.read(_BLOCK):
        copy.write(block)
        limits.check_whole(copy.tell())
    copy.seek(0)
    return io.BufferedReader(copy)


def _unzipped(stream: io.BufferedReader, stack: ExitStack) -> io.BufferedReader:
    """The only file in a zip archive. A workbook, which is a zip too, stays as it is."""
    archive = stack.enter_context(zipfile.ZipFile(stream))
    names = [name for name in archive.namelist() if name[-1:] != "/" and "__MACOSX" not in name]
    size = sum(member.file_size for member in archive.infolist())
    limits.check_unpacked(size, stream.seek(0, io.SEEK_END))
    if {"[Content_Types].xml", "content.xml"} & set(names):
        limits.check_whole(size)
        stream.seek(0)
        return stream
    if len(names) != 1:
        raise InputError(
            f"The archive holds {len(names)} files ({listing(names, most=4)}). "
            "Unpack it, and name the table or the folder of images."
        )
    try:
        return io.BufferedReader(_Metered(stack.enter_context(archive.open(names[0]))))
    except (RuntimeError, NotImplementedError):
        raise InputError("The archive has a password or an unusual format. Unpack it.") from None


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
