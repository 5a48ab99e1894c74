"""Network mode, which fine-tunes the text encoder, beside the blend on real mistakes.

Both get the rows that the blend asked for in `real-noise`, whose stored results this shares.
"""

import sys
import time
import warnings
from dataclasses import replace
from functools import partial

import pandas as pd

from benchmarks import real_noise
from benchmarks.harness import Record, Run, mean_and_spread, print_table
from benchmarks.problem import Problem
from benchmarks.real_noise._problems import SMOKE, load
from steadfit import SteadfitClassifier, SteadfitWarning

SETS = ("weather-sentiment", "youtube-rules", "trec-rules")


def main(run: Run) -> list[Record]:
    names = (SMOKE,) if run.smoke else tuple(filter(run.wants, SETS))
    shared = run if run.smoke else replace(run, out=run.out.with_name("real-noise"), only=names)
    records = []
    for blend in real_noise.run_all(shared, alone=True):
        name, seed = blend["data"], blend["seed"]
        for asked, score in [([], blend["scores"][0]), (blend["asked"], blend["scores"][-1])]:
            print(f"{name}, seed {seed}: network mode", file=sys.stderr)
            compute = partial(_network, load(run, name), asked, seed, run)
            key = {"data": name, "seed": seed, "checked": sum(map(len, asked))}
            records.append(run.measure(compute, **key) | {"blend": score})
    print_table(
        "Balanced accuracy",
        ["data", "checked", "blend", "network mode", "co-teaching kept", "CPU seconds"],
        (
            [
                *key,
                *(mean_and_spread(own[column]) for column in ("blend", "score")),
                f"{own['kept'].sum()} of {own['tried'].sum()}"
                if own["tried"].any()
                else "not tried",
                f"{own['seconds'].mean():.0f}",
            ]
            for key, own in pd.DataFrame(records).groupby(["data", "checked"], sort=False)
        ),
    )
    return records


def _network(problem: Problem, asked: list[list[int]], seed: int, run: Run) -> Record:
    lists = [
        pd.DataFrame({"checked": problem.true[rows], "round": number}, rows).assign(
            reason=["sample" if 2 * at < len(rows) else "suspect" for at in range(len(rows))]
        )
        for number, rows in enumerate(asked, 1)
    ]
    effort, start = "quick" if run.smoke else "standard", time.process_time()
    model = SteadfitClassifier(mode="network", effort=effort, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=SteadfitWarning):
        checked = pd.concat(lists) if lists else None
        model.fit(problem.train.reset_index(drop=True), problem.given, checked=checked)
        seconds, score = time.process_time() - start, problem.score(model.predict(problem.test))
    kept = any("co-teaching" in name for name in model._result.performance.stages)
    tried = kept or any("co-teaching" in text for text in model.notes_)
    return {"score": score, "seconds": seconds, "kept": kept, "tried": tried}
