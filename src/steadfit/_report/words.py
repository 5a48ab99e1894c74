"""The findings in plain sentences, shared by the terminal and the report."""

from steadfit._pipeline.assess import Assessment, Figure, Robust, RuleResult
from steadfit._pipeline.result import FitResult
from steadfit.objectives.internal import DESCRIPTIONS, Goal

LABELS = {
    "checked": "against the labels that were checked",
    "corrected": "estimated by correcting for wrong labels",
    "given": "against the labels as given",
}
_PLAIN_NUMBERS = ("cost", "function", "mcc", "quadratic_kappa")


def number(value: float, goal: Goal | str | None = None) -> str:
    """Show a share as a percentage, and the score of a goal that is no share as it is."""
    kind = goal.kind if isinstance(goal, Goal) else goal or "accuracy"
    return f"{value:.1%}" if kind in DESCRIPTIONS and kind not in _PLAIN_NUMBERS else f"{value:.3g}"


def span(figure: Figure | None, goal: Goal | None = None) -> str:
    """Show an interval."""
    if figure is None or figure.low is None:
        return ""
    if figure.high is None:
        return f"{number(figure.low, goal)} or more"
    return f"{number(figure.low, goal)} to {number(figure.high, goal)}"


def _bracketed(interval: str) -> str:
    return f" (90% interval {interval})" if interval else ""


def no_interval_sentence(assessment: Assessment) -> str:
    """Say why the figures have no interval, or half of one, if that is so."""
    if assessment.labels == "corrected":
        return "The intervals have no upper end, as corrected figures tend to be too low."
    if all(each is None or each.low is not None for each in assessment.recall):
        return ""
    return (
        "There is no interval: some labels seem wrong, and how many cannot be told, so the true "
        "figures may be well above these."
    )


def score_sentence(goal: Goal, assessment: Assessment) -> str:
    """State the objective, its interval and the labels that it was counted with."""
    if assessment.score is None:
        return f"{goal.name} cannot be scored here: a function is not saved with its model."
    return (
        f"{goal.name}: {number(assessment.score.value, goal)}"
        f"{_bracketed(span(assessment.score, goal))}, {LABELS[assessment.labels]}."
    )


def given_sentence(goal: Goal, best: Assessment, given: Assessment) -> str:
    """Set the figure against the given labels beside a better-founded one."""
    if best.labels == "checked":
        return f"{score_sentence(goal, given)} Wrong labels make this one look worse."
    return (
        f"{score_sentence(goal, given)} This is the true figure only if the suspect rows are right "
        "after all; checking some would tell."
    )


def rule_sentence(result: RuleResult) -> str:
    """State whether a rule held, and by how much."""
    if result.figure is None or result.margin is None:
        return f"{result.rule}: not judged, as no row of its class was there."
    return (
        f"{result.rule}: {'met' if result.margin >= 0 else 'MISSED'} by "
        f"{100 * abs(result.margin):.1f} points, at {number(result.figure.value)}"
        f"{_bracketed(span(result.figure))}."
    )


def noise_sentence(result: FitResult) -> str:
    """State the share of wrong labels, which is never called zero."""
    rate, n_rows = result.noise.rate, sum(result.summary.counts)
    assumed = result.noise.flipped
    if rate is None:
        allowed = f"The model allows for {assumed:.0%}; --noise 0 would trust them all. "
        return (
            "The share of wrong labels cannot be told: the classes overlap too much, or the rows "
            f"are too few. {allowed if assumed >= 0.01 else ''}Checking a random sample would "
            "settle it (steadfit audit --sample 200)."
        )
    if result.noise.source == "stated":
        return f"You stated that {assumed:.0%} of the labels are wrong; {rate:.0%} look it."
    amount = f"About {rate:.0%} of the labels ({round(rate * n_rows):,} of {n_rows:,})"
    if result.performance.assessments[0].labels == "checked":
        return (
            f"{amount} are wrong, going by the {result.summary.n_checked:,} rows that were checked."
        )
    return (
        f"{amount if rate >= 0.01 else 'Under 1% of the labels'} look wrong. There may be more: "
        "mistakes that are made consistently look right to a model."
    )


def robust_sentences(robust: Robust) -> list[str]:
    """State the objective and the rules under attack, and how far such figures can be trusted."""
    objective, assessment, sentences = robust.objective, robust.assessment, []
    if assessment.score is not None:
        value, *ends = (number(x, objective) for x in assessment.score if x is not None)
        sentences.append(
            f"Under the attack {robust.threat}, {objective} is {value}"
            f"{_bracketed(' to '.join(ends))}, {LABELS[assessment.labels]}."
        )
    sentences += [f"Under attack, {rule_sentence(result)}" for result in assessment.rules]
    if robust.exact:
        return [*sentences, "That is exact: a linear model's worst inputs are solved for."]
    return [*sentences, "That is an upper bound: a stronger attack than ours may find more."]


def threat_sentences(result: FitResult) -> list[str]:
    """State how a fit fares under its threat and which geometry won; nothing without a threat."""
    robust = result.performance.robust
    if robust is None or robust.selection is None:
        return []
    sentences = robust_sentences(robust)
    if robust.assessment.labels == "given" and (result.noise.rate or 0) >= 0.01:
        sentences.append("Wrong labels make it look worse, and cannot be corrected for here.")
    objective, scores = robust.selection
    winner, *others = (f"{name} ({number(s, objective)})" for name, s in scores.items())
    return [
        *sentences,
        f"The winner was the {winner}, by {objective} under attack on the validation rows.",
        f"Also tried: {', '.join(others)}. AdamW keeps its place in a near tie.",
    ]
