"""`steadfit demo`."""

from dataclasses import replace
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
_SAMPLED, _SUSPECTS = 150, 50


def demo(*, out: Path = Path("steadfit-demo")) -> None:
    """Spoil a real data set on purpose, and compare steadfit with a plain classifier on it.

    Args:
        out: The folder for train.csv, test.csv, the checks and the model.
    """
    from sklearn.metrics import accuracy_score, recall_score

    from steadfit._errors import InputError
    from steadfit._files import atomic_file
    from steadfit._learners.trees import import_lightgbm, tree_threads
    from steadfit._report.inert import inert_csv
    from steadfit._report.suspects import suspect_table
    from steadfit._report.words import context_sentences, noise_sentences, score_sentence
    from steadfit._storage.folder import check_destination
    from steadfit._storage.model import save_model
    from steadfit.cli._files import fit_file
    from steadfit.cli._summary import show_fit

    train, true, test = _spoilt_digits()
    wrong, checks = true != train["digit"].to_numpy(), out / "demo-checks.csv"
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
    for path, text in tables.items():
        with output(path) as file:
            file.write(text)

    _heading("1. Fit, with nothing but the spoilt labels")
    columns = Columns(target="digit", id="id")
    first = fit_file(out / "train.csv", columns, Aim(), Training(), None)
    say(score_sentence(first.predictor.goal, first.performance.assessments[0]))
    say(" ".join(context_sentences(first)))
    say(" ".join(noise_sentences(first)))

    _heading(f"2. Check {_SAMPLED} random rows and the top {_SUSPECTS} suspects")
    listed = suspect_table(first, top=_SUSPECTS, sample=_SAMPLED)
    listed["checked"] = listed["id"].map(dict(zip(train["id"], map(str, true), strict=True)))
    with atomic_file(checks) as draft:
        draft.write_bytes(inert_csv(listed).encode())
    caught = (listed["checked"] != listed["given"])[listed["reason"] == "suspect"].sum()
    say(f"The demo fills in {checks} from the labels it spoilt. {caught} suspects were wrong.")

    _heading("3. Fit again, with the checks")
    second = fit_file(
        out / "train.csv", replace(columns, checked=(str(checks),)), Aim(), Training(), None
    )
    show_fit(second, out / "model", save_model(second, out / "model"))

    pixels = train.columns.drop(["id", "digit"])
    # Not scikit-learn's trees: they run a third copy of OpenMP, and on macOS the copies clash.
    plain = import_lightgbm().LGBMClassifier(random_state=0, n_jobs=tree_threads(), verbose=-1)
    plain.fit(train[pixels], train["digit"])
    answers = {"plain boosted trees": plain.predict(test[pixels])}
    for name, result in {"steadfit": first, "steadfit, after the checks": second}.items():
        indices = result.predictor.predict(test).indices.numpy()
        answers[name] = result.predictor.classes[indices].astype(int)
    rows = []
    for name, predicted in answers.items():
        recalls = recall_score(test["digit"], predicted, average=None)
        figures = accuracy_score(test["digit"], predicted), recalls.mean(), recalls.min()
        rows.append([name, *(f"{figure:.1%}" for figure in figures)])
    _heading("On the clean test rows:")
    show_table(["", "accuracy", "balanced accuracy", "worst class's recall"], rows, text_columns=1)


def _heading(text: str) -> None:
    say()
    say(text, bold=True)


def _spoilt_digits() -> tuple["pd.DataFrame", "np.ndarray", "pd.DataFrame"]:
    """The training rows, their true labels, and the clean test rows."""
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
    return train.assign(digit=noisy.labels.numpy()), train["digit"].to_numpy(), test
