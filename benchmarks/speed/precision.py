"""A step of SAM under mixed precision, on the device that --only names, or else the best one."""

import time
from functools import partial
from statistics import median

import torch

from benchmarks.harness import Record, Run, print_table
from steadfit._devices import choose_device
from steadfit.models import resnet18
from steadfit.sharpness import SAM, Batch

PRECISIONS = {"float32": None, "bfloat16": torch.bfloat16, "float16": torch.float16}


def main(run: Run) -> list[Record]:
    device, records = choose_device(run.only[0] if run.only else "auto"), []
    for name, dtype in PRECISIONS.items():
        if device.type != "cpu" or dtype != torch.float16:  # Most processors only emulate it.
            compute = partial(_milliseconds, device, dtype, run.smoke)
            records.append(run.measure(compute, device=str(device), precision=name))
    print_table(
        f"Milliseconds a step of ResNet-18, on {device}",
        ["precision", "plain", "SAM", "SAM over plain"],
        (
            [r["precision"], f"{r['plain']:.1f}", f"{r['SAM']:.1f}", f"{r['SAM'] / r['plain']:.2f}"]
            for r in records
        ),
    )
    return records


def _milliseconds(device: torch.device, dtype: torch.dtype | None, smoke: bool) -> Record:
    n_rows, width, steps = (
        (4, 4, 1) if smoke else (16, 64, 3) if device.type == "cpu" else (128, 64, 30)
    )
    batch = Batch(
        torch.randn(n_rows, 3, 32, 32).to(device), torch.randint(10, (n_rows,)).to(device)
    )
    found = {}
    for name, rho in {"plain": 0.0, "SAM": 0.05}.items():
        model = resnet18(10, width=width).to(device)
        opt = SAM(torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), model, rho=rho)
        forward = torch.autocast(device.type, dtype, enabled=dtype is not None)(model)
        scaler = torch.amp.GradScaler(device.type) if dtype == torch.float16 else None
        rounds = []
        for _ in range(2 if smoke else 6):  # The first round warms up.
            start = time.perf_counter()
            losses = [
                opt.minimize(batch, forward=forward, scaler=scaler).loss for _ in range(steps)
            ]
            assert losses[-1].isfinite().item()  # Reading it waits for the device.
            rounds.append(1000 * (time.perf_counter() - start) / steps)
        found[name] = median(rounds[1:])
    return found
