"""Two processes against one. Starting them is slow, so one launch makes all the runs."""

import atexit
import gc
import os
import runpy
import socket
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import steadfit
from steadfit.attacks import Threat
from steadfit.models import StackedMLP
from steadfit.sharpness import Sharpness
from steadfit.teaching import Teaching
from steadfit.training import FixMatch, _world

EXAMPLE = Path(__file__).parents[2] / "examples" / "distributed.py"


class WithSpareLayer(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.spare = nn.Linear(1, 1)


def all_runs(folder, rank, device):
    """Return each run's weights, suspicion and scores. Only the first process starts alike."""
    torch.manual_seed(0)
    y = torch.randint(3, (45,))
    x, row_weights = 2 * torch.eye(4)[y].double() + torch.randn(45, 4), torch.rand(45)
    shared, taught = Sharpness(scope="global"), partial(Teaching, forget=0.3, ramp=1)
    runs = {
        "plain": ([WithSpareLayer], {"average": 0.5}),
        "cnlcu": ([partial(StackedMLP, 4, 3, hidden=[5])], {"teaching": taught("cnlcu_soft")}),
        "co-teaching": ([WithSpareLayer] * 2, {"teaching": taught(), "sharpness": shared}),
        "jocor": ([WithSpareLayer] * 2, {"teaching": taught("jocor"), "accumulate": 2}),
        "decoupling": (
            [WithSpareLayer] * 3,
            {"teaching": Teaching("decoupling"), "clip_norm": 0.1},
        ),
        "threat": ([partial(nn.Linear, 4, 3)], {"threat": Threat(2, 0.3), "sharpness": shared}),
        "csst": ([WithSpareLayer], {"balance": "csst", "objective": "g_mean"}),
        "fixmatch": (
            [WithSpareLayer],
            {"unlabelled": x + 1, "augment": (abs, torch.sin), "fixmatch": FixMatch(threshold=0.5)},
        ),
        "resumed": ([WithSpareLayer], {"checkpoint": folder, "teaching": taught("self_paced")}),
        "batch norm": ([lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 3))], {}),
    }
    runs["batch norm"][1].update(sharpness=Sharpness(ascent="log"), average=0.5)
    found = {}
    for name, (builders, options) in runs.items():
        for epochs in [1, 3] if name == "resumed" else [3]:
            torch.manual_seed(rank)
            result = steadfit.train(
                [build().double() for build in builders],
                (x, y, row_weights),
                validation=(x[:21], y[:21]),
                optimizer=partial(torch.optim.SGD, lr=0.2, momentum=0.5),
                epochs=epochs,
                batch_size=16,
                device=device,
                progress=False,
                **options,
            )
        tensors = [
            t.cpu().flatten() for model in result.models for t in model.state_dict().values()
        ]
        scores = torch.tensor([entry["score"] for entry in result.history])
        found[name] = torch.cat([*tensors, result.suspicion, scores])
    return found


@pytest.mark.skipif(sys.platform == "win32", reason="names the loopback interface of Unix")
@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_two_processes_agree_with_each_other_and_with_one(device, tmp_path):
    if not torch.get_device_module(device).is_available():
        pytest.skip(f"no {device}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch = subprocess.run(
        [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", __file__, device],
        env=os.environ
        | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
        | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert launch.returncode == 0, launch.stderr
    assert "SteadfitWarning" not in launch.stderr
    threads = [(tmp_path / f"{rank}.threads").read_text() for rank in range(2)]
    assert "gloo" not in "".join(threads)  # One that outlives Python can abort the process.
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    alone = all_runs(tmp_path / "alone", 0, device)
    del first["batch norm"], alone["batch norm"]  # Each process normalises its own rows.
    torch.testing.assert_close(first, alone, rtol=0, atol=1e-6)

    if device == "cpu":  # The example wants a GPU for each process.
        lines = launch.stdout.splitlines()
        if torch.__version__ < "2.11":  # There gloo's own lines come too, and run into each other.
            lines = [line for line in lines if "accuracy" in line]
        (report,) = lines  # The example's, from the first process alone.
        assert float(report.split()[-1]) > 0.8


def list_threads(path):
    path.write_text("".join(name.read_text() for name in Path("/proc/self/task").glob("*/comm")))


if __name__ == "__main__":
    gc.disable()  # So that no chance collection frees the process group.
    own_rank = int(os.environ["RANK"])
    atexit.register(list_threads, Path(f"{own_rank}.threads"))  # It runs after steadfit's handler.
    if (own_device := sys.argv[1]) != "cpu":
        # NCCL cannot share one GPU. Like NCCL, this group refuses tensors on the CPU.
        import_module("torch.distributed.nn")
        torch.distributed.init_process_group("cuda:gloo")
        atexit.register(_world._leave)
    save_file(all_runs("together", own_rank, own_device), f"{own_rank}.safetensors")
    if own_device == "cpu":
        runpy.run_path(str(EXAMPLE), run_name="__main__")
