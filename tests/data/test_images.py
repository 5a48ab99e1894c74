import io

import numpy as np
import pytest
from PIL import Image

from steadfit import InputError
from steadfit._data.features import fit_features
from steadfit._data.images import open_image, thumbnail
from steadfit._data.table import read_table


def test_subfolders_are_classes(write, tmp_path):
    for name in ("cat/1.jpg", "cat/old/2.PNG", "01/3.png", "4.png", "cat/.hidden.png", "a.txt"):
        write(b"", name)
    frame, notes = read_table(tmp_path, verbatim=["label"])
    assert dict(frame.fillna("").to_numpy()) == {
        "4.png": "",
        "01/3.png": "01",
        "cat/1.jpg": "cat",
        "cat/old/2.PNG": "cat",
    }
    assert notes == ["Skipped files that are not images: 'a.txt'."]
    assert list(read_table(tmp_path / "01").frame) == ["image"]


def test_a_folder_without_images_and_paths_that_lead_nowhere_are_explained(write, tmp_path):
    source = write("file\na.png\nb.png\n")
    with pytest.raises(InputError, match="no images"):
        read_table(tmp_path)
    with pytest.raises(InputError, match=r"not found, such as .*a\.png"):
        fit_features(read_table(source).frame)


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("L", 100, (100, 100, 100)),
        ("I;16", 100 * 257, (100, 100, 100)),
        ("RGBA", (255, 0, 0, 0), (255, 255, 255)),
        ("RGBA", (255, 0, 0, 255), (255, 0, 0)),
        ("LA", (0, 0), (255, 255, 255)),
        ("P", (0, 0, 255), (0, 0, 255)),
    ],
)
def test_every_mode_becomes_rgb_on_white(mode, colour, expected, tmp_path):
    Image.new(mode, (4, 4), colour).save(tmp_path / "a.png")
    assert open_image(str(tmp_path / "a.png"), side=8).getpixel((0, 0)) == expected


def test_a_rotated_photo_is_upright_in_its_thumbnail(tmp_path):
    pixels = np.zeros((200, 400), np.uint8)
    pixels[:, :200] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise, which brings the left half to the top.
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    small = Image.open(io.BytesIO(thumbnail(str(tmp_path / "a.jpg"))))
    assert (small.format, small.size) == ("JPEG", (48, 96))
    assert small.getpixel((24, 10))[0] > 240 > 15 > small.getpixel((24, 86))[0]


def test_a_broken_image_has_no_thumbnail(write):
    assert thumbnail(str(write(b"\x89PNG\r\n\x1a\n broken", "a.png"))) is None
    assert thumbnail("") is None
