"""Long-tailed image data with unlabelled rows, and the recipes that are trained on them."""

import gzip
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR

from benchmarks import images
from benchmarks.harness import Run
from steadfit import InputError
from steadfit.models import mlp, wide_resnet
from steadfit.noise import flip_labels

N_CLASSES, NOISE_RATE, BATCH = 10, 0.2, 64
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")

Rows = tuple[Tensor, Tensor]


def fashion_mnist(run: Run) -> images.Images:
    names = [
        f"{s}-{part}-ubyte.gz" for s in ("train", "t10k") for part in ("images-idx3", "labels-idx1")
    ]
    own = run.data / "images" / "fashion-mnist"
    folder = own if own.exists() else DEBIAN_FOLDER
    if not all((folder / name).exists() for name in names):
        raise InputError(
            "Fashion-MNIST (Xiao, Rasul and Vollgraf) is missing. Install the Debian package "
            f"dataset-fashion-mnist, put its four files in {own}, or pass --smoke."
        )
    parts = []
    for name in names:
        content = np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8)
        values = (
            content[16:].reshape(-1, 1, 28, 28) if "images" in name else content[8:].astype(int)
        )
        parts.append(torch.tensor(values))
    return images.Images(*parts)


def two_convolutions() -> nn.Sequential:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, N_CLASSES)),
    )


@dataclass(frozen=True)
class Config:
    load: Callable[[Run], images.Images]
    network: Callable[[], nn.Sequential]
    epochs: int
    training: dict[str, Any]
    fine_tuning: dict[str, Any] = field(default_factory=dict)
    backbone_rounds: int = 30
    most_labels: int = 1500
    imbalance: int = 100
    validation_rows: int = 500  # Of each class.


_ADAMW = {
    "optimizer": partial(torch.optim.AdamW, lr=3e-3, fused=True),
    "scheduler": CosineAnnealingLR,
}
SMALL = Config(fashion_mnist, two_convolutions, epochs=15, training=_ADAMW | {"augment": "image"})
SMOKE = Config(
    lambda _run: images.digits(),
    partial(mlp, 64, N_CLASSES, hidden=[128]),
    epochs=12,
    training=_ADAMW | {"augment": "table"},
    fine_tuning={"rounds": 8, "steps": 3},
    backbone_rounds=2,
    most_labels=30,
    imbalance=10,
    validation_rows=25,
)
FULL = Config(
    images.cifar10,
    partial(wide_resnet, N_CLASSES),
    epochs=2**20 // math.ceil(3720 / BATCH),
    training={
        "augment": "image",
        "optimizer": partial(
            torch.optim.SGD, lr=0.03, momentum=0.9, nesterov=True, weight_decay=5e-4
        ),
        "scheduler": lambda sgd, n: LambdaLR(sgd, lambda t: math.cos(7 * math.pi * t / (16 * n))),
        "average": 0.999,
    },
    fine_tuning={"freeze": False, "augment": "image", "rounds": 200, "steps": 50, "lr": 3e-4},
    backbone_rounds=200,
)


class Setting(NamedTuple):
    semi: bool = False  # With unlabelled rows.
    noise: str = ""  # The kind of wrong labels.
    skewed_validation: bool = False  # Long-tailed too.
    few_validation: bool = False  # A tenth of the rows.
    unlabelled: str = "alike"  # The sizes of their classes: "alike", "balanced" or "reversed".
    length: int = 1  # Of training, in multiples of the recipe's epochs.


class Problem(NamedTuple):
    data: Rows
    unlabelled: Tensor | None
    validation: Rows
    test: Rows
    true_validation: Tensor
    transition: Tensor | None

    @property
    def judged(self) -> Tensor:
        """The inputs of the test rows, then of the validation rows."""
        return torch.cat([self.test[0], self.validation[0]])


def long_tail(most: int, imbalance: int) -> list[int]:
    """Class sizes that fall geometrically. The 1e-9 keeps 15 from being rounded down to 14."""
    return [int(most * imbalance ** (-k / (N_CLASSES - 1)) + 1e-9) for k in range(N_CLASSES)]


def draw(source: images.Images, recipe: Config, setting: Setting, seed: int) -> Problem:
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(source.y_train), generator=generator)
    labelled, unlabelled = (long_tail(n * recipe.most_labels, recipe.imbalance) for n in (1, 2))
    if setting.unlabelled != "alike":
        unlabelled = (
            unlabelled[::-1] if setting.unlabelled == "reversed" else unlabelled[:1] * N_CLASSES
        )
    by_class = []
    for label in range(N_CLASSES):
        sizes = [labelled[label], unlabelled[label], recipe.validation_rows]
        if setting.few_validation:
            sizes[2] //= 10
        if setting.skewed_validation:  # The largest class has too few images for more.
            sizes[1:] = (sizes[1], sizes[0]) if setting.semi else (0, sizes[1])
        own = order[source.y_train[order] == label][: sum(sizes)]
        by_class.append(own.split([*sizes[:2], len(own) - sum(sizes[:2])]))  # Or what is left.
    data, extra, validation = map(torch.cat, zip(*by_class, strict=True))
    labels, transition = source.y_train, None
    if noise := setting.noise:
        labels, _, transition = flip_labels(labels, NOISE_RATE, kind=noise, generator=generator)
    return Problem(
        (source.x_train[data] / 255, labels[data]),
        source.x_train[extra] / 255 if setting.semi else None,
        (source.x_train[validation] / 255, labels[validation]),
        (source.x_test / 255, source.y_test),
        source.y_train[validation],
        transition,
    )
