"""The blocks and the training loops on a pretend accelerator, against the same calls on the CPU."""

import subprocess
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import StackDataset

from steadfit.attacks import pgd
from steadfit.models import small_cnn
from steadfit.objectives import DecisionRule, confusion_matrix
from steadfit.training._data import Reader
from tests.blocks import THREAT, P, X, Y, all_blocks, as_float32, assert_same
from tests.training.runs import all_runs, network, rows, run, train, weights_of


def test_everything_runs_on_a_strict_device_and_gives_what_the_cpu_gives():
    root = Path(__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-m", "tests.test_devices"], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("home", "pinned", "workers"), [("cpu", True, 2), ("meta", False, 0)])
def test_only_rows_on_the_cpu_are_pinned_or_loaded_by_workers(home, pinned, workers):
    dataset = StackDataset(torch.zeros(4, 2, device=home), torch.arange(4))
    with warnings.catch_warnings(action="ignore"):  # Of more workers than cores.
        loader = Reader(torch.device("cuda"), torch.float32, workers=2)._loader(dataset)([])
    assert (loader.pin_memory, loader.num_workers) == (pinned, workers)


def the_device_is_strict(device):
    there, here = torch.ones(2, device=device), torch.ones(2)
    for refused in [
        there.double,
        there.numpy,
        lambda: there + here,
        lambda: here[there.long()],
        lambda: there.to("cpu", torch.float64),
        lambda: there.uniform_(generator=torch.Generator()),
    ]:
        with pytest.raises((TypeError, RuntimeError)):
            refused()


def results_are_where_the_docs_say(device):
    p, y = as_float32(P).to(device), as_float32(Y).to(device)
    rule = DecisionRule(torch.zeros(3, dtype=torch.float64))
    assert rule.predict(p).device == device
    for wide in (rule.scores(p), confusion_matrix(y, y, 3)):
        assert (wide.device.type, wide.dtype) == ("cpu", torch.float64)
    model = network().to(device).eval()
    assert pgd(model, X, Y, THREAT, steps=1).device == device
    x = as_float32(X).to(device)
    assert not pgd(lambda x: rule.scores(model(x).softmax(1)), x, y, THREAT, steps=1).equal(x)


def rows_may_be_on_the_device(device):
    x, y = (part.to(device) for part in rows())
    for name in ("arrays, average", "selmix"):
        expected, _ = run(name, data=StackDataset(*rows()))
        found, _ = run(name, device=device, data=StackDataset(x, y), validation=(x, y))
        torch.testing.assert_close(found, expected, rtol=0, atol=5e-3)


def a_channels_last_run_resumes(device):
    images, y = torch.rand(12, 2, 4, 4), torch.arange(12) % 3

    def weights(folder, *stages):
        for epochs in stages:
            torch.manual_seed(0)
            model = small_cnn(3, channels=2, width=2).to(memory_format=torch.channels_last)
            train(model, (images, y), epochs=epochs, device=device, checkpoint=folder)
        return weights_of(model)

    with tempfile.TemporaryDirectory() as folder:
        assert weights(folder, 1, 2).equal(weights(None, 2))


def a_run_and_its_resumption_match_the_cpu(name, expected, device):
    with tempfile.TemporaryDirectory() as folder:
        options = {"device": device}
        if any(stateful in name for stateful in ("average", "ESAM", "CNLCU", "CSST", "images")):
            options["checkpoint"] = folder
            run(name, epochs=1, **options)
        torch.testing.assert_close(run(name, **options)[0], expected, rtol=0, atol=5e-3)


def a_block_matches_the_cpu(name, expected, device):
    found = all_blocks(lambda array: as_float32(array).to(device), device)[name]()
    assert_same(tree_map_only(torch.Tensor, torch.Tensor.cpu, found), expected)


def main():
    from tests.pretend_device import pretend_device

    warnings.filterwarnings("ignore", module="steadfit|tests")
    checks = [
        the_device_is_strict,
        results_are_where_the_docs_say,
        rows_may_be_on_the_device,
        a_channels_last_run_resumes,
    ]
    named = {check.__name__: check for check in checks}
    for name, block in all_blocks(as_float32).items():
        named[name] = partial(a_block_matches_the_cpu, name, block())
    for name in all_runs():
        named[name] = partial(a_run_and_its_resumption_match_the_cpu, name, run(name)[0])
    failed = []
    with pretend_device() as device:
        for name, check in named.items():
            try:
                check(device)
            except (Exception, pytest.fail.Exception):
                print(name, traceback.format_exc(), sep="\n")
                failed.append(name)
    sys.exit(f"Failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
