"""BiSAM against SAM and the base optimiser, on images with clean and wrong labels and on CoLA.

The paper is "Improving SAM Requires Rethinking its Optimization Formulation" (ICML 2024).
Parts for --only: cifar, mnist, mnist-noisy, cola; with --full: cifar, cifar-noisy, cola. MNIST is
not in the paper: it stands in because a network that can memorise it is cheap enough for a CPU.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.metrics import matthews_corrcoef
from torch import Tensor
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.images import Images, cifar10, digits, mnist
from benchmarks.papers import _cola
from steadfit import train
from steadfit.models import mlp, small_cnn, wide_resnet
from steadfit.noise import flip_labels
from steadfit.sharpness import Sharpness

N_TRAIN, N_VALIDATION = 1536, 4000
EPOCHS = {"cifar": 20, "mnist": 50}
NOISE_RATE = 0.4
TUNING_SEED = 100


class Mixup:
    """Blends each image with its neighbour in the batch, and their losses to match."""

    def __init__(self, alpha: float) -> None:
        self.shares, self.share = torch.distributions.Beta(alpha, alpha), 1.0

    def blend(self, images: Tensor) -> Tensor:
        self.share = self.shares.sample().item()
        return images.roll(1, 0).lerp(images, self.share)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        own, other = (
            F.cross_entropy(logits, y, reduction="none") for y in (labels, labels.roll(1))
        )
        return other.lerp(own, self.share)


def crop_and_mirror(images: Tensor) -> Tensor:
    """The usual CIFAR augmentation: shift by up to 4 pixels, and mirror half of the images."""
    padded, side = F.pad(images, (4, 4, 4, 4)), images.shape[-1]
    corners = torch.randint(9, (len(images), 2)).tolist()
    crops = [p[:, i : i + side, j : j + side] for p, (i, j) in zip(padded, corners, strict=True)]
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(mirrored, torch.stack(crops).flip(-1), torch.stack(crops))


@cache
def load_images(run: Run, data: str) -> Images:
    if run.smoke:
        images = digits()
    elif data == "mnist":
        images = mnist(run)
    else:
        images = cifar10(run) if run.full else cifar10(run, N_TRAIN + N_VALIDATION, 5000)
    rows = slice(None)
    if data == "mnist":
        shuffled = torch.randperm(len(images.y_train), generator=torch.Generator().manual_seed(0))
        rows = shuffled[: N_TRAIN + N_VALIDATION]

    def prepare(pixels: Tensor) -> Tensor:
        pooled = F.avg_pool2d(pixels.float(), 1 if run.smoke or run.full else 2)
        return pooled.flatten(1) / 255 if data == "mnist" else pooled / 64 - 2

    x_train, y_train, x_test, y_test = images
    return Images(prepare(x_train[rows]), y_train[rows], prepare(x_test), y_test)


def sharpness_of(method: str, rho: float) -> Sharpness | None:
    ascents = {"SAM": None, "BiSAM": "log"}
    return Sharpness(rho=rho, ascent=ascents[method]) if method in ascents else None


def fit_images(data: str, rate: float, run: Run, method: str, value: float, seed: int) -> float:
    x, y, x_test, y_test = load_images(run, data)
    n_rows, epochs = N_TRAIN, EPOCHS[data]
    if run.smoke or run.full:
        n_rows, epochs = (256, epochs // 2) if run.smoke else (len(y), 200)
    torch.manual_seed(seed)
    given = flip_labels(y, rate).labels
    if data == "mnist":
        model = mlp(x.shape[1], 10, hidden=(256,), dropout=0)
    else:
        model = wide_resnet(10) if run.full else small_cnn(10, channels=x.shape[1], width=16)
    options = {"augment": crop_and_mirror} if run.full else {}
    if method == "mixup":
        mixup, before = Mixup(value), options.get("augment", lambda images: images)
        options = {"augment": lambda images: mixup.blend(before(images)), "loss": mixup.loss}
    decay = value if method == "SGD, tuned decay" else 5e-4
    result = train(
        model.to(memory_format=torch.channels_last),
        (x[:n_rows], given[:n_rows]),
        sharpness=sharpness_of(method, value),
        optimizer=partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=decay),
        scheduler=CosineAnnealingLR,
        epochs=epochs,
        seed=seed,
        progress=False,
        **options,
    )
    # Tuning sees held-out rows whose labels are as wrong as the training set's, never the test set.
    inputs, labels = (x[n_rows:], given[n_rows:]) if seed == TUNING_SEED else (x_test, y_test)
    return 100 * (result.predict_proba(inputs).argmax(1).cpu() == labels).float().mean().item()


def fit_cola(run: Run, method: str, value: float, seed: int) -> float:
    cola = _cola.load(run)
    spans = torch.arange(len(cola.labels)).split(cola.sizes)
    known, judged = spans[0], spans[1 if seed == TUNING_SEED else 2]
    rate = value if method == "AdamW" else tuned(run, "cola", "AdamW")
    torch.manual_seed(seed)
    result = train(
        cola.build(),
        ({name: tensor[known] for name, tensor in cola.inputs.items()}, cola.labels[known]),
        sharpness=sharpness_of(method, value),
        optimizer=partial(torch.optim.AdamW, lr=rate, fused=True),
        scheduler=lambda optimizer, steps: LinearLR(optimizer, 1, 0, steps),
        epochs=3 if run.full else 2,
        batch_size=32,
        seed=seed,
        progress=False,
    )
    inputs = {name: tensor[judged] for name, tensor in cola.inputs.items()}
    predicted = result.predict_proba(inputs).argmax(1).cpu()
    return 100 * matthews_corrcoef(cola.labels[judged], predicted)


class Knob(NamedTuple):
    """A method's one tuned setting."""

    name: str
    grid: tuple[float, ...]
    full: float  # Its value under --full, which does not tune.


class Task(NamedTuple):
    title: str
    figure: str
    fit: Callable[[Run, str, float, int], float]
    methods: dict[str, Knob]


def image_task(data: str, title: str, rate: float) -> Task:
    radius = Knob("rho", (0.05, 0.15, 0.4), 0.1 if rate else 0.05)
    methods = {
        "SGD": Knob("decay", (5e-4,), 5e-4),
        "SGD, tuned decay": Knob("decay", (5e-3, 0.015, 0.04), 5e-3),
        "SAM": radius,
        "BiSAM": radius,
    }
    if rate:
        title += f", {rate:.0%} wrong labels"
        methods["mixup"] = Knob("alpha", (0.3, 1.0, 8.0), 1.0)
    return Task(title, "accuracy", partial(fit_images, data, rate), methods)


TEXT_RADIUS = Knob("rho", (0.01, 0.05, 0.15), 0.05)
TASKS = {
    "cifar": image_task("cifar", "CIFAR-10", 0),
    "cifar-noisy": image_task("cifar", "CIFAR-10", NOISE_RATE),
    "mnist": image_task("mnist", "MNIST", 0),
    "mnist-noisy": image_task("mnist", "MNIST", NOISE_RATE),
    "cola": Task(
        "CoLA",
        "MCC",
        fit_cola,
        {"AdamW": Knob("rate", (1e-4, 3e-4, 1e-3), 2e-5), "SAM": TEXT_RADIUS, "BiSAM": TEXT_RADIUS},
    ),
}
CPU_PARTS = ("cifar", "mnist", "mnist-noisy", "cola")
FULL_PARTS = ("cifar", "cifar-noisy", "cola")


def measure(run: Run, task: str, method: str, value: float, seed: int) -> Record:
    def compute() -> Record:
        data = task.removesuffix("-noisy")
        _cola.load(run) if data == "cola" else load_images(run, data)  # Loading is not timed.
        start = time.process_time()
        score = TASKS[task].fit(run, method, value, seed)
        return {"score": score, "seconds": time.process_time() - start}

    return run.measure(compute, task=task, method=method, value=value, seed=seed)


def tuned(run: Run, task: str, method: str) -> float:
    knob = TASKS[task].methods[method]
    if run.full:
        return knob.full
    if run.smoke or len(knob.grid) == 1:
        return knob.grid[0]
    return max(knob.grid, key=lambda value: measure(run, task, method, value, TUNING_SEED)["score"])


def plot(results: dict[str, dict[str, list[Record]]], path: Path) -> None:
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    for position, (task, methods) in enumerate(results.items(), start=1):
        axes = figure.add_subplot(2, 2, position)
        for place, records in enumerate(methods.values()):
            scores = [record["score"] for record in records]
            axes.plot([place] * len(scores), scores, "o", color="C0", alpha=0.5)
            axes.hlines(np.mean(scores), place - 0.3, place + 0.3, color="black")
        axes.set_xticks(range(len(methods)), [name.replace(" ", "\n") for name in methods])
        axes.set(title=TASKS[task].title, ylabel=f"test {TASKS[task].figure}, %")
    figure.savefig(path, dpi=100)


def main(run: Run) -> dict[str, dict[str, list[Record]]]:
    results: dict[str, dict[str, list[Record]]] = {}
    for name in filter(run.wants, FULL_PARTS if run.full else CPU_PARTS):
        task, results[name], rows = TASKS[name], {}, []
        for method, knob in task.methods.items():
            value = tuned(run, name, method)
            records = [measure(run, name, method, value, seed) for seed in range(run.seeds)]
            results[name][method] = records
            cells = [mean_and_spread(r[key] for r in records) for key in ("score", "seconds")]
            rows.append([method, f"{knob.name} {value:g}", *cells])
        print_table(task.title, ["method", "setting", task.figure, "CPU seconds"], rows)
    if results:
        plot(results, run.out / "bisam.png")
    return results
