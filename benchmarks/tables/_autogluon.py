"""AutoGluon as a peer. It needs other versions of pandas, so its own Python runs this file.

    PYTHON _autogluon.py FOLDER SECONDS THREADS

The folder holds train.parquet, with a column "label", and test.parquet. It gets probabilities.npy.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def main(folder: Path, seconds: int, threads: int) -> None:
    from autogluon.tabular import TabularPredictor

    train, test = (pd.read_parquet(folder / f"{part}.parquet") for part in ("train", "test"))
    predictor = TabularPredictor(
        "label",
        problem_type="multiclass" if train["label"].nunique() > 2 else "binary",
        eval_metric="log_loss",
        path=str(folder / "model"),
        learner_kwargs={"label_count_threshold": 1},  # By default it drops the rarest classes.
    ).fit(train, time_limit=seconds, num_cpus=threads, num_gpus=0)
    np.save(folder / "probabilities.npy", predictor.predict_proba(test).sort_index(axis=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
