"""`steadfit demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

from steadfit.cli._options import Aim, Columns, Training
from steadfit.cli._terminal import check_output, output, say, show_table

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

_THINNED = (3, 5, 8)
_KEPT_SHARE = 0.3
_FLIP_RATE = 0.25


def demo(*, out: Path = Path("steadfit-demo")) -> None:
    """Spoil a real data set on purpose, and compare steadfit with a plain classifier on it.

    Args:
        out: The folder for train.csv, test.csv and the model.
    """
    from sklearn.metrics import accuracy_score, recall_score

    from steadfit._errors import InputError
    from steadfit._learners.trees import import_lightgbm, tree_threads
    from steadfit._report.suspects import ranked
    from steadfit._storage.folder import check_destination
    from steadfit._storage.model import save_model
    from steadfit.cli._files import fit_file
    from steadfit.cli._summary import show_fit

    train, wrong, test = _spoilt_digits()
    tables = {
        out / "train.csv": train.to_csv(index=False),
        out / "test.csv": test.to_csv(index=False),
    }
    check_destination(out / "model")
    for path, text in tables.items():
        if path.exists() and not (
            path.is_file() and path.read_bytes().startswith(text.encode().splitlines()[0])
        ):
            raise InputError(f"{path} exists and is not the demo's. Choose another --out.")
        check_output(path, inputs=[])
    say(
        f"The data are the handwritten digits that ship with scikit-learn, spoilt on purpose. Of "
        f"the digits {', '.join(map(str, _THINNED))}, only {_KEPT_SHARE:.0%} were kept for "
        f"training, and {wrong.sum()} of the {len(train)} training labels ({wrong.mean():.0%}) "
        f"were changed at random. Neither classifier is told. The {len(test)} test rows are clean."
    )
    say()
    for path, text in tables.items():
        with output(path) as file:
            file.write(text)
    result = fit_file(out / "train.csv", Columns(target="digit", id="id"), Aim(), Training(), None)
    show_fit(result, out / "model", save_model(result, out / "model"))

    pixels = train.columns.drop(["id", "digit"])
    # Not scikit-learn's trees: they run a third copy of OpenMP, and on macOS the copies clash.
    plain = import_lightgbm().LGBMClassifier(random_state=0, n_jobs=tree_threads(), verbose=-1)
    plain.fit(train[pixels], train["digit"])
    ours = result.predictor.classes[result.predictor.predict(test).indices.numpy()].astype(int)
    rows = []
    for name, predicted in {
        "plain boosted trees": plain.predict(test[pixels]),
        "steadfit": ours,
    }.items():
        recalls = recall_score(test["digit"], predicted, average=None)
        figures = accuracy_score(test["digit"], predicted), recalls.mean(), recalls.min()
        rows.append([name, *(f"{figure:.1%}" for figure in figures)])
    say()
    say("On the clean test rows:", bold=True)
    show_table(["", "accuracy", "balanced accuracy", "worst class's recall"], rows, text_columns=1)
    caught = wrong[ranked(result.require_rows())[: wrong.sum()]].sum()
    say(f"Of the {wrong.sum()} most suspect rows, {caught} are among those that were changed.")


def _spoilt_digits() -> tuple["pd.DataFrame", "np.ndarray", "pd.DataFrame"]:
    """The training rows, which of their labels are wrong, and the clean test rows."""
    import numpy as np
    import torch
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from steadfit.noise import flip_labels

    frame = load_digits(as_frame=True).frame.astype(int).rename(columns={"target": "digit"})
    frame.insert(0, "id", [f"scan-{number:04}" for number in range(len(frame))])
    train, test = train_test_split(frame, test_size=0.35, stratify=frame["digit"], random_state=0)
    spared = np.random.default_rng(0).random(len(train)) < _KEPT_SHARE
    train = train[spared | ~train["digit"].isin(_THINNED)]
    generator = torch.Generator().manual_seed(0)
    noisy = flip_labels(torch.tensor(train["digit"].to_numpy()), _FLIP_RATE, generator=generator)
    return train.assign(digit=noisy.labels.numpy()), noisy.flipped.numpy(), test
