"""What cannot work is refused before any weight moves, with the remedy."""

import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch.utils.data import ChainDataset, DataLoader, TensorDataset

import steadfit
from steadfit import InputError, SteadfitWarning
from steadfit.attacks import Threat
from steadfit.geometry import SteepestDescent
from steadfit.models._stacked import StackedLinear
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import FixMatch

X, Y = torch.linspace(-1, 1, 48).view(12, 4), torch.arange(12) % 3
train = partial(steadfit.train, epochs=1, progress=False)
SHARED = nn.Linear(4, 3)


class Flattening(StackedLinear):
    def forward(self, inputs):
        return super().forward(inputs.flatten(1))


REFUSALS = {
    "nn.Module or a list": {"model": nn.Linear},
    "share trained parameters": {"model": [SHARED, nn.Sequential(SHARED)]},
    "same classes": {"model": [nn.Linear(4, 3), nn.Linear(4, 5)]},
    "pass it alone": {"model": [StackedLinear(4, 3, n_peers=2), nn.Linear(4, 3)]},
    "Unfreeze": {"model": nn.Linear(4, 3).requires_grad_(False)},
    r"shape \(2, 1, 3\)": {"data": (X[:, None], Y)},
    "3 classes, but the model has 2": {"model": nn.Linear(4, 2)},
    "targets of validation span 4": {"validation": (X, Y + 1)},
    r"\[12, 5\] rows": {"data": (X, Y[:5])},
    r"\[12, 0\] rows": {"data": (X, Y[:0])},
    r"\[0, 0\] rows": {"data": [X[:0], Y[:0]]},
    r"torch.float64 \(2, 4\)": {"data": (X.double(), Y)},
    "needs the attribute n_peers": {"model": nn.Sequential(StackedLinear(4, 3, n_peers=2))},
    "has no rows": {"data": []},
    "has no targets": {"data": X},
    "include -1": {"data": (X, Y - 1)},
    "include 0.5": {"data": (X, Y / 2)},
    "include nan": {"data": (X, Y * math.nan)},
    "holds text, such as 'a'. Name the model's outputs with classes=": {"data": (X, ["a"] * 12)},
    "one class index": {"data": (X, X)},
    "sum to 0": {"data": (X, torch.zeros(12, 3))},
    "under 'labels'": {"data": {"input": X, "y": Y}},
    "read as row weights": {"data": (X, Y, -Y)},
    "numbers the rows": {"data": TensorDataset(X, Y, torch.arange(12))},
    "weight 0": {"data": (X, Y, 0 * Y)},
    "its .dataset": {"data": DataLoader(TensorDataset(X, Y))},
    "fetched by number": {"data": ChainDataset([])},
    "Pass validation": {"patience": 3},
    "one or the other": {"validation": (X, Y), "score": "loss", "objective": "mcc"},
    "objective=": {"validation": (X, Y), "score": "accuracy"},
    "Did you mean 'min_recall'": {"validation": (X, Y), "objective": "minrecall"},
    "2 class names": {"classes": ["a", "b"]},
    "test is for judging rules": {"validation": (X, Y), "test": (X, Y)},
    "too few to set": {"validation": (X[:3], torch.arange(3)), "require": "recall[0]>=0.5"},
    "first rows of test": {"validation": (X, Y), "test": (X[:, :2], Y), "require": "recall[0]>=0"},
    "cannot be trained for": {"validation": (X, Y % 2), "objective": "min_recall"},
    "not a class": {"validation": (X, Y), "require": "recall[7]>=0.5"},
    "no rows of the classes '2'": {"validation": (X, Y % 2), "require": "recall[2]>=0.5"},
    "two or more networks": {"teaching": Teaching(), "noise": "auto"},
    "noise='auto' to have": {"teaching": Teaching("small_loss")},
    "2 rates for 3 classes": {"teaching": Teaching("small_loss", forget=[0.1, 0.2])},
    "For 20% wrong labels": {"teaching": Teaching("small_loss"), "noise": 20},
    "on 12 rows": {"teaching": Teaching("small_loss"), "noise": "auto"},
    "no effect": {"noise": 0.2},
    "must be a Teaching": {"teaching": "co_teaching"},
    "must be a Sharpness": {"sharpness": 0.05},
    "2 radii for 1": {"sharpness": Sharpness(rho=[0.1, 0.2])},
    "Tokens": {"data": ({"input": X}, Y), "threat": Threat(2, 1)},
    r"\(peers, batch, ...\)": {"model": Flattening(4, 3, n_peers=2), "threat": Threat(2, 1)},
    "outside": {"threat": Threat(2, 1, bounds=(0, 1))},
    "augment='table' or": {"unlabelled": X},
    "as unlabelled=": {"fixmatch": FixMatch()},
    "with no targets": {"unlabelled": (X, Y), "augment": "table"},
    "channels, height": {"augment": "image"},
    "Did you mean 'image'": {"augment": "images"},
    "Did you mean 'csst'": {"balance": "CSST"},
    "either loss or balance": {"balance": "logit_adjustment", "loss": nn.CrossEntropyLoss()},
    "reduction='none'": {"loss": nn.CrossEntropyLoss()},
    "lambda parameters": {"optimizer": torch.optim.SGD(SHARED.parameters())},
    "other peers": {
        "model": StackedLinear(4, 3, n_peers=2),
        "optimizer": partial(SteepestDescent, lr=1),
    },
    "follows the validation": {"scheduler": lambda optimizer, steps: ReduceLROnPlateau(optimizer)},
    "epochs must": {"epochs": 0},
    "batch_size must": {"batch_size": 1.5},
    "average is": {"average": 1},
    "clip_norm must": {"clip_norm": 0},
    "Unknown precision": {"precision": "fp16"},
    "Unknown device": {"device": "gpu"},
    "no device 'cuda:99'": {"device": "cuda:99"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    model = nn.Linear(4, 3)
    before = model.weight.clone()
    with pytest.raises(InputError, match=message):
        train(**{"model": model, "data": (X, Y), **REFUSALS[message]})
    assert model.weight.cpu().equal(before)


def test_a_class_that_validation_lacks_is_named():
    with pytest.warns(SteadfitWarning, match="no rows of the classes '2'"):
        train(nn.Linear(4, 3), (X, Y), validation=(X, Y % 2))


def test_missing_inputs_never_give_a_model_in_silence():
    with pytest.warns(SteadfitWarning), pytest.raises(InputError, match="NaN in the inputs"):
        train(nn.Linear(4, 3), (X.where(X < 1, math.nan), Y))


@pytest.mark.parametrize("options", [{"threshold": 95}, {"weight": -1}, {"ratio": 0.5}])
def test_fixmatch_checks_its_numbers(options):
    with pytest.raises(InputError, match=next(iter(options))):
        FixMatch(**options)
