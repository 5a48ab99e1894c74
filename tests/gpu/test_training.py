from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.gpu.draws import DrawingOnTheCpu
from tests.sharpness.kit import flat
from tests.training.runs import all_runs, run

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
TRAINING = [name for name in all_runs() if "selmix" not in name]


def movement(name, within=None, **changes):
    function, build, options = all_runs()[name]
    torch.manual_seed(0)
    model = build()
    whole = nn.ModuleList(model if isinstance(model, list) else [model])
    if name in TRAINING and not {"score", "objective"} & set(options) and name != "estimated noise":
        options["validation"] = None  # Or the first epoch may be the one that is kept.
    start = flat(whole)
    with within or nullcontext(), DrawingOnTheCpu():
        function(model, **options | changes)
    return flat(whole).cpu() - start


@pytest.mark.parametrize("name", all_runs())
def test_a_run_moves_the_weights_as_on_the_cpu(name):
    expected, found = (movement(name, device=device) for device in ("cpu", "cuda"))
    assert (found - expected).norm() < 0.001 * expected.norm()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", TRAINING)
def test_mixed_precision_moves_the_weights_the_way_that_float32_does(name, precision):
    expected, found = (
        movement(name, device="cuda", precision=each, epochs=8) for each in ("float32", precision)
    )
    assert F.cosine_similarity(found, expected, dim=0) > 0.9


@pytest.mark.parametrize("mode", [torch.autocast, torch.device])
@pytest.mark.parametrize("name", ["arrays, average", "Dataset, ESAM", "selmix, whole network"])
def test_a_run_ignores_autocast_and_a_default_device(name, mode):
    found = movement(name, within=mode("cuda"), device="cuda")
    torch.testing.assert_close(found, movement(name, device="cuda"), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["arrays, average", "Dataset, ESAM", "images"])
def test_a_resumed_run_draws_the_same_masks(name, tmp_path):
    run(name, device="cuda", epochs=1, checkpoint=tmp_path)
    (_, resumed), (_, whole) = (
        run(name, device="cuda", checkpoint=tmp_path),
        run(name, device="cuda"),
    )
    assert resumed.history[1]["loss"] == pytest.approx(whole.history[1]["loss"], rel=1e-5)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_goes_on_with_the_other_device(first, then, precision, tmp_path):
    options = {"checkpoint": tmp_path, "precision": precision}
    _, before = run("arrays, average", device=first, epochs=1, **options)
    _, after = run("arrays, average", device=then, **options)
    assert after.history[:-1] == before.history
