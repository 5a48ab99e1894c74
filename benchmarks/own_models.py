"""A user's own model on the problems of `tables`: alone, inside cleanlab, and inside steadfit."""

import sys
import warnings
from functools import partial

import pandas as pd
from cleanlab.classification import CleanLearning
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import Record, Run, print_table
from benchmarks.problem import Problem
from benchmarks.tables._answer import Answer, score
from benchmarks.tables._problems import LABELLINGS, load_table, make_problem, table_names
from steadfit import SteadfitClassifier

# With balanced class weights, as someone would set them who is judged on balanced accuracy.
MODELS = {
    "random forest": partial(RandomForestClassifier, 50, min_samples_leaf=3),
    "logistic regression": partial(LogisticRegression, max_iter=300),
}


def users_model(name: str, seed: int) -> Pipeline:
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
        sparse_threshold=0,
    )
    return make_pipeline(columns, MODELS[name](class_weight="balanced", random_state=seed))


def alone(model: Pipeline, problem: Problem, seed: int) -> Answer:
    return Answer(model.fit(problem.train, problem.given).predict(problem.test))


def in_cleanlab(model: Pipeline, problem: Problem, seed: int) -> Answer:
    """It is given the encoded columns, since it passes no row weights through a Pipeline."""
    train, test = model[0].fit_transform(problem.train), model[0].transform(problem.test)
    around = CleanLearning(model[-1], seed=seed, find_label_issues_kwargs={"n_jobs": 1})
    issues = around.fit(train, problem.given).get_label_issues()
    return Answer(around.predict(test), 1 - issues["label_quality"].to_numpy())


def in_steadfit(model: Pipeline, problem: Problem, seed: int) -> Answer:
    around = SteadfitClassifier(learners=[model], random_state=seed).fit(
        problem.train, problem.given
    )
    return Answer(around.predict(problem.test), around.label_issues_["p_wrong"].to_numpy())


METHODS = {"alone": alone, "in cleanlab": in_cleanlab, "in steadfit": in_steadfit}


def main(run: Run) -> list[Record]:
    records = []
    for seed in range(run.seeds):
        for name in table_names(run):
            print(f"{name}, seed {seed}", file=sys.stderr)
            for labelling in list(LABELLINGS)[: 2 if run.smoke else None]:
                problem = make_problem(load_table(run, name), labelling, seed)
                for model in list(MODELS)[run.smoke :]:
                    for method in METHODS:
                        compute = partial(_measure, model, method, problem, seed)
                        key = {"table": name, "seed": seed, "labelling": labelling}
                        records.append(run.measure(compute, model=model, method=method, **key))
    _print(pd.DataFrame(records))
    return records


def _measure(model: str, method: str, problem: Problem, seed: int) -> Record:
    with warnings.catch_warnings(action="ignore"):
        return score(METHODS[method](users_model(model, seed), problem, seed), problem)


def _print(results: pd.DataFrame) -> None:
    clean, rows = results["labelling"] == "clean", []
    for (model, method), runs in results.groupby(["model", "method"], sort=False):
        noisy = runs[~clean[runs.index]]
        figures = *noisy[["balanced", "worst", "suspects"]].mean(), runs["balanced"][clean].mean()
        rows.append([f"{model} {method}", *("" if pd.isna(x) else f"{x:.1f}" for x in figures)])
    header = [
        "balanced accuracy, noisy",
        "worst-class recall, noisy",
        "average precision of suspects",
    ]
    print_table("Means over the tables", ["method", *header, "balanced accuracy, clean"], rows)
    by_table = results[~clean].pivot_table("balanced", ["model", "table"], "method")
    leads = by_table["in steadfit"] - by_table.drop(columns="in steadfit").max(axis=1)
    print_table(
        "With noisy labels, steadfit's lead in balanced accuracy over the better of the other two",
        ["model", "tables led", "least lead", "greatest lead"],
        (
            [
                model,
                f"{(each > 0).sum()} of {len(each)}",
                f"{each.min():+.1f}",
                f"{each.max():+.1f}",
            ]
            for model, each in leads.groupby("model")
        ),
    )
