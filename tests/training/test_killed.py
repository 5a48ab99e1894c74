"""A run that is killed outright, at any step of a save or within an epoch, resumes bit for bit.

Starting Python and torch is slow, so one process forks all the runs that are killed.
"""

import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
from torch import nn

import steadfit
from steadfit.sharpness import Sharpness
from steadfit.training import _checkpoint

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks, and uses a umask")
FILE = "checkpoint.safetensors"


def cross_entropy(logits, targets):
    return nn.functional.cross_entropy(logits, targets, reduction="none")


def run(folder, epochs=3, loss=cross_entropy, **options):
    torch.manual_seed(0)
    images, labels = torch.randn(12, 2, 3, 3), torch.arange(12) % 3
    layers = nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 3)
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    result = steadfit.train(
        model,
        (images, labels),
        sharpness=Sharpness(every=3),
        average=0.5,
        loss=loss,
        epochs=epochs,
        batch_size=6,
        checkpoint=folder,
        device="cpu",
        progress=False,
        **options,
    )
    return model.state_dict(), result.suspicion, [entry["loss"] for entry in result.history]


@pytest.mark.parametrize("base", [None, lambda p: torch.optim.SGD(p, 0.1, 0.9, fused=True)])
def test_a_channels_last_model_resumes_bit_for_bit_under_a_fused_optimiser(tmp_path, base):
    run(tmp_path, epochs=1, optimizer=base)
    resumed, whole = (run(folder, optimizer=base) for folder in (tmp_path, None))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_a_checkpoints_mode_follows_the_umask(tmp_path, umask, mode):
    previous = os.umask(umask)
    try:
        run(tmp_path, epochs=1)
    finally:
        os.umask(previous)
    assert (tmp_path / FILE).stat().st_mode & 0o777 == mode


def test_a_killed_run_resumes_bit_for_bit_and_tidies_up(tmp_path):
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # Its autograd thread would forbid a fork.
    command = [sys.executable, __file__, tmp_path]
    done = subprocess.run(command, env=no_gpu, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    whole, folders = run(None), sorted(tmp_path.iterdir())
    left_behind = [len(list(folder.glob(".*"))) for folder in folders]
    assert len(folders) > 12
    assert set(left_behind) == {0, 1, 2}
    for folder in folders:
        trained = []
        resumed = run(folder, callback=lambda entry, _, log=trained: log.append(entry["epoch"]))
        torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
        assert [path.name for path in folder.iterdir()] == [FILE]
        assert folder.name.startswith("0") or 0 not in trained  # A saved epoch is never lost.


def kill_at(moment, epoch, folder):
    """Die at a moment of an epoch: a loss, a change to the disk, or halfway through writing."""
    moments, now = count(), {"epoch": 0}

    def tick():
        if now["epoch"] == epoch and next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def loss(logits, targets):
        if now.pop("saved", False):
            tick()  # The save is complete.
            now["epoch"] += 1
        tick()
        return cross_entropy(logits, targets)

    def audit(event, arguments):
        if event in ("os.mkdir", "os.rename", "os.chmod", "os.rmdir", "os.remove", "os.utime"):
            tick()

    def save_file(tensors, path, *, metadata, whole=_checkpoint.save_file):
        (torn := path.with_name(".tmpAbCdEf")).write_bytes(b"half")
        tick()
        torn.unlink()
        whole(tensors, path, metadata=metadata)

    _checkpoint.save_file = save_file
    sys.addaudithook(audit)
    run(folder, loss=loss, callback=lambda *_: now.update(saved=True))


def was_killed(moment, epoch, folder):
    if not (child := os.fork()):
        kill_at(moment, epoch, folder)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)  # Its threads would not survive a fork.
    run(None)
    for epoch, stride in [(0, 4), (1, 1)]:  # The first save, and one that replaces a checkpoint.
        for moment in count(step=stride):
            if not was_killed(moment, epoch, Path(sys.argv[1], f"{epoch}-{moment}")):
                break
