"""The wheel works by itself, away from the checkout and without any extra."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import sys

for extra in "accelerate huggingface_hub lightning sentence_transformers transformers".split():
    sys.modules[extra] = None  # Importing it now fails.

import steadfit.cli

assert steadfit.__file__.startswith(sys.argv[1]), steadfit.__file__
assert steadfit.cli.main("fit data.csv --target label --effort quick".split()) == 0
assert steadfit.cli.main("predict model data.csv --out predictions.csv".split()) == 0

from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from steadfit._review.server import serving
from steadfit.cli._reviewed import open_review

with serving(open_review(Path("model"), Path("data.csv"), Path("checks.csv"))) as links:
    for path in ["", "state", "static/report.css", *("static/" + name for name in sys.argv[2:])]:
        assert build_opener(ProxyHandler({})).open(links.page + path).read(), path
"""


def run(*command, **options):
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


def test_the_installed_wheel_fits_predicts_reports_and_reviews(tmp_path):
    site = tmp_path / "site"
    offline = ["--no-build-isolation"] if find_spec("hatchling") else []
    run("-m", "pip", "wheel", "--no-deps", *offline, "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("steadfit-*.whl")
    run("-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, wheel)
    assert (site / "steadfit/py.typed").exists()
    assert any(site.glob("*/steadfit*")), "The steadfit command was not installed."

    labels = np.arange(16 * 12) % 16  # Enough classes for the report to need matplotlib.
    sizes = labels + np.random.default_rng(0).normal(0, 0.2, len(labels))
    pd.DataFrame({"size": sizes, "label": labels}).to_csv(tmp_path / "data.csv", index=False)
    page_files = os.listdir(ROOT / "src/steadfit/_review/static")
    environment = os.environ | {"PYTHONPATH": str(site)}
    run("-c", MAIN_JOB, site, *page_files, cwd=tmp_path, env=environment)

    page = (tmp_path / "model/report.html").read_text(encoding="utf-8")
    assert "Balanced accuracy" in page
    assert "@media print" in page
    assert "data:image/svg+xml" in page
    assert len(pd.read_csv(tmp_path / "predictions.csv")) == len(labels)
