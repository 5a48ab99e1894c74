"""Both frameworks in two processes, with accumulation, against one hand-written loop."""

import sys

from lightning.pytorch.plugins.environments import TorchElasticEnvironment

from steadfit.sharpness import Sharpness
from tests.integrations import test_lightning as lightning
from tests.integrations import test_trainer as trainer
from tests.sharpness.kit import assert_same, flat, network
from tests.sharpness.two_processes import fork, needs_linux, run_module

# Each has one perturbation per micro-batch or one for all, so one process can do the same.
SETTINGS = [
    Sharpness(rho=0.3, ascent="log", scope="global"),
    Sharpness(rho=0.3, every=2, scope="micro_batch"),
]


def lightning_under_ddp(_rank):
    options = {"strategy": "ddp", "devices": 2, "accumulate_grad_batches": 2}
    for settings in SETTINGS:
        module, items = lightning.Module(network()), lightning.data(4)
        plugins = [TorchElasticEnvironment()]
        lightning.fit(module, settings, items, max_epochs=2, plugins=plugins, **options)
        expected = lightning.by_hand(network(), settings, [items, items])
        assert_same(module.net.state_dict(), expected, 1e-9)


def trainer_under_ddp(_rank):
    options = {"ddp_backend": "gloo", "gradient_accumulation_steps": 2}
    for settings in SETTINGS:
        model, expected = trainer.bert(), trainer.bert()
        trainer.trainer_for(sys.argv[1], model, settings, **options).train()
        assert_same(flat(model), trainer.by_hand(expected, settings, 4)[0], 1e-9)


@needs_linux
def test_two_processes(tmp_path):
    passed = run_module("tests.integrations.test_distributed", tmp_path)
    assert passed >= {"lightning_under_ddp", "trainer_under_ddp"}


if __name__ == "__main__":
    trainer.bert()  # Imports the model's code once, before the fork.
    fork(lightning_under_ddp, trainer_under_ddp)
