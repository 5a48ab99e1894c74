"""SAM in Lightning and the Hugging Face Trainer, under each precision, against the CPU."""

import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision

from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from tests.integrations import test_lightning as lightning
from tests.integrations.test_trainer import bert, trainer_for
from tests.sharpness.kit import flat, network

pytestmark = lightning.pytestmark
SCALE = 256.0  # At the default, the first steps may overflow and be skipped.
TEACHING = Teaching("small_loss", forget=0.25, ramp=0)
STEPS = {
    "sam": ({"rho": 0.3}, None),
    "bisam": ({"rho": 0.3, "ascent": "log"}, None),
    "looksam": ({"rho": 0.3, "every": 2}, None),
    "taught": ({"rho": 0.3}, TEACHING),
}


def assert_nearer_than_a_plain_step(weights_after, settings, share):
    """Rounding may take the weights only a share of the way that SAM itself takes them."""
    expected = weights_after(Sharpness(**settings), False)
    plain = weights_after(Sharpness(rho=0), False)
    found = weights_after(Sharpness(**settings), True)
    assert (found - expected).norm() < share * (plain - expected).norm()


@pytest.mark.parametrize(
    ("precision", "share"), [("32-true", 0.001), ("16-mixed", 0.05), ("bf16-mixed", 0.2)]
)
@pytest.mark.parametrize("name", STEPS)
def test_lightning(name, precision, share):
    settings, teaching = STEPS[name]

    def weights_after(sharpness, on_gpu):
        module = lightning.Module(network(dtype=torch.float32))
        options = {"accelerator": "cuda", "devices": 1, "precision": precision} if on_gpu else {}
        if options.get("precision") == "16-mixed":
            scaler = torch.amp.GradScaler(init_scale=SCALE)
            options["plugins"] = [MixedPrecision(options.pop("precision"), "cuda", scaler)]
        items = lightning.data(dtype=torch.float32)
        lightning.fit(
            module, sharpness, items, teaching=teaching, accumulate_grad_batches=2, **options
        )
        return flat(module).cpu()

    assert_nearer_than_a_plain_step(weights_after, settings, share)


@pytest.mark.parametrize(("precision", "share"), [(None, 0.001), ("fp16", 0.05), ("bf16", 0.2)])
@pytest.mark.parametrize("name", STEPS)
def test_the_trainer(name, precision, share, tmp_path):
    settings, teaching = STEPS[name]

    def weights_after(sharpness, on_gpu):
        options = {"use_cpu": not on_gpu} | ({precision: True} if on_gpu and precision else {})
        trainer = trainer_for(
            tmp_path, bert().float(), sharpness, extra={"teaching": teaching}, **options
        )
        if scaler := trainer.accelerator.scaler:
            scaler._init_scale = SCALE
        trainer.train()
        assert next(trainer.model.parameters()).is_cuda == on_gpu
        return flat(trainer.model).cpu()

    assert_nearer_than_a_plain_step(weights_after, settings, share)
