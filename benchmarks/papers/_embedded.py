"""CIFAR-10 as a pretrained encoder sees it, which lets a CPU reach a deep network's accuracy."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from benchmarks.harness import Run
from benchmarks.images import Images, cifar10
from steadfit._data.encoder_spec import DEFAULT_ENCODERS
from steadfit._data.encoders import load_encoder, pin_encoder

WIDTH = 384
SIDE = 168  # Twelve of the encoder's patches each way, at half the cost of its own 224 pixels.


def head(n_inputs: int) -> nn.Module:
    """A network on the embeddings, with enough weights to memorise them."""
    return nn.Sequential(
        *(nn.Linear(n_inputs, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU(True)),
        *(nn.Linear(512, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU(True)),
        nn.Linear(512, 10),
    )


@cache
def _encoder(dtype: torch.dtype) -> Any:
    return load_encoder(pin_encoder("image", DEFAULT_ENCODERS["image"])).to(dtype)


@torch.no_grad()
def embed(images: Tensor, precision: str) -> Tensor:
    encoder = _encoder(dtype := getattr(torch, precision))
    processor = encoder.processor
    mean, spread = torch.tensor([processor.image_mean, processor.image_std])[..., None, None]
    embeddings = torch.empty(len(images), WIDTH)
    for batch, out in zip(images.split(16), embeddings.split(16), strict=True):
        pixels = (F.interpolate(batch / 255, SIDE, mode="bicubic") - mean) / spread
        out.copy_(encoder.pool({"pixel_values": pixels.to(dtype)}))
    return embeddings


def embedded_cifar10(run: Run, precision: str) -> Images:
    """The embeddings have unit variance on the training images."""
    images = cifar10(run)
    pixels, parts = torch.cat([images.x_train, images.x_test]), []
    for number, part in enumerate(pixels.split(2000)):  # Kept with the results, so a run resumes.
        if not (path := run.out / f"embedded-{number}.safetensors").exists():
            save_file({"embeddings": embed(part, precision)}, path)
        parts.append(load_file(path)["embeddings"])
    known, test = torch.cat(parts).tensor_split([len(images.x_train)])
    known, test = ((x - known.mean(0)) / known.std(0) for x in (known, test))
    return images._replace(x_train=known, x_test=test)
