"""Format 1 of the model folder, with every stored key spelt out. It is released: change none.

A model is one flat state with dotted keys; `keys` explains the tables.
"""

import json
from typing import get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from steadfit._data.columns import CALENDAR_PARTS, Column, Kind
from steadfit._data.encoder_spec import EncoderSpec
from steadfit._data.features import Features
from steadfit._data.options import ReadOptions
from steadfit._errors import InputError
from steadfit._learners.learner import KINDS
from steadfit._learners.out_of_fold import OutOfFold
from steadfit._learners.scaling import Scaling
from steadfit._network.attack import ModelSelection
from steadfit._network.model import NetworkModel, TunedEncoder
from steadfit._network.row_network import RowNetwork
from steadfit._network.standardiser import Standardiser
from steadfit._pipeline.assess import Performance, Robust
from steadfit._pipeline.config import Config
from steadfit._pipeline.excerpts import Excerpt
from steadfit._pipeline.figures import Assessment, Figure, RuleResult
from steadfit._pipeline.predictor import BlendModel, Predictor
from steadfit._pipeline.result import FitResult, Origin, RowResults, Summary
from steadfit._sample import CheckedSample
from steadfit._storage import keys
from steadfit._storage.keys import TUPLE, Codec, State, many, nested, part, record, renamed, row
from steadfit.attacks import Threat
from steadfit.noise.internal import Combiner, Labels, NoiseFit, Relabeller
from steadfit.objectives import DecisionRule, Requirement
from steadfit.objectives.internal import SPECS, Goal, UnsavedFunction, checked_objective

COLUMN = record(
    Column,
    "name kind levels rare parts unit decimal_comma date_order",
    levels=TUPLE,
    rare=TUPLE,
    parts=TUPLE,
)
ENCODER = record(EncoderSpec, "kind name revision width")
ENCODERS = Codec(
    lambda by_kind: many(ENCODER).write(by_kind.values()),
    lambda stored: {each["kind"]: ENCODER.read(each) for each in stored},
)
FEATURES = record(Features, "columns:types encoders notes", columns=many(COLUMN), encoders=ENCODERS)
OBJECTIVES = {"cost": "matrix classes", "head_tail_recall": "tail", "quadratic_kappa": "order"}
_RULE = record(Requirement, "metric classes at_least at_most")  # The last is format 2's.
REQUIREMENTS = many(
    Codec(lambda rule: {k: v for k, v in _RULE.write(rule).items() if v is not None}, _RULE.read)
)
GOAL = record(Goal, "classes counts ignored", TUPLE)
DECISION_RULE = record(DecisionRule, "offsets gain")

_EMBEDDINGS = "centre:embedding_centre spread:embedding_scale"
SCALING = record(Scaling, f"knots values gaps cardinalities {_EMBEDDINGS}", keys.ARRAY)
COMBINER = record(Combiner, "transition weights bias")
RELABELLER = record(
    Relabeller, "given_blend:given_weights given_bias blend:weights bias mix pull:by_label"
)
LEARNERS = {
    "trees": renamed("booster offset"),
    "kernel": renamed("metric centres coefficients prior"),
    "linear": renamed("vocabulary rarity:idf ngram_weights dense_weights bias"),
    "neighbours": renamed("mean scale centres votes"),
    "networks": renamed("scale ramps layers.#.weight layers.#.bias"),
    "constant": renamed("log_shares"),
}
_STANDARDISER = "centre scale gaps cardinalities vocabulary embedding_centre embedding_scale"
STANDARDISER = record(Standardiser, _STANDARDISER, keys.ARRAY)
NETWORK = renamed("edges bag head.weight head.bias hidden.#.weight hidden.#.bias")

STATED_NOISE = Codec(lambda noise: np.asarray(noise).tolist(), keys.PLAIN.read)
THREAT = Codec(
    lambda threat: threat if isinstance(threat, str) else threat.to_dict(),
    lambda stored: stored if isinstance(stored, str) else Threat.from_dict(stored),
)
SETTINGS = record(
    Config, "mode effort encoder seed noise threat", noise=STATED_NOISE, threat=THREAT
)
READING = record(ReadOptions, "separator encoding decimal date_order header header_row sheet")
_FIRST = Codec(lambda names: names[0], lambda name: (name,))
ORIGIN = record(
    Origin,
    "data target id ignore group checked reading",
    ignore=TUPLE,
    checked=_FIRST,
    reading=READING,
)
SUMMARY = record(Summary, "counts n_checked notes cautions")
NOISE = record(NoiseFit, "transition prior noise_rate:rate", keys.FLOATS, noise_rate=keys.PLAIN)
FIGURE = row(Figure, "value low high")
_FIGURES = {"score": FIGURE, "recall": many(FIGURE), "precision": many(FIGURE)}
RULES = many(row(RuleResult, "rule figure margin", figure=FIGURE))
ASSESSMENT = record(
    Assessment, "labels score recall precision confusion rules", rules=RULES, **_FIGURES
)
_ROBUST = {"assessment": ASSESSMENT, "contest": row(ModelSelection, "objective scores")}
ROBUST = record(Robust, "threat objective assessment exact contest:selection", **_ROBUST)
PERFORMANCE = record(
    Performance, "assessments stages warnings robust", assessments=many(ASSESSMENT), robust=ROBUST
)

# The release also stored held_out.transition, .prior, .tiny and .in_doubt, which repeat the above.
_HELD_OUT = "probabilities unseen:cross_fitted posterior folds"
_SCALAR = Codec(lambda value: torch.tensor(value, dtype=torch.float64), float)
HELD_OUT = record(OutOfFold, f"{_HELD_OUT} design_effect", design_effect=_SCALAR)
HELD_LABELS, LABELS = record(Labels.of, "given checked weights"), record(Labels.of, "given checked")
ROWS, EXCERPT = record(RowResults, "suggested p_wrong"), record(Excerpt, "cells image")


def write(result: FitResult) -> State:
    """Describe a result, but for its rows."""
    predictor, summary, goal = result.predictor, result.summary, result.predictor.goal
    model, options = predictor.model, {}
    if goal.kind in OBJECTIVES and not isinstance(goal.objective, str):
        options = record(SPECS[goal.kind], OBJECTIVES[goal.kind]).write(goal.objective)
    state = _write_blend(model) if isinstance(model, BlendModel) else _write_network(model)
    return {
        "classes": _write_classes(predictor.classes),
        "columns": FEATURES.write(predictor.features),
        "goal": {"objective": goal.kind, "name": goal.name, "options": options}
        | {"require": REQUIREMENTS.write(goal.require), **GOAL.write(goal)},
        "mode": "blend" if isinstance(model, BlendModel) else "network",
        **nested("rule", DECISION_RULE.write(predictor.decision_rule)),
        **nested("model", state),
        "findings": {
            "settings": SETTINGS.write(summary.config),
            "source": ORIGIN.write(summary.origin) if summary.origin else {},
            "input_columns": predictor.input_columns,
            **NOISE.write(result.noise) | SUMMARY.write(summary),
            **PERFORMANCE.write(result.performance),
        },
    }


def read(state: State) -> FitResult:
    """Undo `write`."""
    found, goal = state["findings"], _read_goal(state["goal"])
    classes = np.array(state["classes"]["values"], dtype=np.dtype(state["classes"]["dtype"]))
    model = (_read_blend if state["mode"] == "blend" else _read_network)(part("model", state))
    features, rule = FEATURES.read(state["columns"]), DECISION_RULE.read(part("rule", state))
    _check(predictor := Predictor(classes, found["input_columns"], features, model, goal, rule))
    config = SETTINGS.read(found["settings"], objective=goal.objective, require=goal.require)
    origin = ORIGIN.read(found["source"]) if found["source"] else None
    summary = SUMMARY.read(found, config=config, origin=origin)
    noise, performance = _read_noise(state), PERFORMANCE.read(found)
    if noise.source != "stated":  # The release put a what-if first.
        performance.assessments.sort(key=lambda each: each.labels == "corrected")
    return FitResult(predictor, noise, performance, summary, None)


def write_rows(rows: RowResults) -> dict[str, Tensor]:
    """Describe the rows as tensors. Their names and texts are JSON, in a tensor of bytes."""
    held, excerpts = rows.held, {at: EXCERPT.write(each) for at, each in rows.excerpts.items()}
    text = {"index": rows.index.tolist(), "index_names": rows.index.names, "ids": rows.ids}
    encoded = json.dumps(text | {"stages": list(held.stages), "excerpts": excerpts}, default=str)
    tensors = LABELS.write(rows.labels) | ROWS.write(rows) | nested("stage", held.stages)
    tensors |= nested("held_out", HELD_OUT.write(held) | HELD_LABELS.write(held.labels))
    tensors |= {"held_out.checked_weights": held.sample and held.sample.stands_for}
    tensors |= {"json": torch.frombuffer(bytearray(encoded.encode()), dtype=torch.uint8)}
    return {
        key: each for key, each in (tensors | {"table": held.table}).items() if each is not None
    }


def read_rows(tensors: State, noise: NoiseFit) -> RowResults:
    """Undo `write_rows`."""
    text, stored = json.loads(tensors["json"].numpy().tobytes()), part("held_out", tensors)
    names = [tuple(name) if isinstance(name, list) else name for name in text["index"]]
    index = pd.Index(names, tupleize_cols=len(text["index_names"]) > 1)
    labels, table = HELD_LABELS.read(stored, n_classes=len(noise.prior)), tensors.get("table")
    stages = {name: tensors[f"stage.{name}"] for name in text["stages"]}
    sample = None
    if (stands_for := stored.get("checked_weights")) is not None:
        guesses = stored["unseen"] * noise.transition.T[labels.given] + 1e-12
        sample = CheckedSample(guesses / guesses.sum(1, keepdim=True), stands_for)
    return ROWS.read(
        tensors,
        index=index.set_names(text["index_names"]),
        ids=text["ids"],
        labels=LABELS.read(tensors, n_classes=len(noise.prior)),
        excerpts={int(at): EXCERPT.read(each) for at, each in text["excerpts"].items()},
        held=HELD_OUT.read(
            stored, labels=labels, noise=noise, stages=stages, table=table, sample=sample
        ),
    )


def _check(predictor: Predictor) -> None:
    """This format has no checksum of its manifest, so catch what damage can be seen."""
    types, names = predictor.features.types, predictor.goal.classes
    if tuple(map(str, predictor.classes)) != names or len(names) != len(
        predictor.decision_rule.offsets
    ):
        raise ValueError("the classes, the objective and the rule do not belong together")
    for column in types:
        if not (
            isinstance(column.name, str)
            and column.kind in get_args(Kind)
            and bool(column.levels + column.rare) == (column.kind == "category")
            and set(column.parts) <= set(CALENDAR_PARTS if column.kind == "date" else ())
        ):
            raise ValueError(f"check the column {column.name!r}")
    if len(set(predictor.features.columns)) < len(types):
        raise ValueError("a column is listed twice")


def _write_classes(classes: np.ndarray) -> State:
    """Keep the labels' type, so that the same comes out after loading."""
    plain = classes.view(np.int64) if classes.dtype.kind in "mM" else classes
    values = [value.item() if isinstance(value, np.generic) else value for value in plain.tolist()]
    for value in values:
        if type(value) not in (str, int, float, bool):
            raise InputError(
                f"Labels of type {type(value).__name__} cannot be saved. Convert them to text or "
                "numbers and fit again."
            )
    return {"dtype": classes.dtype.str, "values": values}


def _read_goal(stored: State) -> Goal:
    objective = kind = stored["objective"]
    if stored["options"]:
        objective = record(SPECS[kind], OBJECTIVES[kind]).read(stored["options"])
    if kind == "function":
        objective = UnsavedFunction(stored["name"])
    require = tuple(REQUIREMENTS.read(stored["require"]))
    return GOAL.read(stored, objective=checked_objective(objective), require=require)


def _read_noise(state: State) -> NoiseFit:
    """The source is not stored, but follows from the rest."""
    found, relabels = state["findings"], "model.recast.mix" in state
    source = "checked" if found["assessments"][0]["labels"] == "checked" else "estimated"
    if found["noise_rate"] is None:
        source = "uncertain" if relabels or NOISE.read(found, source="none").matters else "none"
    return NOISE.read(found, source=source if found["settings"]["noise"] == "auto" else "stated")


def _write_blend(model: BlendModel) -> State:
    state = COMBINER.write(model.combiner) | nested("scaling", SCALING.write(model.scaling))
    if model.combiner.relabeller is not None:
        state |= nested("recast", RELABELLER.write(model.combiner.relabeller))
    layout: dict[int, list] = {}
    for name, folds in model.learners.items():
        for fold, each in enumerate(folds):
            # A learner that is newer than this format names its own keys.
            own = LEARNERS.get(each.kind, keys.PLAIN).write(each.state())
            state |= nested(f"fold{fold}.{name}", own)
            layout.setdefault(fold, []).append([name, each.kind])
    return state | {"layout": list(layout.values())}


def _read_blend(state: State) -> BlendModel:
    learners: dict[str, list] = {}
    for fold, layout in enumerate(state["layout"]):
        for name, kind in layout:
            own = LEARNERS.get(kind, keys.PLAIN).read(part(f"fold{fold}.{name}", state))
            learners.setdefault(name, []).append(KINDS[kind].from_state(own))
    relabeller = RELABELLER.read(own) if (own := part("recast", state)) else None
    combiner = COMBINER.read(state, relabeller=relabeller)
    return BlendModel(SCALING.read(part("scaling", state)), learners, combiner)


def _write_network(model: NetworkModel) -> State:
    state = nested("standardiser", STANDARDISER.write(model.standardiser))
    state |= nested("network", NETWORK.write(model.network.state_dict()))
    for kind, tuned in model.encoders.items():  # The weights' names are the pretrained model's.
        state |= nested(
            kind, {"spec": ENCODER.write(tuned.spec)} | nested("weights", tuned.weights)
        )
    return state | {"network.widths": model.network.widths, "encoders": list(model.encoders)}


def _read_network(state: State) -> NetworkModel:
    weights = part("network", state)
    network = RowNetwork(weights.pop("widths"), edges=weights["edges"], bag=weights["bag"].shape)
    network.load_state_dict(NETWORK.read(weights))
    encoders = {
        kind: TunedEncoder(ENCODER.read(state[f"{kind}.spec"]), part(f"{kind}.weights", state))
        for kind in state["encoders"]
    }
    return NetworkModel(STANDARDISER.read(part("standardiser", state)), network.eval(), encoders)
