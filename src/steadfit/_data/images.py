"""Image files: listing a folder of them, opening one, and making a thumbnail."""

import hashlib
import io
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from steadfit._data.cells import TEXT
from steadfit._data.limits import MAX_PIXELS
from steadfit._errors import InputError, listing

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF")


def list_images(folder: Path, notes: list[str]) -> pd.DataFrame:
    """List a folder as a table, which may be empty: `image`, and as `label` any subfolder."""
    images: list[str] = []
    others: list[str] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        for name in sorted(name for name in files if not name.startswith(".")):
            path = Path(parent, name).relative_to(folder).as_posix()
            usable = name.lower().endswith(IMAGE_SUFFIXES) and not _is_mangled(path)
            (images if usable else others).append(path)
    if not images:
        return pd.DataFrame()
    frame = pd.DataFrame({"image": images}, index=range(1, len(images) + 1), dtype=TEXT)
    labels = [path.partition("/")[0] if "/" in path else None for path in images]
    if any(labels):
        frame["label"] = pd.array(labels, dtype=TEXT)
    if others:
        notes.append(f"Skipped files that are not images: {listing(others, most=5)}.")
    if (splits := set(labels) & {"train", "test", "val", "valid", "validation"}) >= {"train"}:
        notes.append(
            f"The subfolders {listing(sorted(map(str, splits)))} were taken as classes. "
            f"If they are splits, name {folder / 'train'} instead."
        )
    return frame


def _raise(error: OSError) -> None:
    raise InputError(f"Cannot read {error.filename}: {error.strerror}.")


def _is_mangled(path: str) -> bool:
    """Whether a file name has bytes that are not text, so that no table could hold it."""
    return any("\ud800" <= character <= "\udfff" for character in path)


def image_digest(path: str) -> bytes:
    """The SHA-256 of a file's content."""
    if not os.path.isfile(path):
        raise InputError("there is no such file")
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(str(error.strerror).lower()) from None


def open_image(path: str, *, side: int) -> "Image":
    """Open an image upright, in RGB, on white. A large one is reduced to a few times `side`.

    Raises:
        InputError: The file is missing, damaged or too large.
    """
    from PIL import Image, ImageOps

    too_large = f"it has over {MAX_PIXELS:,} pixels, which is the limit"
    if not os.path.isfile(path):
        raise InputError("there is no such file")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            file.draft(None, (2 * side, 2 * side))
            image = _eight_bits(ImageOps.exif_transpose(file))
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InputError("it is damaged or not an image") from None
    image = image.reduce(max(1, min(image.size) // (2 * side)))
    if max(image.size) > 8 * min(image.size):  # Encoders enlarge the short side to `side`.
        image = image.resize([min(length, 8 * min(image.size)) for length in image.size])
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")


def _eight_bits(image: "Image") -> "Image":
    """Scale deep greys, which Pillow would clip to white."""
    from PIL import Image

    if not image.mode.startswith(("I", "F")):
        return image
    pixels = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535 if image.mode.startswith("I;16") else float(pixels.max()) or 1
    return Image.fromarray((pixels * (255 / white)).clip(0, 255).round().astype(np.uint8))


def thumbnail(path: str, *, side: int = 96) -> bytes | None:
    """A JPEG of at most `side` pixels each way, or None if the image cannot be read."""
    try:
        image = open_image(path, side=side)
    except InputError:
        return None
    image.thumbnail((side, side))
    image.info.clear()
    output = io.BytesIO()
    image.save(output, "JPEG", quality=80)
    return output.getvalue()
