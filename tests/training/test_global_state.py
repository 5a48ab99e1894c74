import multiprocessing
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.distributed as dist

from steadfit._generators import borrowed_generators
from steadfit.training.internal import standalone
from tests.training.runs import all_runs, network, rows, run, train, weights_of

pytestmark = pytest.mark.filterwarnings("ignore::steadfit.SteadfitWarning")
BOTH = ["arrays, average", "selmix"]


@pytest.fixture
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def generators():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("name", BOTH)
def test_a_standalone_run_ignores_a_launcher_and_a_process_group(name, monkeypatch):
    expected, _ = run(name)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    for collective in ("init_process_group", "get_rank", "all_reduce", "broadcast", "barrier"):
        monkeypatch.setattr(dist, collective, lambda *_, **__: pytest.fail("Joined the group"))
    monkeypatch.setattr(dist, "get_world_size", lambda *_: 2)
    for in_a_group in (False, True):
        monkeypatch.setattr(dist, "is_initialized", lambda answer=in_a_group: answer)
        with standalone():
            assert run(name)[0].equal(expected)
    with pytest.raises(pytest.fail.Exception):
        run(name)


def test_threads_get_what_they_would_get_alone_and_leave_the_generators():
    start, runs = network(), all_runs()

    def weights(seed):
        function, _, options = runs[["Dataset, ESAM", "selmix, whole network"][seed % 2]]
        function(model := deepcopy(start), device="cpu", seed=seed, **options)
        return weights_of(model)

    before, alone = generators(), [weights(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(weights, range(4)))
    torch.testing.assert_close(together, alone, rtol=0, atol=0)
    assert generators() == before


def test_predicting_from_a_dataset_draws_no_random_number():
    _, result = run("arrays, average")
    before = generators()
    result.predict_proba(list(rows()[0]))
    assert generators() == before


def borrow():
    with borrowed_generators():
        pass


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_process_forked_during_another_threads_run_does_not_wait_for_it():
    child = multiprocessing.get_context("fork").Process(target=borrow, daemon=True)
    with borrowed_generators():
        (thread := threading.Thread(target=child.start)).start()
        thread.join()
        child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize("name", all_runs())
def test_a_run_works_inside_inference_mode_and_with_float64_as_the_default(name, request):
    function, build, options = all_runs()[name]
    model = build()
    function(expected := deepcopy(model), device="cpu", **options)
    with torch.inference_mode():
        function(found := deepcopy(model), device="cpu", **options)
        assert torch.is_inference_mode_enabled()
        assert not torch.is_grad_enabled()
    assert weights_of(found).equal(weights_of(expected))

    request.getfixturevalue("float64_by_default")
    with torch.no_grad():
        function(model, device="cpu", **options)
    assert weights_of(model).dtype == torch.float32
    wide, _ = run(name)
    assert wide.dtype == torch.get_default_dtype() == torch.float64
    assert wide.isfinite().all()


@pytest.mark.parametrize(
    "mode", [torch.autocast("cpu"), torch.device("meta")], ids=["cast", "device"]
)
@pytest.mark.parametrize("name", all_runs())
def test_a_run_ignores_autocast_and_a_default_device(name, mode):
    function, build, options = all_runs()[name]
    model = build()
    expected = function(deepcopy(model), device="cpu", **options)
    with mode:
        found = function(model, device="cpu", **options)
    np.testing.assert_equal(found.history, expected.history)


@pytest.mark.parametrize(
    "mode", [torch.autocast("cpu"), torch.device("meta")], ids=["cast", "device"]
)
def test_mixed_precision_and_predicting_ignore_them_too(mode):
    (x, y), model = rows(), network()
    options = {"device": "cpu", "precision": "bfloat16", "epochs": 3}
    expected = train(deepcopy(model), (x, y), **options).predict_proba(x)
    with mode:
        model.eval()(x)  # Autocast now holds casts of the untrained weights.
        found = train(model, (x, y), **options).predict_proba(x)
        afterwards = model(x)
    assert found.equal(expected)
    with mode:
        assert afterwards.equal(model(x))


@pytest.mark.usefixtures("float64_by_default")
def test_rules_are_judged_whatever_the_global_state():
    with torch.inference_mode():
        _, result = run("FixMatch, CSST", require="coverage[0]>=0.01")
    assert [verdict.rule for verdict in result.rules] == ["coverage[0]>=0.01"]


def test_arrays_take_the_type_of_a_float64_model():
    x, y = (part.numpy() for part in rows())
    result = train(network().double(), (x, y), device="cpu")
    assert result.predict_proba(x).dtype == torch.float64
