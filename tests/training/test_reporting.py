import re
from itertools import count

import pytest
import torch
from torch import nn

from steadfit import SteadfitWarning
from steadfit._progress import showing_progress
from steadfit.sharpness import Sharpness
from steadfit.training import _log
from steadfit.training.internal import standalone
from tests.training.runs import run, train


def test_a_log_gets_a_line_an_epoch(capsys):
    _, result = run("co-teaching, ASAM", progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 3
    loss = f"{result.history[1]['loss']:.4g}"
    assert re.fullmatch(rf"Epoch 2/2: loss {loss}, kept 0.75, score [\d.]+ \(\d+ s\)", lines[-1])


def test_a_long_epoch_gets_a_line_a_minute(capsys, monkeypatch):
    monkeypatch.setattr(_log, "monotonic", count(step=25).__next__)
    run("arrays, average", progress=True, epochs=1, batch_size=6)
    assert re.findall(r"Epoch 1/1: step (\d)/8", capsys.readouterr().err) == ["3", "6"]


def test_no_lines_go_to_a_terminal_or_come_from_pilots_or_quiet_runs(capsys, monkeypatch):
    with showing_progress():
        run("arrays, average")
    assert "Epoch" not in capsys.readouterr().err
    run("arrays, average", progress=True, noise="auto", epochs=1)
    assert capsys.readouterr().err.count("Epoch") == 1
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    run("arrays, average", progress=True)
    assert "Epoch" not in capsys.readouterr().err


def fit(inputs, labels, **options):
    torch.manual_seed(0)
    options |= {"optimizer": lambda parameters: torch.optim.SGD(parameters, lr=1.0)}
    return train(nn.Linear(3, 3), (inputs, labels), batch_size=500, device="cpu", **options)


def problem(n_rows, signal, seed=0):
    labels, generator = torch.arange(n_rows) % 3, torch.Generator().manual_seed(seed)
    return signal * torch.eye(3)[labels] + torch.randn(n_rows, 3, generator=generator), labels


def test_a_run_that_ends_at_chance_warns():
    with pytest.warns(SteadfitWarning, match="at chance.* 300 validation rows.* 33.3%") as caught:
        fit(*problem(900, 0), validation=problem(300, 0, seed=1))
    assert caught[0].filename == __file__
    with pytest.warns(SteadfitWarning, match="2000 training rows.*smaller radius for sharpness"):
        fit(*problem(3000, 0), validation=problem(30, 0), sharpness=Sharpness())


def test_a_model_that_names_only_the_common_class_is_at_chance():
    labels = (torch.arange(9000) == 4321).long()
    with pytest.warns(SteadfitWarning, match="is 50.0% .* guessing gives 50.0%"):
        fit(torch.zeros(9000, 3), labels)


def test_a_weak_model_a_few_rows_and_a_run_within_other_work_do_not_warn(recwarn):
    fit(*problem(1500, 0.4), validation=problem(900, 0.4, seed=1))
    fit(*problem(90, 0))
    with standalone():
        fit(*problem(900, 0))
    assert not recwarn.list
