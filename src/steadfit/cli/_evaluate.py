"""`steadfit evaluate`."""

from dataclasses import replace
from pathlib import Path

from steadfit._errors import InputError
from steadfit.cli._options import Data, Device, Reading
from steadfit.cli._terminal import check_output, say, show_json, tell


def evaluate(
    model: Path,
    data: Data,
    /,
    *,
    target: str | None = None,
    threat: str | None = None,
    report: Path | None = None,
    json: bool = False,
    device: Device = "auto",
    reading: Reading = None,
) -> None:
    """Measure a model on labelled rows that it was not trained on.

    Args:
        model: The folder that fit wrote.
        data: A table with the model's columns and the labels.
        target: The column of labels, if it is not named as in training.
        threat: Also attack the rows, within a threat such as linf:0.1 in the columns' own units.
            By default, the one that the model was fitted against.
        report: Also write the figures as a report, to this HTML file.
        json: Print the figures as JSON.
    """
    check_output(report, inputs=[data])

    from steadfit._devices import using_device
    from steadfit._pipeline.assess import Performance
    from steadfit._pipeline.evaluate import evaluate as measure
    from steadfit._pipeline.evaluate import evaluate_threat
    from steadfit._pipeline.verdicts import judge_rules
    from steadfit._progress import showing_progress
    from steadfit._report.words import rule_sentence
    from steadfit._storage.model import load_model, save_report
    from steadfit.cli._files import read_labelled
    from steadfit.cli._overlap import overlap_caution
    from steadfit.cli._summary import assessment_json, robust_json, show_assessment, show_robust

    fitted = load_model(model, with_rows=False)
    origin = fitted.summary.origin
    target = target or (origin.target if origin else None)
    if target is None:
        raise InputError("This model does not know the name of its target. Pass --target COLUMN.")
    group, columns = origin.group if origin else None, fitted.predictor.input_columns
    roles, optional = {"--target": target}, [group] if group else []
    frame = read_labelled(data, reading, roles, loosely=True, expected=columns, optional=optional)
    groups = frame[group] if group in frame and frame[group].nunique() > 1 else None
    with using_device(device):
        result = measure(fitted.predictor, frame, frame[target], groups)
    if group and groups is None:
        result.notes.append(
            f"The model was fitted with --group {group!r}, but this file does not name two such "
            "groups. So the intervals leave out how one group differs from another."
        )
    tell(*result.notes)
    cells = frame.drop(columns=target)
    if caution := overlap_caution(model, fitted.summary, data, cells, result.counts):
        tell(f"Warning: {caution}")
        result.notes.insert(0, caution)
    goal, robust, curve = fitted.predictor.goal, None, dict[float, float]()
    if threat is not None or fitted.performance.robust is not None:
        with using_device(device), showing_progress():
            robust, curve = evaluate_threat(fitted, frame, frame[target], threat, groups=groups)
    if report is not None:
        summary = replace(fitted.summary, counts=result.counts, cautions=result.notes)
        performance = Performance([result.assessment], {}, [], robust)
        save_report(replace(fitted, summary=summary, performance=performance), report, data.name)
    if json:
        figures = assessment_json(goal, result.assessment, result.counts)
        show_json(figures | robust_json(goal, robust, result.counts, curve))
        return
    say(f"Tested on {result.assessment.n_rows:,} rows of {data}.")
    say()
    remarks = list(map(rule_sentence, judge_rules(result.assessment)))
    show_assessment(goal, result.assessment, result.counts, remarks, robust)
    if robust is not None:
        show_robust(robust, curve)
