"""The blocks, the training loops and `fit` on a pretend accelerator, against the CPU.

On a real one: .ci/device cuda
"""

import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_map_only
from torch.utils.data import StackDataset

from steadfit import SteadfitClassifier
from steadfit._learners.effort import EFFORTS
from steadfit.attacks import pgd
from steadfit.models import small_cnn
from steadfit.objectives import DecisionRule, confusion_matrix
from steadfit.training._data import Reader
from tests.blocks import THREAT, P, X, Y, all_blocks, as_float32, assert_same
from tests.gpu.draws import DrawingOnTheCpu
from tests.tables import mixed_table, tiny_image_encoder
from tests.training.runs import all_runs, network, rows, run, train, weights_of


@pytest.mark.skipif(torch.__version__ < "2.10", reason="a device in Python needs torch 2.10")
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
    draws = DrawingOnTheCpu() if device.type in ("cuda", "mps") else nullcontext()
    with tempfile.TemporaryDirectory() as folder, draws:
        options = {"device": device}
        if any(stateful in name for stateful in ("average", "ESAM", "CNLCU", "CSST", "images")):
            options["checkpoint"] = folder
            run(name, epochs=1, **options)
        torch.testing.assert_close(run(name, **options)[0], expected, rtol=0, atol=5e-3)


def a_block_matches_the_cpu(name, expected, device):
    found = all_blocks(lambda array: as_float32(array).to(device), device)[name]()
    assert_same(tree_map_only(torch.Tensor, torch.Tensor.cpu, found), expected)


FITS = {
    "blend": {"effort": "thorough"},
    "network": {"mode": "network"},
    "threat": {"threat": "linf:0.1"},
    "images": {"mode": "network", "noise": 0.2},
}


def fitted_scores(name, device):
    """Every step that trains or encodes on the device: of a fit, and then of its compact form."""
    X, y, true = mixed_table(200, 0.2)
    options, tiny = {"effort": "quick"} | FITS[name], {"steps": 2, "width": 4, "folds": 2}
    tiny |= {"network_steps": 10, "network_width": 8, "attack_steps": 1, "encoder_epochs": 2}
    sizes = EFFORTS["quick"]._replace(**tiny, tree_rate=1, exhaustive=options["effort"] != "quick")
    with tempfile.TemporaryDirectory() as folder, patch.dict(EFFORTS, {options["effort"]: sizes}):
        if name == "images":
            X, y, true = (
                X[:40].assign(photo=[f"{folder}/{at}.png" for at in range(40)]),
                y[:40],
                true[:40],
            )
            for path, label in zip(X["photo"], true, strict=True):
                Image.new("RGB", (8, 8), (25 * len(label), 0, 0)).save(path)
            options["encoder"] = tiny_image_encoder(Path(folder))
        model = SteadfitClassifier(device=str(device), **options).fit(X, y.mask(X.index % 9 == 0))
        assert not [text for text in model.notes_ if "failed" in text]
        return [each.score(X, true) for each in (model, model.compact(X))]


def a_fit_matches_the_cpu(name, expected, device):
    assert fitted_scores(name, device) == pytest.approx(expected, abs=0.1)


def main(real=None):
    """`real` names a real device, such as cuda, to take the pretend one's place."""
    if real:
        in_use = nullcontext(torch.empty(0, device=real).device)
    else:
        from tests.pretend_device import pretend_device

        in_use = pretend_device()
    warnings.filterwarnings("ignore", module="steadfit|tests|__main__")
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
    for name in FITS:
        named[f"fit: {name}"] = partial(a_fit_matches_the_cpu, name, fitted_scores(name, "cpu"))
    if real:  # These hold only where there is no float64.
        del named["the_device_is_strict"], named["results_are_where_the_docs_say"]
    failed = []
    with in_use as device:
        for name, check in named.items():
            try:
                check(device)
            except (Exception, pytest.fail.Exception):
                print(name, traceback.format_exc(), sep="\n")
                failed.append(name)
    sys.exit(f"Failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
