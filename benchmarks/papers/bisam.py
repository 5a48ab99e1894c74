"""BiSAM against SAM and the base optimiser, on images with clean and wrong labels and on CoLA.

The paper is "Improving SAM Requires Rethinking its Optimization Formulation" (ICML 2024).
Parts for --only: mnist, mnist-noisy, cifar-noisy, embedded-noisy, cola; with --full: cifar,
cifar-noisy, cola. Those of --full need a GPU. MNIST is not in the paper: a CPU can memorise it.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.metrics import matthews_corrcoef
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.images import FlattenPixels, Images, cifar10, digits, mnist
from benchmarks.papers import _cola, _embedded
from benchmarks.papers._tuning import best_value
from steadfit import train
from steadfit._devices import choose_device
from steadfit.models import mlp, small_cnn, wide_resnet
from steadfit.noise import flip_labels
from steadfit.sharpness import Sharpness

NOISE_RATE, N_VALIDATION, TUNING_SEED = 0.4, 4000, 100
VARIANTS = {"SAM": {}, "BiSAM": {"ascent": "log"}, "R-SAM": {"weight_noise": 0.001}}


class Recipe(NamedTuple):
    network: Callable[[], nn.Module]
    epochs: int
    n_rows: int | None = None
    augment: Callable[[Tensor], Tensor] | None = None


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
    windows = F.pad(images, (4, 4, 4, 4)).unfold(2, 32, 1).unfold(3, 32, 1)
    top, left = torch.randint(9, (2, len(images)), device=images.device)
    crops = windows[torch.arange(len(images), device=images.device), :, top, left]
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    return torch.where(mirrored, crops.flip(-1), crops)


def strided_cnn() -> nn.Module:
    """Cheap enough for all of CIFAR-10 on a CPU, with enough weights to memorise it."""
    return nn.Sequential(
        *(nn.Conv2d(3, 64, 6, stride=4, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU(True)),
        *(nn.Conv2d(64, 128, 3, 2, padding=1, bias=False), nn.BatchNorm2d(128), nn.ReLU(True)),
        FlattenPixels(),
        *(nn.Linear(128 * 4 * 4, 256, bias=False), nn.BatchNorm1d(256), nn.ReLU(True)),
        nn.Linear(256, 10),
    )


RECIPES = {
    "mnist": Recipe(partial(mlp, 196, 10, hidden=(256,), dropout=0), 50, n_rows=1536),
    "cifar": Recipe(strided_cnn, 20),
    "embedded": Recipe(partial(_embedded.head, _embedded.WIDTH), 20),
}
SMOKE = {
    "mnist": Recipe(partial(mlp, 64, 10, hidden=(256,), dropout=0), 25, n_rows=256),
    "cifar": Recipe(partial(small_cnn, 10, channels=1, width=16), 10, n_rows=256),
    "embedded": Recipe(partial(_embedded.head, 64), 5, n_rows=256),
}
FULL = Recipe(partial(wide_resnet, 10), 200, augment=crop_and_mirror)


@cache
def load_images(run: Run, data: str) -> Images:
    if data == "embedded" and not run.smoke:
        return _embedded.embedded_cifar10(run, quickest_precision())
    images = digits() if run.smoke else mnist(run) if data == "mnist" else cifar10(run)
    rows = torch.randperm(len(images.y_train), generator=torch.Generator().manual_seed(0))

    def prepare(pixels: Tensor) -> Tensor:
        if data != "cifar":
            return F.avg_pool2d(pixels.float(), 1 if run.smoke else 2).flatten(1) / 255
        return pixels.to(choose_device("auto")) / 64 - 2

    x_train, y_train, x_test, y_test = images
    return Images(prepare(x_train[rows]), y_train[rows], prepare(x_test), y_test)


def quickest_precision() -> str:
    """A processor without bfloat16 emulates it, tens of times slower than float32."""
    on_cpu = choose_device("auto").type == "cpu"
    return "float32" if on_cpu and not torch.cpu._is_avx512_bf16_supported() else "bfloat16"


def sharpness_of(method: str, rho: float) -> Sharpness | None:
    return Sharpness(rho=rho, **VARIANTS[method]) if method in VARIANTS else None


def fit_images(data: str, rate: float, run: Run, method: str, value: float, seed: int) -> Record:
    x, y, x_test, y_test = load_images(run, data)
    recipe = SMOKE[data] if run.smoke else FULL if run.full else RECIPES[data]
    tuning = seed == TUNING_SEED
    known = slice(recipe.n_rows or len(y) - tuning * N_VALIDATION)
    torch.manual_seed(seed)
    given, options = flip_labels(y, rate).labels, {"augment": recipe.augment}
    if method == "mixup":
        mixup, before = Mixup(value), recipe.augment or (lambda images: images)
        options = {"augment": lambda images: mixup.blend(before(images)), "loss": mixup.loss}
    decay = value if method == "SGD, tuned decay" else 5e-4
    result = train(
        recipe.network().to(memory_format=torch.channels_last),
        (x[known], given[known]),
        sharpness=sharpness_of(method, value),
        optimizer=partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=decay),
        scheduler=CosineAnnealingLR,
        epochs=recipe.epochs,
        batch_size=128,
        precision=quickest_precision() if data != "mnist" and not run.smoke else "float32",
        device=x.device,
        seed=seed,
        progress=False,
        **options,
    )

    def agreement(inputs: Tensor, labels: Tensor) -> float:
        return 100 * (result.predict_proba(inputs).argmax(1).cpu() == labels).float().mean().item()

    # Tuning sees held-out rows whose labels are as wrong as the training set's, never the test set.
    held_out, wrong = slice(known.stop, known.stop + N_VALIDATION), (given != y)[known]
    judged = (x[held_out], given[held_out]) if tuning else (x_test, y_test)
    figures = {"score": agreement(*judged)}
    if rate:
        figures["memorised"] = agreement(x[known][wrong], given[known][wrong])
    return figures


def fit_cola(run: Run, method: str, value: float, seed: int) -> Record:
    cola = _cola.load(run)
    known, (inputs, labels) = map(cola.take, cola.split(tuning=seed == TUNING_SEED))
    rate = value if method == "AdamW" else tuned(run, "cola", "AdamW")
    torch.manual_seed(seed)
    result = train(
        cola.build(),
        known,
        sharpness=sharpness_of(method, value),
        optimizer=partial(torch.optim.AdamW, lr=rate, fused=True),
        scheduler=lambda optimizer, steps: LinearLR(optimizer, 1, 0, steps),
        epochs=3,
        batch_size=32,
        precision=quickest_precision(),
        seed=seed,
        progress=False,
    )
    return {"score": 100 * matthews_corrcoef(labels, result.predict_proba(inputs).argmax(1).cpu())}


class Knob(NamedTuple):
    """A method's one tuned setting."""

    name: str
    grid: tuple[float, ...]
    step: float  # The factor by which the grid grows.
    full: float  # Its value under --full, which does not tune.


class Task(NamedTuple):
    title: str
    figure: str
    fit: Callable[[Run, str, float, int], Record]
    methods: dict[str, Knob]


def image_task(data: str, title: str, rate: float) -> Task:
    radius = Knob("rho", (0.2, 0.4, 0.8), 2, 0.1 if rate else 0.05)
    methods = {
        "SGD": Knob("decay", (5e-4,), 1, 5e-4),
        "SGD, tuned decay": Knob("decay", (5e-3, 0.01, 0.02), 2, 5e-3),
        **dict.fromkeys(VARIANTS, radius),
    }
    if rate:
        title += f", {rate:.0%} wrong labels"
        methods["mixup"] = Knob("alpha", (2, 8, 32), 4, 1.0)
    return Task(title, "accuracy", partial(fit_images, data, rate), methods)


TEXT_RADIUS = Knob("rho", (0.008, 0.02, 0.05), 2.5, 0.02)
TEXT_RATE = Knob("rate", (2e-5, 4e-5, 8e-5), 2, 2e-5)
TASKS = {
    "cifar": image_task("cifar", "CIFAR-10", 0),
    "cifar-noisy": image_task("cifar", "CIFAR-10", NOISE_RATE),
    "embedded-noisy": image_task("embedded", "CIFAR-10, embedded", NOISE_RATE),
    "mnist": image_task("mnist", "MNIST", 0),
    "mnist-noisy": image_task("mnist", "MNIST", NOISE_RATE),
    "cola": Task(
        "CoLA", "MCC", fit_cola, {"AdamW": TEXT_RATE, "SAM": TEXT_RADIUS, "BiSAM": TEXT_RADIUS}
    ),
}
PARTS = ("mnist", "mnist-noisy", "cifar-noisy", "embedded-noisy", "cola")
FULL_PARTS = ("cifar", "cifar-noisy", "cola")


def measure(run: Run, task: str, method: str, value: float, seed: int) -> Record:
    compute = partial(TASKS[task].fit, run, method, value, seed)
    return run.measure(compute, task=task, method=method, value=value, seed=seed)


def tuned(run: Run, task: str, method: str) -> float:
    knob = TASKS[task].methods[method]
    if run.full:
        return knob.full
    if run.smoke or len(knob.grid) == 1:
        return knob.grid[0]
    trial = partial(measure, run, task, method, seed=TUNING_SEED)
    # On images the best radius is a narrow peak, which a coarse grid can miss for one method alone.
    return best_value(knob.grid, knob.step, lambda v: trial(v)["score"], refine=task != "cola")


def plot(results: dict[str, dict[str, list[Record]]], path: Path) -> None:
    n_rows = (len(results) + 1) // 2
    figure = Figure(figsize=(8, 2.8 * n_rows), layout="constrained")
    for position, (task, methods) in enumerate(results.items(), start=1):
        axes = figure.add_subplot(n_rows, 2, position)
        for place, records in enumerate(methods.values()):
            scores = [record["score"] for record in records]
            axes.plot([place] * len(scores), scores, "o", color="C0", alpha=0.5)
            axes.hlines(np.mean(scores), place - 0.3, place + 0.3, color="black")
        axes.set_xticks(range(len(methods)), [name.replace(" ", "\n") for name in methods])
        axes.set(title=TASKS[task].title, ylabel=f"test {TASKS[task].figure}, %")
    figure.savefig(path, dpi=100)


def main(run: Run) -> dict[str, dict[str, list[Record]]]:
    results: dict[str, dict[str, list[Record]]] = {}
    for name in filter(run.wants, FULL_PARTS if run.full else PARTS):
        task, results[name], rows = TASKS[name], {}, []
        for method, knob in task.methods.items():
            value = tuned(run, name, method)
            records = [measure(run, name, method, value, seed) for seed in range(run.seeds)]
            results[name][method] = records
            shown = [key for key in ("score", "memorised") if key in records[0]]
            cells = [mean_and_spread(r[key] for r in records) for key in shown]
            rows.append([method, f"{knob.name} {value:g}", *cells])
        header = ["method", "setting", task.figure, "wrong labels learnt, %"]
        print_table(task.title, header[: len(rows[0])], rows)
    if results:
        plot(results, run.out / "bisam.png")
    return results
