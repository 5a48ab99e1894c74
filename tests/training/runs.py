"""Short runs that between them take every path through `train` and `selmix`."""

import math
from functools import partial

import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import StackDataset

import steadfit
from steadfit.attacks import Threat
from steadfit.geometry import ScaleFreeAdam, SteepestDescent
from steadfit.models import StackedMLP, mlp, small_cnn
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import FixMatch

train = partial(steadfit.train, epochs=2, batch_size=48, progress=False)
selmix = partial(steadfit.selmix, rounds=2, steps=2, batch_size=16, progress=False)
taught = partial(Teaching, forget=0.25, ramp=1)


def rows():
    y = torch.arange(48) % 3
    return (torch.arange(48 * 4).view(48, 4) * 37 % 64) / 64 + 4 * torch.eye(4)[y], y


def network():
    return nn.Sequential(nn.BatchNorm1d(4), mlp(4, 3, hidden=[5], dropout=0.2))


def pair():
    return [network(), network()]


def stacked():
    return StackedMLP(4, 3, hidden=[8], dropout=0.2)


def all_runs():
    """For each name: the function, what builds its model, and its other arguments."""
    x, y = rows()
    soft = (0.1 + 0.7 * torch.eye(3, dtype=torch.float64))[y]
    images, weights = x[:, None, :, None].repeat(1, 1, 2, 8), 1.0 + y.numpy()
    semi = {"unlabelled": x.flip(0), "augment": "table", "fixmatch": FixMatch(threshold=0.3)}
    runs = {
        "arrays, average": (
            train,
            network,
            {"data": (x.numpy(), y.numpy(), weights), "average": 0.5},
        ),
        "soft targets, BiSAM": (
            train,
            network,
            {
                "data": (x, soft),
                "validation": (x, soft),
                "score": "loss",
                "sharpness": Sharpness(ascent="mix"),
                **semi,
            },
        ),
        "Dataset, ESAM": (
            train,
            network,
            {
                "data": StackDataset(x, list(soft.numpy())),
                "sharpness": Sharpness(perturb_share=0.5, row_share=0.5),
                "teaching": taught("self_paced"),
            },
        ),
        "co-teaching, ASAM": (
            train,
            pair,
            {"teaching": taught(), "sharpness": Sharpness(adaptive=True)},
        ),
        "estimated noise": (train, partial(nn.Linear, 4, 3), {"noise": "auto"}),
        "CNLCU, LookSAM, noise matrix": (
            train,
            stacked,
            {
                "teaching": Teaching("cnlcu_hard", ramp=1),
                "noise": [[0.9, 0.1, 0], [0, 0.6, 0.4], [0, 0, 1]],
                "sharpness": Sharpness(every=2),
                "clip_norm": 1.0,
            },
        ),
        "JoCoR, GSAM": (
            train,
            pair,
            {
                "teaching": taught("jocor"),
                "sharpness": Sharpness(gap_weight=0.2),
                "accumulate": 2,
                "batch_size": 24,
            },
        ),
        "co-teaching+, threat": (
            train,
            stacked,
            {
                "teaching": taught("co_teaching_plus"),
                "threat": Threat(2, 0.1, bounds=(0, 5)),
                "attack_steps": 1,
                "balance": "logit_adjustment",
            },
        ),
        "exact threat, steepest descent": (
            train,
            partial(nn.Linear, 4, 3),
            {
                "threat": Threat(math.inf, 0.1),
                "optimizer": partial(SteepestDescent, lr=0.1, weight_norm=1),
                "scheduler": lr_scheduler.CosineAnnealingLR,
            },
        ),
        "FixMatch, CSST": (
            train,
            network,
            {"balance": "csst", "objective": "min_recall", **semi},
        ),
        "images": (
            train,
            partial(small_cnn, 3, channels=1, width=2),
            {
                "data": (images, y),
                "validation": (images, y),
                "unlabelled": images,
                "augment": "image",
                "optimizer": ScaleFreeAdam,
            },
        ),
        "selmix": (selmix, network, {"noise": 0.1}),
        "selmix, whole network": (
            selmix,
            network,
            {"data": (x, soft), "freeze": False, "unlabelled": x, "checked": y, "augment": "table"},
        ),
    }
    return {
        name: (function, build, {"data": (x, y), "validation": (x, y)} | options)
        for name, (function, build, options) in runs.items()
    }


def weights_of(model):
    models = model if isinstance(model, list) else [model]
    return torch.cat([t.cpu().flatten() for each in models for t in each.state_dict().values()])


def run(name, *, device="cpu", **changes):
    """Give the weights that a run ends with, and its result."""
    function, build, options = all_runs()[name]
    torch.manual_seed(0)
    model = build()
    result = function(model, device=device, **options | changes)
    return weights_of(model), result
