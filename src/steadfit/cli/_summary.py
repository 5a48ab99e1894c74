"""The closing summary of a command, for a person or as JSON."""

from pathlib import Path
from typing import Any

from steadfit._pipeline.assess import Assessment, Figure, Robust
from steadfit._pipeline.result import FitResult
from steadfit._report import words
from steadfit._report.suspects import suspect_table
from steadfit.cli._terminal import say, show_table
from steadfit.objectives.internal import Goal

_CLASSES_SHOWN = 30
_SUSPECTS_SHOWN = 5
_PURPOSES = {"report.html": "the report, to read or send on", "suspects.csv": "rows to check"}


def show_assessment(
    goal: Goal, assessments: list[Assessment], counts: list[int], robust: Robust | None = None
) -> None:
    """Print the objective, the rules and each class's figures, by the first kind of label."""
    best, *others = assessments
    say(words.score_sentence(goal, best), bold=True)
    say(f"That is {goal.description}. {words.no_interval_sentence(best)}".rstrip())
    for other in others:
        say(words.given_sentence(goal, best, other))
    for result in best.rules:
        say(words.rule_sentence(result))
    shown = list(range(len(counts)))
    if len(shown) > _CLASSES_SHOWN:
        shown.sort(key=lambda index: (best.recall[index] or Figure(2)).value)
        say(f"The {_CLASSES_SHOWN} of {len(counts)} classes that do worst; --json has them all.")
    say()
    header = ["class", "rows", "found (recall)", "90% interval", "right when named (precision)"]
    show_table(
        header + (["found under attack"] if robust else []),
        (
            [goal.classes[index], f"{counts[index]:,}", *_class_figures(goal, best, robust, index)]
            for index in shown[:_CLASSES_SHOWN]
        ),
        text_columns=1,
    )


def show_robust(robust: Robust, curve: dict[float, float]) -> None:
    """Print the figures under attack, and the accuracy at each multiple of the radius."""
    say()
    for sentence in words.robust_sentences(robust):
        say(sentence)
    say()
    show_table(
        ["share of the radius", *(f"{multiple:.0%}" for multiple in curve)],
        [["accuracy under attack", *map(words.number, curve.values())]],
        text_columns=1,
    )


def show_fit(fitted: FitResult, out: Path, files: list[str]) -> None:
    """Print what a fit found, and where its files are."""
    summary, performance, goal = fitted.summary, fitted.performance, fitted.predictor.goal
    say(f"Learnt from {sum(summary.counts):,} rows. These figures are from held-out rows.")
    say()
    show_assessment(goal, performance.assessments, summary.counts, performance.robust)
    say()
    if sentences := words.threat_sentences(fitted):
        say(" ".join(sentences))
        say()
    stages = (f"{name} {words.number(score, goal)}" for name, score in performance.stages.items())
    say(f"Step by step{', with no attack' if performance.robust else ''}: {', '.join(stages)}.")
    say()
    say(words.noise_sentence(fitted))
    suspects = suspect_table(fitted, top=_SUSPECTS_SHOWN).query(
        "checked == '' and given != suggested"
    )
    columns = [
        "row",
        *(["id"] if summary.origin and summary.origin.id else []),
        "given",
        "suggested",
    ]
    if len(suspects):
        say("The most suspect rows:")
        cells = suspects[[*columns, "p_wrong"]].itertuples(index=False)
        rows = ([*row[:-1], f"{float(row[-1]):.0%}"] for row in cells)
        show_table([*columns, "chance it is wrong"], rows, text_columns=len(columns))
    say()
    say(f"The model is in {out}. Use it with: steadfit predict {out} NEW_DATA")
    for name, purpose in _PURPOSES.items():
        if name in files:
            say(f"  {out / name}: {purpose}")


def assessment_json(goal: Goal, assessment: Assessment, counts: list[int]) -> dict[str, Any]:
    """The figures of `show_assessment`."""
    return {
        "objective": goal.name,
        "labels": assessment.labels,
        "score": _figure(assessment.score),
        "rules": [
            {
                "rule": rule,
                "met": None if margin is None else margin >= 0,
                "margin": margin,
                **(_figure(figure) or {}),
            }
            for rule, figure, margin in assessment.rules
        ],
        "classes": [
            {"class": name, "rows": rows, "recall": _figure(found), "precision": _figure(right)}
            for name, rows, found, right in zip(
                goal.classes, counts, assessment.recall, assessment.precision, strict=True
            )
        ],
        "confusion": assessment.confusion,
    }


def robust_json(
    goal: Goal, robust: Robust | None, counts: list[int], curve: dict[float, float] | None = None
) -> dict[str, Any]:
    """The figures under attack, as the entry "robust"; nothing without a threat."""
    if robust is None:
        return {}
    entry = {"threat": robust.threat, "exact": robust.exact}
    entry |= assessment_json(goal, robust.assessment, counts)
    if robust.selection is not None:
        entry |= {
            "winner": next(iter(robust.selection.scores)),
            "tried": {"objective": robust.selection.objective, "scores": robust.selection.scores},
        }
    if curve:
        entry["curve"] = [{"share_of_radius": x, "accuracy": y} for x, y in curve.items()]
    return {"robust": entry}


def fit_json(fitted: FitResult, out: Path) -> dict[str, Any]:
    """The figures of `show_fit`."""
    summary, performance = fitted.summary, fitted.performance
    return {
        "model": str(out),
        **assessment_json(fitted.predictor.goal, performance.assessments[0], summary.counts),
        "score_on_given_labels": _figure(performance.assessments[-1].score),
        **robust_json(fitted.predictor.goal, performance.robust, summary.counts),
        "noise_rate": fitted.noise.rate,
        "stages": performance.stages,
        "notes": summary.notes,
        "warnings": summary.cautions + performance.warnings,
    }


def _figure(figure: Figure | None) -> dict[str, float | None] | None:
    return figure._asdict() if figure else None


def _class_figures(
    goal: Goal, assessment: Assessment, robust: Robust | None, index: int
) -> list[str]:
    found, right = assessment.recall[index], assessment.precision[index]
    note = "too small to judge" if index in goal.ignored else words.span(found) or "-"
    shares = [found, right, *([robust.assessment.recall[index]] if robust else [])]
    first, *rest = (words.number(share.value) if share else "-" for share in shares)
    return [first, note, *rest]
