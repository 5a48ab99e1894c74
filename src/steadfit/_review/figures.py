"""A result's figures as the page shows them. All are worked out elsewhere."""

from typing import Any

from steadfit._pipeline.figures import Figure
from steadfit._pipeline.result import FitResult
from steadfit._pipeline.update import Update
from steadfit._report import words
from steadfit._report.comparison import compare
from steadfit._report.outlook import outlook, wrong_labels_left
from steadfit._review.answers import Answers
from steadfit.noise.internal import LEAST_SAMPLE, Draw, Labels
from steadfit.objectives.internal import Goal

Json = dict[str, Any]
_MANY_SKIPS, _MANY_SKIPS_SHARE = 3, 0.1  # So many can bias the rate beyond its error.


def tally(labels: Labels, answers: Answers) -> Json:
    """Count the answers, and say whether skips have spoilt the random sample."""
    own = (labels.given >= 0) & ~labels.is_trusted
    sampled = int((labels.drawn == Draw.SAMPLE).sum())
    skipped = [answer.draw for answer in answers.by_row.values() if answer.label is None]
    missed, caution = skipped.count(Draw.SAMPLE), None
    if missed >= max(_MANY_SKIPS, _MANY_SKIPS_SHARE * (sampled + missed)):
        caution = (
            f"You skipped {missed:,} of {sampled + missed:,} random rows. If those were the hard "
            "ones, the figures are biased. The list has them under Skipped."
        )
    return {
        "rows": int(own.sum()),
        "checked": int((labels.is_checked & own).sum()),
        "wrong": int(labels.is_wrong.sum()),
        "random": sampled,
        "needed": LEAST_SAMPLE,
        "caution": caution,
    }


def figures(update: Update) -> Json:
    """The score, the noise and the outlook, each None while it is not measured."""
    result, noise, goal = update.result, update.result.noise, update.result.predictor.goal
    found: Json = {
        "title": words.title(goal),
        "checked": _n_checked(result),
        "reported": _headline(result),
        "score": _shown(update.score, goal, words.LABELS["checked"]),
        "isLive": result.summary.config.mode == "blend",
        "noise": None,
        "left": None,
        "advice": " ".join(words.outlook_sentences(result)),
        "enough": (ahead := outlook(result)) is not None and not ahead.pays,
    }
    if noise.interval is not None and noise.rate is not None:
        low, left, high = wrong_labels_left(result)
        found["noise"] = _shown(Figure(noise.rate, *noise.interval), None, words.LABELS["checked"])
        found["left"] = {"value": f"{left:,}", "interval": f"{low:,} to {high:,}"}
    return found


def before_and_after(earlier: FitResult, later: FitResult) -> Json:
    """Each model's own headline, and the two compared by the later one's measure."""
    goal, (before, gain) = later.predictor.goal, compare(earlier, later)
    return {
        "title": words.title(goal),
        "checked": _n_checked(later),
        "reported": _headline(earlier),
        "before": _shown(before, goal, words.LABELS["checked"]),
        "after": _headline(later),
        "verdict": gain and words.gain_sentence(gain, goal),
    }


def _n_checked(result: FitResult) -> int:
    return result.summary.n_checked - result.summary.n_trusted


def _headline(result: FitResult) -> Json | None:
    headline = result.performance.assessments[0]
    return _shown(headline.score, result.predictor.goal, words.LABELS[headline.labels])


def _shown(figure: Figure | None, goal: Goal | None, basis: str) -> Json | None:
    if figure is None:
        return None
    sign = -1 if goal is not None and goal.kind == "cost" else 1
    return {
        "value": words.number(figure.value, goal),
        "interval": words.span(figure, goal),
        "basis": basis,
        "numbers": [sign * (figure.value if each is None else each) for each in figure],
    }
