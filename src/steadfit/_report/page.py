"""report.html: one page that needs no other file, no network and no script."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from steadfit._report import numbers, words
from steadfit._report.alternatives import compare_objectives
from steadfit._report.inert import inert
from steadfit._report.reproduce import reproduction
from steadfit._version import __version__
from steadfit.pipeline._fitted import Fitted

_MOST_CLASSES_TABULATED = 15
_LONGEST_NAME = 80


def render(fitted: Fitted) -> bytes:
    """The page in UTF-8. The same fit gives the same bytes."""
    findings, goal = fitted.findings, fitted.predictor.goal
    predictions, labels = numbers.prediction_table(fitted), numbers.label_table(findings)
    classes = numbers.class_results(fitted, predictions)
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
        findings=findings,
        best=findings.assessments[0],
        judged_rows=numbers.judged_rows(fitted),
        has_rows=fitted.rows is not None,
        predictions=predictions,
        labels=labels,
        classes=classes,
        weakest=weakest,
        plots=_plots(predictions, labels, weakest) if many else {},
        suspects=numbers.suspects(fitted),
        stages=numbers.stages(findings),
        comparison=compare_objectives(fitted) if fitted.rows else None,
        steps=reproduction(goal, findings),
    )
    return inert(page, keep="\t\n\r").encode()


def _plots(
    predictions: numbers.CountMatrix, labels: numbers.CountMatrix, judged: list[numbers.ClassResult]
) -> dict[str, Any]:
    from steadfit._report.plots import heat_map, recall_by_size

    return {
        "predictions": heat_map(predictions.shares, columns="Predicted class"),
        "labels": labels.mistakes() and heat_map(labels.shares, columns="Given label"),
        "sizes": judged and recall_by_size(judged),
    }


def _shortened(name: str) -> str:
    """Keep both ends of a long name, since classes often differ only in the last words."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"
