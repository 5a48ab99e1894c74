"""What only a real GPU can show. A pretend one has no autocast, generator or kernels of its own."""

import pytest
import torch


@pytest.fixture(autouse=True)
def _needs_cuda():
    if not torch.cuda.is_available():
        pytest.skip("needs CUDA")
