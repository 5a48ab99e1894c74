"""report.html: one page that needs no other file, no network and no script."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit._learners import DEFAULT_LEARNERS
from steadfit._pipeline.result import FitResult
from steadfit._pipeline.verdicts import rule_verdicts
from steadfit._report import numbers, words
from steadfit._report.alternatives import compare_objectives
from steadfit._report.annotators import annotators
from steadfit._report.curves import binary_threshold, curves, thresholds
from steadfit._report.inert import inert
from steadfit._report.reproduce import next_step, reproduction, review_command
from steadfit._version import __version__

_MOST_CLASSES_TABULATED = 15
_LONGEST_NAME = 80


def render(result: FitResult, *, tested_on: str | None = None) -> bytes:
    """The page in UTF-8. The same fit gives the same bytes.

    If the figures are those of a file that it was `tested_on`, the page holds those alone.
    """
    performance, goal = result.performance, result.predictor.goal
    predictions, labels = numbers.prediction_table(result), numbers.label_table(result)
    classes = numbers.class_results(result, predictions)
    weakest = numbers.weakest_first(classes)
    many = len(classes) > _MOST_CLASSES_TABULATED
    environment = Environment(
        loader=PackageLoader("steadfit._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        words=words,
        goal=goal,
        names=[_shortened(name) for name in goal.classes],
        many=many,
    )
    page = environment.get_template("report.html").render(
        version=__version__,
        result=result,
        summary=result.summary,
        performance=performance,
        descriptions={f"{each.name} alone": each.description for each in DEFAULT_LEARNERS},
        tested_on=tested_on,
        verdicts=rule_verdicts(result),
        next_step=next_step(result),
        review_command=review_command,
        best=performance.assessments[0],
        judged_rows=numbers.judged_rows(result),
        has_rows=result.rows is not None,
        predictions=predictions,
        labels=labels,
        classes=classes,
        weakest=weakest,
        plots=_plots(predictions, labels, weakest) if many else {},
        suspects=numbers.suspects(result),
        annotators=annotators(result) if result.has_votes and not tested_on else None,
        importances=numbers.importances(result),
        thresholds=thresholds(result),
        binary_threshold=binary_threshold,
        curves=curves(result),
        stages=numbers.stages(performance.stages) if performance.stages else [],
        comparison=compare_objectives(result) if result.rows else None,
        steps=reproduction(goal, result.summary),
    )
    return inert(page, keep="\t\n\r").encode()


def _plots(
    predictions: numbers.CountMatrix, labels: numbers.CountMatrix, judged: list[numbers.ClassResult]
) -> dict[str, Any]:
    from steadfit._report.plots import heat_map, recall_by_size

    return {
        "predictions": heat_map(predictions, columns="Predicted class"),
        "labels": labels.mistakes() and heat_map(labels, columns="Given label"),
        "sizes": judged and recall_by_size(judged),
    }


def _shortened(name: str) -> str:
    """Keep both ends of a long name, since classes often differ only in the last words."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"
