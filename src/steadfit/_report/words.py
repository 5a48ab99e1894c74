"""The findings in plain sentences, shared by the terminal and the report."""

from steadfit._pipeline.assess import Robust
from steadfit._pipeline.figures import Assessment, Figure
from steadfit._pipeline.result import FULL_MODEL, FitResult
from steadfit._pipeline.verdicts import RuleVerdict, judge_rules, what_if
from steadfit._report.outlook import outlook, wrong_labels_left
from steadfit.objectives.internal import DESCRIPTIONS, Goal, is_ceiling

LABELS = {
    "checked": "measured on the checked rows",
    "trusted": "measured on the trusted rows",
    "given": "as agreement with the labels as given",
    "corrected": "corrected for the noise that you stated",
}
STATEMENTS = {
    "checked": "measured",
    "trusted": "measured",
    "given": "agreement",
    "corrected": "stated",
}
CONDITION = "If the labels that look wrong are wrong, and no others"
_PLAIN_NUMBERS = ("cost", "function", "mcc", "quadratic_kappa")
_TITLES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "min_recall": "Worst class\N{RIGHT SINGLE QUOTATION MARK}s recall",
    "head_tail_recall": "Head and tail recall",
    "g_mean": "Geometric mean recall",
    "h_mean": "Harmonic mean recall",
    "macro_f1": "Macro F1",
    "mcc": "Matthews correlation",
    "quadratic_kappa": "Quadratic kappa",
    "cost": "Mean cost",
}


def title(goal: Goal) -> str:
    """The objective's name, as a heading."""
    return _TITLES.get(goal.kind, goal.name)


def number(value: float, goal: Goal | str | None = None) -> str:
    """Show a share as a percentage, a cost as a cost, and any other score as it is."""
    kind = goal.kind if isinstance(goal, Goal) else goal or "accuracy"
    if kind in DESCRIPTIONS and kind not in _PLAIN_NUMBERS:
        return f"{value:.1%}"
    return f"{-value if kind == 'cost' else value:z.3g}"


def difference(value: float, goal: Goal) -> str:
    """Show the size of a change in the objective."""
    share = number(value, goal).endswith("%")
    return f"{100 * abs(value):.1f} points" if share else f"{abs(value):.3g}"


def span(figure: Figure | None, goal: Goal | str | None = None) -> str:
    """Show an interval."""
    if figure is None or figure.low is None:
        return "" if figure is None or figure.high is None else f"{number(figure.high)} or less"
    is_cost = (goal.kind if isinstance(goal, Goal) else goal) == "cost"
    if figure.high is None:
        return f"{number(figure.low, goal)} or {'less' if is_cost else 'more'}"
    return " to ".join(
        number(end, goal) for end in (figure.low, figure.high)[:: -1 if is_cost else 1]
    )


def _with_interval(figure: Figure, goal: Goal | str | None = None) -> str:
    interval = span(figure, goal)
    return number(figure.value, goal) + (f" (90% interval {interval})" if interval else "")


def description(goal: Goal) -> str:
    """The objective in plain words, as it is shown."""
    return "the mean cost of a prediction" if goal.kind == "cost" else goal.description


def score_sentence(goal: Goal, assessment: Assessment) -> str:
    """State the objective, its interval and the labels that it was counted with."""
    if assessment.score is None:
        return f"{goal.name} cannot be scored here: a function is not saved with its model."
    return f"{goal.name}: {_with_interval(assessment.score, goal)}, {LABELS[assessment.labels]}."


def gain_sentence(gain: Figure, goal: Goal) -> str:
    """Say whether a new model is better than the earlier one, by the interval of its gain."""
    _, low, high = gain
    assert low is not None
    assert high is not None
    if low == high == 0:
        return "The two models made the same prediction for every held-out row."
    below, above = difference(low, goal), difference(high, goal)
    if low > 0:
        return f"The new model is better by at least {below}, and at most {above} (90% interval)."
    if high < 0:
        return f"The new model is worse by at least {above}, and at most {below} (90% interval)."
    return (
        "The checks cannot tell the two models apart. "
        f"The new one is between {below} worse and {above} better (90% interval)."
    )


def context_sentences(result: FitResult) -> list[str]:
    """Set the agreement with the given labels, and any what-if, beside the headline."""
    goal, headline = result.predictor.goal, result.performance.assessments[0]
    given, guess, sentences = result.performance.by("given"), what_if(result), []
    if headline.score and given and given.score and given is not headline:
        sentences.append(
            f"Its agreement with the labels as given is {number(given.score.value, goal)}."
        )
        if given.score.value > (headline.score.high or headline.score.value):
            sentences.append("That is higher because the model has learnt the labellers' mistakes.")
        elif given.score.value < (headline.score.low or headline.score.value):
            sentences.append(
                "That is lower because a right answer to a wrong label counts as a miss."
            )
    if guess and guess.score:
        sentences.append(
            f"{CONDITION}, it is about {number(guess.score.value, goal)}. That is a what-if."
        )
    if result.summary.in_order:
        sentences.append(
            "Each row was judged by a model of earlier rows; the earliest were not judged."
        )
    return sentences + compact_sentences(result)


def compact_sentences(result: FitResult) -> list[str]:
    """State what a compact model lost against the one that taught it."""
    goal, stages = result.predictor.goal, result.performance.stages
    if FULL_MODEL not in stages or not goal.scorable:
        return []
    full, own = stages[FULL_MODEL], stages["decision rule"]
    return [
        f"The compact model {'loses' if own < full else 'gains'} {difference(full - own, goal)} of "
        f"{goal.name} against the full one ({number(own, goal)} against {number(full, goal)}), "
        f"{LABELS[result.performance.assessments[0].labels]}."
    ]


def rule_sentence(verdict: RuleVerdict) -> str:
    """State whether a rule is met, missed or unproven, by which labels, and what would prove it."""
    if verdict.figure is None:
        return f"{verdict.rule}: unproven, as no row of its class was there."
    status = "MISSED" if verdict.status == "missed" else verdict.status
    figure = _with_interval(verdict.figure)
    if verdict.bound is not None and (verdict.margin or 0) >= 0:
        side = "at most" if is_ceiling(verdict.rule) else "at least"
        sure = f"{side} {number(verdict.bound)} with 90% confidence"
        figure = f"{number(verdict.figure.value)} ({sure})"
    text = f"{verdict.rule}: {status}, at {figure}, {LABELS[verdict.labels]}."
    if verdict.status != "met" and verdict.what_if is not None:
        text += f" {CONDITION}, it is about {number(verdict.what_if)}."
    if verdict.rows_needed:
        kind = {"checked": "randomly checked", "trusted": "trusted"}.get(verdict.labels, "labelled")
        count = float(f"{verdict.rows_needed:.2g}")
        text += f" About {count:,.0f} more {kind} rows should prove it."
    return text


def margin_sentences(result: FitResult) -> list[str]:
    """State what aiming above the floors cost, if it cost anything."""
    goal, cost = result.predictor.goal, result.performance.margin_cost
    if cost is None or cost < 5e-4:
        return []
    counted = LABELS[result.performance.assessments[0].labels]
    return [f"The margin on the rules cost {difference(cost, goal)} of {goal.name}, {counted}."]


def noise_sentences(result: FitResult) -> list[str]:
    """State the share of wrong labels if it is measured, and otherwise that it is not."""
    noise, summary = result.noise, result.summary
    n_given, n_checked = (
        sum(summary.counts) - summary.n_trusted,
        summary.n_checked - summary.n_trusted,
    )
    if noise.interval is not None and noise.rate is not None:
        found, (low, left, high) = summary.n_corrected or 0, wrong_labels_left(result)
        if n_checked == n_given:
            return [
                f"All {n_given:,} labels were checked: {found:,} ({noise.rate:.1%}) were wrong."
            ]
        return [
            f"{_with_interval(Figure(noise.rate, *noise.interval))} of the given labels were "
            f"wrong, measured with {n_checked:,} checked rows.",
            f"The checks corrected {found:,}, and about {left:,} are left ({low:,} to {high:,}).",
            *outlook_sentences(result),
        ]
    if noise.source == "stated":
        return [f"You stated that {noise.flipped:.0%} of the labels are wrong."]
    if noise.source == "checked":  # A model folder of format 1 holds no interval.
        return [f"About {noise.rate:.0%} of the labels were wrong, going by {n_checked:,} checks."]
    sentences = ["The share of wrong labels is not measured."]
    if n_checked:
        corrected = f", which corrected {summary.n_corrected:,}," if summary.n_corrected else ""
        sentences.append(
            f"The {n_checked:,} checks{corrected} are too few, or no random sample of the "
            "labels as they were given."
        )
    if noise.rate is not None:
        sentences.append(
            f"{CONDITION}, it is {f'about {noise.rate:.0%}' if noise.rate >= 0.01 else 'under 1%'}."
        )
    elif noise.matters:
        sentences.append(
            f"Training allows for {noise.flipped:.0%}; --noise 0 would trust them all."
        )
    return [
        *sentences,
        "Consistent mistakes look right to a model, and classes that overlap look like mistakes.",
    ]


def outlook_sentences(result: FitResult) -> list[str]:
    """State what further checks should bring, once that is known, and when to stop."""
    if (ahead := outlook(result)) is None:
        return []
    found = f"about {ahead.wrong:.0f}" if ahead.wrong >= 1.5 else "next to no"
    return [
        f"Another {ahead.n_rows} checks should find {found} wrong labels, and narrow the "
        f"intervals by {ahead.narrowing:.0%}.",
        *([] if ahead.pays else ["So this is a good place to stop checking."]),
    ]


def is_measured(result: FitResult) -> bool:
    """Tell whether the noise is known well enough for p_wrong to be shown as a chance."""
    noise = result.noise
    return noise.interval is not None or (noise.source == "stated" and noise.matters)


def robust_sentences(robust: Robust) -> list[str]:
    """State the objective and the rules under attack, and how far such figures can be trusted."""
    objective, assessment, sentences = robust.objective, robust.assessment, []
    if assessment.score is not None:
        sentences.append(
            f"Under the attack {robust.threat}, {objective} is "
            f"{_with_interval(assessment.score, objective)}, {LABELS[assessment.labels]}."
        )
    sentences += [f"Under attack, {rule_sentence(each)}" for each in judge_rules(assessment)]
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
        sentences.append("Any wrong labels count in that, and cannot be corrected for here.")
    objective, scores = robust.selection
    winner, *others = (f"{name} ({number(s, objective)})" for name, s in scores.items())
    return [
        *sentences,
        f"The winner was the {winner}, by {objective} under attack on the validation rows.",
        f"Also tried: {', '.join(others)}. AdamW keeps its place in a near tie.",
    ]
