"""The real browser in which pages are tested."""

import os
import shutil

import pytest


def find_chromium():
    """Without it, the test is skipped, or in CI fails."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    return chromium
