"""`steadfit export`."""

from pathlib import Path

from steadfit._errors import InputError
from steadfit.cli._options import Device
from steadfit.cli._terminal import check_output, say, tell


def export(model: Path, data: Path, /, *, out: Path, device: Device = "auto") -> None:
    """Teach one small model with a fitted one, say what that loses, and write it.

    Args:
        model: The folder that fit wrote.
        data: The table or the folder of images that the model was fitted to.
        out: A file that ends in .onnx, which runs with onnxruntime alone. Any other name gives a
            model folder.
    """
    from steadfit._devices import using_device
    from steadfit._pipeline.compact import compact
    from steadfit._pipeline.verdicts import rule_verdicts
    from steadfit._progress import showing_progress
    from steadfit._report import words
    from steadfit._storage.export import check_exportable, export_onnx
    from steadfit._storage.folder import check_destination
    from steadfit._storage.model import load_model, save_model
    from steadfit.cli._files import rows_as_fitted
    from steadfit.cli._summary import show_assessment

    if out.resolve() == model.resolve():
        raise InputError(f"--out {out} would replace the full model. Name another place.")
    result, as_onnx = load_model(model), out.suffix.lower() == ".onnx"
    if as_onnx:
        check_output(out, inputs=[data])
        check_exportable(result.predictor)
    else:
        check_destination(out)
    with using_device(device), showing_progress():
        small = compact(result, rows_as_fitted(result, data))
    if as_onnx:
        export_onnx(small.predictor, out)
    else:
        save_model(small, out)
    fresh = [text for text in small.summary.cautions if text not in result.summary.cautions]
    tell(*(f"Warning: {text}" for text in fresh + small.performance.warnings))
    remarks = [*words.compact_sentences(small), *map(words.rule_sentence, rule_verdicts(small))]
    goal, headline = small.predictor.goal, small.performance.assessments[0]
    show_assessment(goal, headline, small.summary.counts, remarks)
    say()
    say(f"The compact model is in {out}.")
