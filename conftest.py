import os

import pytest
from hypothesis import settings

# The tests' problems are tiny, and parallel workers would otherwise fight over the cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["STEADFIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def tiny_effort(monkeypatch):
    """Shrink effort="quick" further, for tests of plumbing that fit many times."""
    from steadfit._learners.effort import EFFORTS

    tiny = EFFORTS["quick"]._replace(tree_rate=0.6, width=16, steps=6)
    monkeypatch.setitem(EFFORTS, "quick", tiny)


@pytest.fixture
def image_encoder(tmp_path):
    from tests.tables import tiny_image_encoder

    return tiny_image_encoder(tmp_path)


# Importing it registers a device for the whole process, so only a test's own process may.
collect_ignore = ["tests/pretend_device.py"]
