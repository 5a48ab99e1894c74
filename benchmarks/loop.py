"""steadfit's loop: fit, check the rows that it asks for, and fit again."""

import warnings

import pandas as pd
import torch

from benchmarks.harness import Record
from benchmarks.problem import Problem
from benchmarks.statements import statements
from steadfit import SteadfitClassifier, SteadfitWarning


def budget(problem: Problem) -> int:
    """The rows that may be checked."""
    return min(200, len(problem.given) // 7)


def loop(problem: Problem, seed: int, rounds: int, effort: str) -> Record:
    """Give each fit's test score, each round's rows, and the first and last fit's statements."""
    train, lists, scores = problem.train.reset_index(drop=True), [], []
    model = SteadfitClassifier(effort=effort, encoder=problem.encoder, random_state=seed)

    def fit(checks: pd.DataFrame | None) -> torch.Tensor:
        model.fit(train, problem.given, checked=checks)
        probabilities = torch.tensor(model.predict_proba(problem.test))
        predictions = model._result.predictor.decision_rule.predict(probabilities)
        scores.append(problem.score(predictions.numpy()))
        return probabilities

    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        before = statements(model, problem, fit(None))
        for _ in range(rounds):
            rows = model.to_check(budget(problem) // rounds)
            lists.append(rows.assign(checked=problem.true[rows.index]))
            probabilities = fit(checks := pd.concat(lists))
        sampled = checks.index[checks["reason"] == "sample"].to_numpy(copy=True)
        after = statements(model, problem, probabilities, sampled)
    asked = [each.index.tolist() for each in lists]
    return {"scores": scores, "asked": asked, "before": before, "after": after}
