"""From a path or standard input to unpacked bytes, and from bytes to lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from steadfit._data import limits
from steadfit._errors import InputError, listing

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_BLOCK = 2**16
_UNDECODED = re.compile("[\udc80-\udcff]")


class _Counted(io.RawIOBase):
    """Passes a stream through and counts its bytes, calling `check` with the total so far."""

    def __init__(self, stream: IO[bytes], check: Callable[[int], None] = lambda _: None) -> None:
        self.stream, self.check, self.count = stream, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.stream.read(min(len(buffer), _BLOCK))
        self.count += len(block)
        self.check(self.count)
        buffer[: len(block)] = block
        return len(block)


def _buffered(raw: Any) -> io.BufferedReader:
    return io.BufferedReader(raw, _BLOCK)


def _unpacked(stream: io.BufferedReader) -> io.BufferedReader:
    unpack = next((u for magic, u in _UNPACKERS.items() if re.match(magic, stream.peek())), None)
    if unpack is None:
        return stream
    packed = _Counted(stream)
    unpacked = _Counted(unpack(packed), lambda size: limits.check_unpacked(size, packed.count))
    return _buffered(unpacked)


def seekable(stream: IO[bytes]) -> IO[bytes]:
    """The stream itself if it can seek, or else a copy in memory."""
    if stream.seekable():
        return stream
    copy = io.BytesIO()
    while block := stream.read(_BLOCK):
        copy.write(block)
        limits.check_whole(copy.tell())
    copy.seek(0)
    return copy


@contextmanager
def open_bytes(source: Path) -> Iterator[io.BufferedReader]:
    """Open a file, or standard input for "-", unpacking gzip, bzip2, xz and one-file zips."""
    try:
        with ExitStack() as stack:
            file: io.BufferedReader
            if str(source) == "-":
                if sys.stdin is None or sys.stdin.isatty():
                    raise InputError("Nothing is piped to standard input. Name a file instead.")
                file = _buffered(_Counted(sys.stdin.buffer))
            else:
                file = stack.enter_context(source.open("rb"))
            if file.seekable() and (trial := _unpacked(file)) is not file:
                # Unpacking is far cheaper than parsing, so try the limit first.
                for _ in range(limits.FREE_BYTES // _BLOCK + 1):
                    trial.read(_BLOCK)
                file.seek(0)
            yield _unzipped(_unpacked(file), stack)
    except FileNotFoundError:
        raise InputError(f"There is no file {source}. Check the path.") from None
    except PermissionError:
        raise InputError(f"Cannot read {source}: permission denied.") from None
    except _DAMAGE as error:
        raise InputError(
            f"Cannot read {source}: {error}. Check the path, and that the file is complete."
        ) from None


def _unzipped(stream: io.BufferedReader, stack: ExitStack) -> io.BufferedReader:
    """The only file in a zip archive. A workbook, which is a zip too, stays as it is."""
    if not stream.peek().startswith(b"PK\x03\x04"):
        return stream
    whole: Any = seekable(stream)
    archive = stack.enter_context(zipfile.ZipFile(whole))
    members = [m for m in archive.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]
    size = sum(member.file_size for member in members)
    limits.check_unpacked(size, whole.seek(0, io.SEEK_END))
    names = [member.filename for member in members]
    if {"[Content_Types].xml", "content.xml"} & set(names):
        limits.check_whole(size)
        whole.seek(0)
        return stream if whole is stream else _buffered(whole)
    if len(members) != 1:
        raise InputError(
            f"The archive holds {len(members)} files ({listing(names, most=4)}). "
            "Unpack it, and name the table or the folder of images."
        )
    try:
        member = stack.enter_context(archive.open(members[0]))
    except (RuntimeError, NotImplementedError):
        raise InputError("The archive has a password or an unusual format. Unpack it.") from None
    return _buffered(_Counted(member))


def _encoding_shown(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if re.match(rb"(?:[^\0]\0){4}", head):
        return "utf-16-le"
    if re.match(rb"(?:\0[^\0]){4}", head):
        return "utf-16-be"
    if len(re.findall(rb"[\0-\x08]", head[:512])) > 4:
        raise InputError(
            "The file is not a table that steadfit can read. "
            "Save it as CSV, Parquet, Excel or JSON Lines."
        )
    return "utf-8"


def read_lines(stream: io.BufferedReader, encoding: str | None, notes: list[str]) -> Iterator[str]:
    """Decode a stream. Unless told otherwise, a line that is not UTF-8 is Windows-1252."""
    chosen = encoding or _encoding_shown(stream.peek())
    if not encoding and chosen != "utf-8":
        notes.append(f"Read the text as {chosen.upper()} (--encoding overrides this).")
    lenient = not encoding and chosen == "utf-8"
    fallback = "Read text that is not UTF-8 as Windows-1252 (--encoding overrides this)."
    noted = False
    with io.TextIOWrapper(stream, chosen, "surrogateescape" if lenient else "strict") as text:
        try:
            while line := text.readline(limits.MAX_LINE_CHARACTERS):
                if not line.isascii():
                    line = line.lstrip("\ufeff")
                    if lenient and _UNDECODED.search(line):
                        line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
                        notes.extend([] if noted else [fallback])
                        noted = True
                yield line
        except UnicodeError as error:
            raise InputError(
                f"The file is not {chosen} text ({error}). Name its encoding with --encoding."
            ) from None


def whole_lines(lines: Iterator[str]) -> Iterator[str]:
    """Refuse a line that `read_lines` had to cut."""
    for number, line in enumerate(lines, 1):
        if len(line) >= limits.MAX_LINE_CHARACTERS - 1:
            raise InputError(
                f"Line {number} has over {limits.MAX_LINE_CHARACTERS:,} characters, which is "
                "the limit. Check that the file is a table with one example to a line."
            )
        yield line
