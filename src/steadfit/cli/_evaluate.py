"""`steadfit evaluate`."""

from pathlib import Path

from steadfit._errors import InputError
from steadfit.cli._options import Data, Reading
from steadfit.cli._terminal import say, show_json, tell


def evaluate(
    model: Path,
    data: Data,
    /,
    *,
    target: str | None = None,
    json: bool = False,
    reading: Reading = None,
) -> None:
    """Measure a model on labelled rows that it was not trained on.

    Args:
        model: The folder that fit wrote.
        data: A table with the model's columns and the labels.
        target: The column of labels, if it is not named as in training.
        json: Print the figures as JSON.
    """
    from steadfit.cli._files import read_labelled
    from steadfit.cli._summary import assessment_json, show_assessment
    from steadfit.pipeline import _evaluate
    from steadfit.pipeline._fitted import load_fitted

    fitted = load_fitted(model, with_rows=False)
    target = target or fitted.findings.source.get("target")
    if target is None:
        raise InputError("This model does not know the name of its target. Pass --target COLUMN.")
    frame = read_labelled(data, reading, {"--target": target})
    result = _evaluate.evaluate(fitted.predictor, frame, frame[target])
    tell(*result.notes)
    goal = fitted.predictor.goal
    if json:
        show_json(assessment_json(goal, result.assessment, result.counts))
    else:
        say(f"Measured on {sum(result.counts):,} rows of {data}.")
        say()
        show_assessment(goal, [result.assessment], result.counts)
