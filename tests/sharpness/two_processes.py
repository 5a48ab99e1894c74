"""Run checks in two gloo processes on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch.multiprocessing

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback")


def run_module(module, folder):
    """Run a module that calls `fork`, and give the names of the checks that passed."""
    command = [sys.executable, "-m", module, str(folder)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return {line.removeprefix("passed ") for line in done.stdout.splitlines()}


def fork(*checks):
    """Call each check with the rank, in two processes that share this one's imports."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GROUP_RANK="0", TORCHELASTIC_RUN_ID="0")
    torch.multiprocessing.start_processes(_work, (checks,), nprocs=2, start_method="fork")


def _work(rank, checks):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    store = torch.distributed.FileStore(str(Path(sys.argv[1]) / "store"), 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    for check in checks:
        check(rank)
        torch.distributed.barrier()
        if rank == 0:
            print("passed", check.__name__, flush=True)
