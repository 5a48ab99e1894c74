import gzip
import io
import json
import os
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from steadfit._data import limits
from steadfit._data.table import read_table

FAR_CELL = Path(__file__).with_name("fixtures") / "far-cell.ods"
CAPPED = """
import json, resource, sys
import openpyxl, PIL.Image, pyarrow.parquet
from steadfit import InputError
from steadfit._data.images import open_image
from steadfit._data.table import read_table

read_table(sys.argv[1])  # Arrow reserves its address space on first use.
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 400 * 2**20,) * 2)
for path in sys.argv[2:]:
    try:
        open_image(path, side=8) if path.endswith(".png") else read_table(path)
        print(json.dumps("accepted"))
    except InputError as error:
        print(json.dumps(str(error)))
"""


def saved(save):
    output = io.BytesIO()
    save(output)
    return output.getvalue()


def far_cell(output, place="XFD1000000"):
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([1, 2])
    book.active[place] = 1
    book.save(output)


def zip_bomb(output):
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", b"1,2\n" * 17 * 2**20)


def repeated_text(output):
    cells = pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 900_000])
    pq.write_table(pa.table({"a": cells}), output, store_schema=False)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_oversized_input_is_refused_within_a_memory_cap(write):
    cases = {
        "bomb.gz": (gzip.compress(b"1,2\n" * 2**18) * 2000, "unpacks to over"),
        "bomb.zip": (saved(zip_bomb), "unpacks to over"),
        "wide.csv": ("a," * 5_000_000 + "\n", "over 20,000 columns"),
        "wide.jsonl": (json.dumps({"v": [0] * 30_000}), "over 20,000 columns"),
        "keys.jsonl": ("".join(f'{{"k{k}": 1}}\n' for k in range(25_000)), "over 20,000 columns"),
        "array.json": ('[{"a": 1},', "read whole"),
        "stray.xlsx": (saved(partial(far_cell, place="AW1000000")), "accepted"),
        "line.csv": ("x" * 17_000_000, "Line 1 has over"),
        "cell.csv": ("a,b\n1,2\n3," + "x" * 1_100_000, "Row 3 has over 1,000,000"),
        "cell.jsonl": (json.dumps({"a": "x" * 1_100_000}), "Row 1 has over 1,000,000"),
        "far.xlsx": (saved(far_cell), "1,000,000 rows and 16,384 columns"),
        "far.ods": (FAR_CELL.read_bytes(), "90,009 rows and 1,001 columns"),
        "repeats.parquet": (saved(repeated_text), "unpacks to over"),
        "huge.png": (saved(lambda out: Image.new("1", (10_000,) * 2).save(out, "PNG")), "pixels"),
    }
    warm_up = write(pd.DataFrame({"a": ["x"]}).to_parquet(), "small.parquet")
    paths = [write(content, name) for name, (content, _) in cases.items()]
    os.truncate(warm_up.with_name("array.json"), limits.WHOLE.most + 1)
    output = subprocess.check_output([sys.executable, "-c", CAPPED, warm_up, *paths], text=True)
    for line, (_, expected) in zip(output.splitlines(), cases.values(), strict=True):
        assert expected in json.loads(line)


def test_a_cell_just_within_the_limit_is_read(write):
    frame = read_table(write("a,b\n1," + "x" * limits.CELL.most)).frame
    assert len(frame.loc[2, "b"]) == limits.CELL.most
