"""`steadfit predict`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from steadfit._errors import InputError
from steadfit._storage.contents import CONSENSUS_FILE, REPORT_FILE, SUSPECTS_FILE
from steadfit.cli._cluster import using_cluster
from steadfit.cli._options import Cluster, Data, Device, Reading
from steadfit.cli._terminal import check_output, tell

if TYPE_CHECKING:
    from steadfit.cli._answers import Request, Totals

_FOR_PEOPLE = REPORT_FILE, SUSPECTS_FILE, CONSENSUS_FILE


def predict(
    model: Path,
    data: Data,
    /,
    *,
    out: Path | None = None,
    explain: bool = False,
    defer: float | None = None,
    device: Device = "auto",
    cluster: Cluster = None,
    reading: Reading = None,
) -> None:
    """Predict new rows, as CSV: the id, the prediction, and the probability of each class.

    Args:
        model: The folder that fit wrote.
        data: A table with the model's columns in any order, or a folder of images or Parquet parts.
        out: The file to write, in place of stdout. A name ending in .parquet gives exact values.
            For Parquet parts, a name with no ending is a folder with the answers to each.
        explain: Add the three columns that speak most for each prediction, and for text its words.
        defer: Mark about this share of the rows, such as 0.05, for a person to decide: those on
            which that helps the objective most.
    """
    parts = _parts(data, out)
    if not parts:
        check_output(out, inputs=[data])
    if out is not None and out.resolve() in (model.resolve() / name for name in _FOR_PEOPLE):
        raise InputError(f"--out {out} would overwrite a file of the model. Name another file.")
    if cluster and not parts:
        raise InputError(
            "--cluster answers one Parquet part a task. Name a folder of parts as the data, and "
            "a folder as --out."
        )

    from steadfit._data.encoded import describe_problems
    from steadfit._devices import using_device
    from steadfit._pipeline.defer import least_regret
    from steadfit._pipeline.explain import require_reasons
    from steadfit._pipeline.predictor import no_answer
    from steadfit._progress import progress_bar, showing_progress
    from steadfit._storage.model import load_model
    from steadfit.cli._answers import Request, answer_file

    result = load_model(model, with_rows=False)
    if defer is not None and result.predictor.regret_quantiles is None:
        result = load_model(model)
    if explain:
        require_reasons(result.predictor)
    least = None if defer is None else least_regret(result, defer)
    request = Request(result.predictor, result.summary.origin, reading, explain, least)
    with (
        using_cluster(cluster),
        using_device(device),
        showing_progress(out is not None),
        progress_bar("Predicting", len(parts) or None) as advance,
    ):
        if parts:
            totals = _answer_parts(request, parts, partial(advance, 1))
        else:
            totals = answer_file(request, data, out, tell, advance)
    tell(*describe_problems(totals.problems))
    tell(*(f"Warning: {text}" for text in result.predictor.drift(totals.histograms)))
    if totals.n_answers < totals.n_rows:
        tell(f"Warning: {no_answer(totals.n_rows - totals.n_answers)}")
    if defer is not None:
        share = totals.n_deferred / max(totals.n_rows, 1)
        tell(f"Marked {totals.n_deferred:,} rows ({share:.1%}) for a person, under 'defer'.")
    if out is not None:
        tell(f"Wrote {totals.n_answers:,} predictions to {out}.")


def _parts(data: Path, out: Path | None) -> dict[Path, Path]:
    """Where the answers to each Parquet part go, if the data and the output are both folders."""
    if out is None or str(out) == "-" or not data.is_dir():
        return {}
    if not out.is_dir() and (out.suffix or out.exists()):
        return {}
    data, out = data.resolve(), out.resolve()
    names = [each.relative_to(data) for each in sorted(data.rglob("*.parquet")) if each.is_file()]
    names = [name for name in names if not any(part[0] in "._" for part in name.parts)]
    if names and (out.is_relative_to(data) or (out.exists() and any(out.iterdir()))):
        raise InputError(f"{out} holds files, or lies among the data. Name a new folder elsewhere.")
    return {data / name: out / name for name in names}


def _answer_parts(request: "Request", parts: dict[Path, Path], advance: partial) -> "Totals":
    from steadfit._threads import run_tasks
    from steadfit.cli._answers import Totals, answer_part

    totals, tasks = Totals(), [partial(answer_part, request, *each) for each in parts.items()]
    found = run_tasks(tasks, lambda _: advance())
    tell(*dict.fromkeys(text for _, notes in found for text in notes))
    for each, _ in found:
        totals.add(each)
    return totals
