"""The closing summary of a command, for a person or as JSON."""

from pathlib import Path
from typing import Any

from steadfit._pipeline.assess import Robust
from steadfit._pipeline.figures import Assessment, Figure
from steadfit._pipeline.result import FitResult
from steadfit._pipeline.verdicts import RuleVerdict, judge_rules, rule_verdicts, what_if
from steadfit._report import words
from steadfit._report.reproduce import next_step
from steadfit._report.suspects import suspect_table
from steadfit.cli._terminal import say, show_table
from steadfit.objectives.internal import Goal

_CLASSES_SHOWN = 30
_SUSPECTS_SHOWN = 5
_PURPOSES = {
    "report.html": "the report, to read or send on",
    "suspects.csv": "rows to check",
    "consensus.csv": "each row's likeliest class; with no checked sample, its confidence is a rank",
}


def show_assessment(
    goal: Goal,
    best: Assessment,
    counts: list[int],
    remarks: list[str],
    robust: Robust | None = None,
) -> None:
    """Print the objective, what there is to say of it and the rules, and each class's figures."""
    say(words.score_sentence(goal, best), bold=True)
    say(f"That is {words.description(goal)}.")
    for remark in filter(None, remarks):
        say(remark)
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


def show_fit(fitted: FitResult, out: Path, files: list[str], data: Path | None = None) -> None:
    """Print what a fit found, and where its files are."""
    summary, performance, goal = fitted.summary, fitted.performance, fitted.predictor.goal
    say(f"Learnt from {sum(summary.counts):,} rows. These figures are from held-out rows.")
    say()
    remarks = [
        " ".join(words.context_sentences(fitted)),
        *map(words.rule_sentence, rule_verdicts(fitted)),
    ]
    remarks += words.margin_sentences(fitted)
    show_assessment(goal, performance.assessments[0], summary.counts, remarks, performance.robust)
    say()
    if sentences := words.threat_sentences(fitted):
        say(" ".join(sentences))
        say()
    say(" ".join(words.noise_sentences(fitted)))
    if step := next_step(fitted, out, data):
        say(step.lead)
        say(f"  {step.code}", wrap=False)
    _show_suspects(fitted)
    say()
    say(f"The model is in {out}. Use it with: steadfit predict {out} NEW_DATA")
    for name, purpose in _PURPOSES.items():
        if name in files:
            say(f"  {out / name}: {purpose}")


def _show_suspects(fitted: FitResult) -> None:
    table = suspect_table(fitted, top=_SUSPECTS_SHOWN)
    table = table[(table["checked"] == "") & (table["given"] != table["suggested"])]
    columns = ["row", *(["id"] if fitted.require_rows().ids else []), "given", "suggested"]
    if words.is_measured(fitted):
        table = table.assign(
            **{"chance it is wrong": [f"{float(p):.0%}" for p in table["p_wrong"]]}
        )
    if len(table):
        header = [*columns, *(["chance it is wrong"] if words.is_measured(fitted) else [])]
        say()
        say("The most suspect rows:")
        show_table(header, table[header].itertuples(index=False), text_columns=len(columns))


def assessment_json(
    goal: Goal, assessment: Assessment, counts: list[int], verdicts: list[RuleVerdict] | None = None
) -> dict[str, Any]:
    """The figures of `show_assessment`. By default the rules are judged by the same labels."""
    return {
        "objective": goal.name,
        "labels": assessment.labels,
        "statement": words.STATEMENTS[assessment.labels],
        "score": _figure(assessment.score),
        "rules": [
            {
                "rule": each.rule,
                "status": each.status,
                "met": None if each.figure is None else each.status == "met",
                "labels": each.labels,
                "margin": each.margin,
                "bound": each.bound,
                "rows_needed": each.rows_needed,
                **(_figure(each.figure) or {}),
            }
            for each in (judge_rules(assessment) if verdicts is None else verdicts)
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
    given, guess = performance.by("given"), what_if(fitted)
    return {
        "model": str(out),
        **assessment_json(
            fitted.predictor.goal, performance.assessments[0], summary.counts, rule_verdicts(fitted)
        ),
        "score_on_given_labels": _figure(given.score if given else None),
        "what_if_score": guess.score.value if guess and guess.score else None,
        "margin_cost": performance.margin_cost,
        **robust_json(fitted.predictor.goal, performance.robust, summary.counts),
        "noise_rate": fitted.noise.rate,
        "noise_source": fitted.noise.source,
        "noise_interval": fitted.noise.interval,
        "checked_rows": summary.n_checked - summary.n_trusted,
        "corrected_labels": summary.n_corrected,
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
