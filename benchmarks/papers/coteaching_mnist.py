"""Co-teaching with SAM on all of MNIST, with 40% wrong labels: the paper's headline.

--only takes kinds of noise, methods, or both.
"""

import sys
from functools import partial

import torch
from torch import nn

from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.images import FlattenPixels, digits, mnist
from benchmarks.papers._noisy_labels import co_learn, mentor_net
from benchmarks.papers.coteaching import KINDS, PAPER, Method, linear_decay, with_and_without_sam
from steadfit import train
from steadfit._devices import choose_device
from steadfit.noise import flip_labels
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching

RATE, EPOCHS, LEARNING_RATE, RADIUS = 0.4, 6, 0.002, 0.3
METHODS = {
    "plain": PAPER["plain"],
    **with_and_without_sam({name: method for name, method in PAPER.items() if method.teaching}),
    "co-teaching, rate estimated": Method("co_teaching", told_the_rate=False),
    "co-learning": PAPER["plain"],
    "MentorNet": PAPER["plain"],
}


def main(run: Run) -> list[Record]:
    kinds, names = (
        [each for each in known if each in run.only] or known for known in (KINDS, METHODS)
    )
    records, rows = [], []
    for kind in kinds:
        rows.append([kind])
        for name in names:
            print(f"{kind}: {name}", file=sys.stderr)
            own = [
                run.measure(
                    partial(_one_run, run, name, kind, seed),
                    kind=kind,
                    method=name,
                    seed=seed,
                )
                for seed in range(run.seeds)
            ]
            rows[-1].append(mean_and_spread(each["accuracy"] for each in own))
            records += own
    print_table("Test accuracy (%) after the last epoch", ["noise", *names], rows)
    return records


def _network(side: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, stride=2, padding=2), nn.ReLU(), FlattenPixels()),
        *(nn.Linear(32 * (side // 4) ** 2, 128), nn.ReLU(), nn.Linear(128, 10)),
    ).to(memory_format=torch.channels_last)


def _one_run(run: Run, name: str, kind: str, seed: int) -> Record:
    images, method = digits() if run.smoke else mnist(run), METHODS[name]
    x, x_test = images.x_train / 255, images.x_test / 255
    torch.manual_seed(seed)
    features = ((x - x.mean()) / x.std()).flatten(1)
    given = flip_labels(images.y_train, RATE, kind=kind, features=features).labels
    device = choose_device("auto")
    models = [_network(x.shape[-1]).to(device) for _ in range(method.n_peers)]
    x, x_test = x.to(device), x_test.to(device)
    optimizer, rate = partial(torch.optim.Adam, lr=LEARNING_RATE, fused=True), None
    descent = {"epochs": EPOCHS, "optimizer": optimizer, "scheduler": linear_decay}
    options = descent | {"seed": seed, "progress": False}
    if name == "co-learning":
        co_learn(*models, x, given.to(device), **descent)
    elif name == "MentorNet":
        mentor_net(*models, x, given.to(device), (given == images.y_train).to(device), **options)
    else:
        rate = train(
            models,
            (x, given),
            teaching=method.teaching and Teaching(method.teaching),
            noise=method.teaching and (RATE if method.told_the_rate else "auto"),
            sharpness=Sharpness(rho=RADIUS * method.sam),
            **options,
        ).noise_rate
    with torch.no_grad():
        right = torch.stack([model(x_test).argmax(1).cpu() == images.y_test for model in models])
    return {"accuracy": 100 * right.float().mean().item(), "rate": rate, "device": device.type}
