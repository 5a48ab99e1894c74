import pytest
import torch
from torch.utils._pytree import tree_map_only

from tests.blocks import all_blocks, as_float32, assert_same


@pytest.mark.parametrize("name", all_blocks(as_float32))
def test_a_block_works_with_the_gpu_as_the_default_device(name):
    expected = all_blocks(as_float32)[name]()
    with torch.device("cuda"):
        found = all_blocks(as_float32, "cuda")[name]()
    assert_same(tree_map_only(torch.Tensor, torch.Tensor.cpu, found), expected)
