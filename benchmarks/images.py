"""The image data sets of the benchmarks, as uint8 tensors of shape (rows, channels, side, side)."""

import io
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor, nn

from benchmarks.harness import Run


class Images(NamedTuple):
    x_train: Tensor
    y_train: Tensor
    x_test: Tensor
    y_test: Tensor


def digits() -> Images:
    """The 8 x 8 digits that ship with scikit-learn, for smoke runs."""
    bundle = load_digits()
    pixels = torch.tensor(bundle.images * 255 / 16).to(torch.uint8)[:, None]
    labels = torch.tensor(bundle.target)
    return Images(pixels[:1200], labels[:1200], pixels[1200:], labels[1200:])


def mnist(run: Run) -> Images:
    with np.load(run.data_file("images/mnist.npz", "MNIST (LeCun, Cortes and Burges)")) as file:
        x_train, y_train, x_test, y_test = (torch.from_numpy(file[key]) for key in Images._fields)
    return Images(x_train[:, None], y_train.long(), x_test[:, None], y_test.long())


class FlattenPixels(nn.Module):
    """Flattens in the order that channels-last images are stored in, which needs no copy."""

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 2, 3, 1).flatten(1)


def cifar10(run: Run, n_train: int = 50_000, n_test: int = 10_000, labels: str = "") -> Images:
    """A fixed random subset of CIFAR-10; `labels` names a CIFAR-10N labelling, such as "worst"."""
    origin = "CIFAR-10 (Krizhevsky) with the labels of CIFAR-10N (Wei et al.)"
    parts: list[Tensor] = []
    with np.load(run.data_file("images/cifar10n-full-jpeg.npz", origin)) as file:
        for split, count, suffix in [("train", n_train, labels), ("test", n_test, "")]:
            jpeg, starts = file[f"jpeg_{split}"], file[f"offsets_{split}"]
            rows = np.random.default_rng(0).permutation(len(starts) - 1)[:count]
            files = (io.BytesIO(jpeg[starts[row] : starts[row + 1]].tobytes()) for row in rows)
            pixels = np.stack([np.asarray(Image.open(image).convert("RGB")) for image in files])
            parts.append(torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous())
            parts.append(torch.from_numpy(file[f"y_{split}_{suffix}".rstrip("_")][rows]).long())
    return Images(*parts)
