"""On two Dask workers, which the test starts on the loopback interface."""

import os
import signal
import threading
import time

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from PIL import Image

from steadfit import SteadfitClassifier, load
from steadfit._data.features import fit_features
from steadfit.cli import main
from tests.tables import mixed_table


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, silence_logs=50, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_the_same_model_embeddings_and_answers_come_even_if_a_worker_dies(
    client, tmp_path, image_encoder, monkeypatch
):
    X, y, _ = mixed_table(600, 0.2)
    X.assign(label=y).to_parquet(tmp_path / "train.parquet")
    address = client.scheduler.address
    fit = ["fit", str(tmp_path / "train.parquet"), "--target", "label", "--effort", "quick"]
    assert main([*fit, "--out", str(tmp_path / "model"), "--cluster", address]) == 0
    assert tasks_done(client) >= 9
    local = SteadfitClassifier(effort="quick").fit(X, y)
    assert load(tmp_path / "model").predict_proba(X) == pytest.approx(
        local.predict_proba(X), abs=1e-6
    )

    for row in range(20):
        Image.new("RGB", (8, 8), (10 * row, 0, 90)).save(tmp_path / f"{row}.png")
    photos = pd.DataFrame({"photo": [str(tmp_path / f"{row}.png") for row in range(21)]})
    features, before = fit_features(photos, encoder=image_encoder), tasks_done(client)
    with joblib.parallel_config(backend="dask"):
        remote = features.transform(photos)
    assert tasks_done(client) > before
    monkeypatch.setenv("STEADFIT_CACHE", str(tmp_path / "another cache"))
    assert remote.embeddings == pytest.approx(features.transform(photos).embeddings, abs=1e-6)
    assert remote.unreadable.tolist() == [20]

    (tmp_path / "parts/year=1").mkdir(parents=True)
    for number in range(12):
        X[number::12].to_parquet(tmp_path / f"parts/year=1/{number:02}.parquet")
    victim, out = next(iter(client.run(os.getpid).values())), tmp_path / "answers"

    def kill_after_the_first_part():
        deadline = time.monotonic() + 60
        while not any(out.rglob("[0-9]*.parquet")) and time.monotonic() < deadline:
            time.sleep(0.002)
        done.append(len(list(out.rglob("[0-9]*.parquet"))))
        os.kill(victim, signal.SIGKILL)

    done, killer = [], threading.Thread(target=kill_after_the_first_part)
    killer.start()
    predict = ["predict", str(tmp_path / "model"), str(tmp_path / "parts"), "--out", str(out)]
    assert main([*predict, "--cluster", address]) == 0
    killer.join()
    assert 0 < done[0] < 12
    order = np.concatenate([np.arange(600)[number::12] for number in range(12)])
    assert pd.read_parquet(out)["prediction"].tolist() == local.predict(X)[order].tolist()
