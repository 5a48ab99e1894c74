import runpy
from pathlib import Path

import pytest
import pytorch_lightning
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import ModelParallelStrategy
from torchmetrics import CatMetric, SumMetric

from steadfit import InputError, SteadfitWarning
from steadfit.integrations import SharpnessCallback
from steadfit.sharpness import SAM, Batch, Sharpness
from steadfit.teaching import Teaching
from tests.sharpness.kit import VARIANTS, assert_same, flat, network, rows, stateful_network

# Lightning's hints about workers and idle GPUs, and its own use of a deprecated torch name.
pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    "ignore::lightning_fabric.utilities.warnings.PossibleUserWarning",
    "ignore:.*LeafSpec",
)


def momentum(model):
    return torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)


class Module(LightningModule):
    def __init__(self, net=None, optimizer=momentum):
        super().__init__()
        self.net, self.make_optimizer = net or stateful_network(), optimizer

    def training_step(self, batch, batch_idx):
        targets, logits = batch.pop("y"), self.net(batch["x"])
        return {"loss": F.cross_entropy(logits, targets), "logits": logits, "targets": targets}

    def configure_optimizers(self):
        return self.make_optimizer(self)


def data(count=6, dtype=torch.float64):
    return [dict(zip("xy", rows(8, seed, dtype), strict=True)) for seed in range(count)]


def fit(
    module,
    sharpness,
    items=None,
    *,
    teaching=None,
    callbacks=(),
    ckpt_path=None,
    kind=Trainer,
    **options,
):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = kind(
        callbacks=[SharpnessCallback(sharpness, teaching=teaching), *callbacks]
        if sharpness
        else [],
        enable_checkpointing=bool(callbacks),
        **{"accelerator": "cpu", "max_epochs": 1, **quiet, **options},
    )
    loader = torch.utils.data.DataLoader(
        items or data(), batch_size=None, generator=torch.Generator()
    )
    torch.manual_seed(1)
    trainer.fit(module, loader, ckpt_path=ckpt_path)
    return trainer


def by_hand(net, sharpness, groups, **options):
    opt = SAM(momentum(net), net, sharpness, **options)
    torch.manual_seed(1)
    for group in groups:
        opt.minimize(*(Batch(item["x"], item["y"]) for item in group))
    return net.state_dict()


def grouped(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def test_the_callback_serves_pytorch_lightning_too():
    class Other(pytorch_lightning.LightningModule):
        training_step = Module.training_step

        def configure_optimizers(self):
            return momentum(self)

    module, sharpness = Other(), Sharpness(rho=0.3)
    module.net = stateful_network()
    fit(module, sharpness, kind=pytorch_lightning.Trainer)
    assert_same(module.net.state_dict(), by_hand(stateful_network(), sharpness, grouped(data(), 1)))


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    "name", ["sam", "bisam-log", "bisam-asam", "gsam", "looksam", "m-looksam", "rsam"]
)
def test_updates_equal_a_hand_written_loop(name, accumulate):
    module = Module()
    trainer = fit(module, VARIANTS[name], accumulate_grad_batches=accumulate, gradient_clip_val=0.5)
    expected = by_hand(
        stateful_network(), VARIANTS[name], grouped(data(), accumulate), clip_norm=0.5
    )
    assert_same(module.net.state_dict(), expected, 1e-9)
    assert trainer.global_step == 6 // accumulate
    assert "training_step" not in vars(trainer.strategy)


def test_a_short_last_group_gets_its_second_pass_and_lightnings_weighting():
    module = Module(network())
    fit(module, Sharpness(rho=0.3), data(1), accumulate_grad_batches=2)
    by_hand(expected := network(), Sharpness(rho=0.3), [data(1)])
    assert_same(2 * (flat(module) - flat(network())), flat(expected) - flat(network()), 1e-9)


@pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`")
def test_resumes_from_a_checkpoint_between_looksams_refreshes(tmp_path):
    whole, resumed, sharpness = Module(network()), Module(network()), Sharpness(rho=0.3, every=4)
    saver = ModelCheckpoint(tmp_path, filename="{step}", save_top_k=-1)
    fit(whole, sharpness, data(3), callbacks=[saver], max_epochs=2)
    trainer = fit(resumed, sharpness, data(3), ckpt_path=tmp_path / "step=3.ckpt", max_epochs=2)
    assert trainer.global_step == 6
    assert_same(flat(resumed), flat(whole))


@pytest.mark.parametrize("ascent", [None, "log"])
def test_logs_and_metrics_see_only_the_unperturbed_pass(ascent):
    class Logging(Module):
        def training_step(self, batch, batch_idx):
            output = super().training_step(batch, batch_idx)
            self.total(output["loss"].detach())
            self.each.update(output["loss"].detach())
            self.log_dict(
                {"loss": output["loss"], "total": self.total}, on_epoch=True, batch_size=8
            )
            return output

        def on_train_batch_end(self, outputs, *_):
            self.seen = (outputs["loss"].item(), self.each.compute().item())

    module, (item,) = Logging(network()), data(1)
    module.total, module.each = SumMetric(), CatMetric()
    loss = F.cross_entropy(network()(item["x"]), item["y"]).item()
    logged = fit(module, Sharpness(rho=1, ascent=ascent), [item]).logged_metrics
    assert len(logged) == 4
    assert [*map(float, logged.values()), *module.seen] == pytest.approx([loss] * 6)


def test_a_grad_scaler_backs_off_and_then_agrees_with_full_precision():
    scaler, items = torch.amp.GradScaler("cpu", init_scale=256), data(4, torch.float32)
    items[0]["x"] = items[0]["x"] * torch.inf
    module, sharpness = Module(network(dtype=torch.float32)), Sharpness(rho=0.3, every=2)
    fit(module, sharpness, items, plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    expected = by_hand(network(dtype=torch.float32), sharpness, grouped(items[1:], 1))
    assert scaler.get_scale() == 128
    assert_same(module.net.state_dict(), expected, 2e-3)


def test_without_a_scaler_a_bad_gradient_skips_the_step():
    module, items = Module(network()), data(3)
    items[1]["x"] = items[1]["x"] * torch.inf
    with pytest.warns(SteadfitWarning, match="not finite"):
        fit(module, Sharpness(), items)
    expected = by_hand(network(), Sharpness(), grouped(items[::2], 1))
    assert_same(module.net.state_dict(), expected, 1e-9)


@pytest.mark.filterwarnings("ignore:`training_step` returned `None`")
def test_a_skipped_last_micro_batch_does_not_turn_sam_off():
    class Skipping(Module):
        def training_step(self, batch, batch_idx):
            return None if batch_idx else 2 * super().training_step(batch, batch_idx)["loss"]

    module = Skipping(network())
    fit(module, Sharpness(rho=0.3), data(2), accumulate_grad_batches=2)
    assert_same(module.net.state_dict(), by_hand(network(), Sharpness(rho=0.3), [data(1)]), 1e-9)
    with pytest.raises(InputError, match="last micro-batch"):
        fit(module, Sharpness(scope="micro_batch"), data(2), accumulate_grad_batches=2)


def test_sam_also_works_as_the_modules_own_optimiser_until_it_accumulates():
    class Plain(Module):
        def training_step(self, batch, batch_idx):
            return F.cross_entropy(self.net(batch["x"]), batch["y"])

    module = Plain(optimizer=lambda model: SAM(momentum(model), model, rho=0.3))
    assert fit(module, None).global_step == 6
    expected = by_hand(stateful_network(), Sharpness(rho=0.3), grouped(data(), 1))
    assert_same(module.net.state_dict(), expected, 1e-9)
    with pytest.warns(SteadfitWarning, match="SharpnessCallback"):
        fit(module, None, accumulate_grad_batches=2)
    with pytest.raises(InputError, match="already a SAM"):
        fit(module, Sharpness())


def test_what_cannot_work_is_refused_before_any_update():
    class LossOnly(Module):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx)["loss"]

    class Detached(Module):
        def training_step(self, batch, batch_idx):
            output = super().training_step(batch, batch_idx)
            return {**output, "logits": output["logits"].detach()}

    class OwnIterator(Module):
        def training_step(self, dataloader_iter):
            return super().training_step(next(dataloader_iter)[0], 0)

    manual = Module()
    manual.automatic_optimization = False
    for module, message in [
        (LossOnly(), '"logits": logits'),
        (Detached(), "without detach"),
        (manual, "manual optimisation"),
        (Module(optimizer=lambda model: torch.optim.LBFGS(model.parameters())), "L-BFGS"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(module, Sharpness(ascent="log"))
        assert_same(flat(module), flat(stateful_network()))
    with pytest.raises(InputError, match="same batch twice"):
        SharpnessCallback().setup(Trainer(accelerator="cpu", logger=False), OwnIterator(), "fit")
    sharded = Trainer(accelerator="cpu", logger=False, strategy=ModelParallelStrategy())
    with pytest.raises(InputError, match="ModelParallelStrategy"):
        SharpnessCallback().setup(sharded, Module(), "fit")
    with pytest.raises(InputError, match="row_share"):
        SharpnessCallback(Sharpness(row_share=0.5))
    with pytest.raises(InputError, match=r"Sharpness\(rho"):
        SharpnessCallback(0.05)


def test_the_example_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lightning_sam.py"))
    assert result["accuracy"] > 0.8


@pytest.mark.parametrize("options", [{"rho": 0}, {"rho": 0.3}, {"rho": 0.3, "ascent": "log"}])
def test_the_rows_of_least_loss_are_chosen_once_a_step_after_the_ramp(options):
    module, net = Module(network()), network()
    teaching, opt = Teaching("small_loss", forget=0.25), SAM(momentum(net), net, **options)
    fit(module, Sharpness(**options), teaching=teaching, max_epochs=3)
    for n_kept in (8, 6, 6):
        for item in data():
            kept = F.cross_entropy(net(item["x"]), item["y"], reduction="none").argsort()[:n_kept]
            opt.minimize(Batch(item["x"][kept], item["y"][kept]))
    assert_same(flat(module.net), flat(net), 1e-9)


@pytest.mark.parametrize("teaching", [Teaching("co_teaching", forget=0.2), Teaching("small_loss")])
def test_a_teaching_that_needs_peers_or_a_rate_is_refused(teaching):
    with pytest.raises(InputError, match="small_loss', forget="):
        SharpnessCallback(teaching=teaching)
