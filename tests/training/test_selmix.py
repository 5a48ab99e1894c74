import runpy
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import TensorDataset

import steadfit
from steadfit import InputError, SteadfitWarning, objectives
from steadfit.models import StackedMLP
from steadfit.noise import flip_labels

LONG_TAIL = (1500, 899, 539, 323, 193, 116, 69, 41, 25, 15)
QUICK = {"rounds": 15, "steps": 4, "progress": False, "device": "cpu"}


@cache
def gaussians(seed=0, training=(600, 120, 15), validation=(150,) * 3, features=6):
    """A fitted linear model and its data. Every third class is more spread out than the others."""
    generator, classes = torch.Generator().manual_seed(seed), torch.arange(len(training))
    means = 3 * nn.functional.normalize(torch.randn(len(classes), features, generator=generator))
    spreads = torch.where(classes % 3 == 0, 1.5, 0.8)

    def draw(sizes):
        labels = classes.repeat_interleave(torch.tensor(sizes))
        noise = torch.randn(len(labels), features, generator=generator)
        return means[labels] + spreads[labels, None] * noise, labels

    data, held_out, test = draw(training), draw(validation), draw([1000] * len(classes))
    fitted = LogisticRegression(C=1000 / sum(training), max_iter=300).fit(*map(np.asarray, data))
    model = nn.Linear(features, len(classes))
    model.load_state_dict(
        {"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)}
    )
    return model, data, held_out, test


def tuned(problem=None, model=None, **options):
    start, data, validation, _ = problem or gaussians()
    model = deepcopy(start) if model is None else model
    options = QUICK | {"data": data, "validation": validation, "objective": "min_recall"} | options
    return model, steadfit.selmix(model, **options)


def confusion(model, rows):
    logits = model(rows[0])
    return objectives.confusion_matrix(rows[1], logits.argmax(1), logits.shape[1])


def deep():
    torch.manual_seed(0)
    layers = [nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3)]
    return nn.Sequential(*layers)


def changed(before, after):
    old = before.state_dict()
    return {name for name, new in after.state_dict().items() if not torch.equal(old[name], new)}


@pytest.mark.filterwarnings("ignore:On unseen rows")
def test_the_long_tailed_experiment_reaches_its_known_levels():
    rule, found = "coverage[*]>=0.095", []
    for seed in range(5):
        problem = start, data, validation, test = gaussians(seed, LONG_TAIL, (500,) * 10, 20)
        worst, uniform, mean, covered = (
            confusion(tuned(problem, test=test, rounds=40, steps=8, **options)[0], test)
            for options in (
                {},
                {"policy": "uniform"},
                {"objective": "mean_recall"},
                {"objective": "mean_recall", "require": rule},
            )
        )
        probabilities, prior = start(validation[0]).softmax(1), data[1].bincount()
        offsets = objectives.decision_rule("min_recall", probabilities, validation[1], prior=prior)
        shifted = confusion(lambda x, r=offsets, m=start: r.scores(m(x).softmax(1)), test)
        recalls = map(objectives.min_recall, (worst, uniform, shifted))
        found.append([*recalls, objectives.balanced_accuracy(mean), covered.sum(0).min()])
    worst, uniform, shifted, mean, coverage = np.mean(found, 0)
    assert worst >= max(0.60, uniform + 0.07)
    assert shifted >= 0.64
    assert mean >= 0.78
    assert coverage >= 0.085


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "greedy"},
        {"objective": "macro_f1"},
        {"objective": "quadratic_kappa"},
        {"objective": objectives.Cost([[0, 1, 1], [1, 0, 1], [9, 9, 0]])},
        {"objective": objectives.HeadTailRecall(["rare"]), "classes": ["a", "b", "rare"]},
        {"objective": lambda c: objectives.recall(c).prod()},
        {"augment": lambda inputs: inputs + 0.1 * torch.randn_like(inputs)},
    ],
)
def test_it_improves_the_objective_on_unseen_rows(options):
    result = tuned(test=gaussians()[3], **options)[1]
    assert result.unseen
    assert result.score > result.start + 0.02


@pytest.mark.parametrize("scale", [0.1, 1000])
def test_the_default_rate_suits_features_of_any_size(scale):
    start, *parts = deepcopy(gaussians())
    start.weight.data /= scale
    problem = start, *((scale * inputs, labels) for inputs, labels in parts)
    assert tuned(problem, test=problem[3])[1].score > tuned(test=gaussians()[3])[1].score - 0.05


def test_the_best_round_is_kept_even_if_it_is_the_start():
    model, result = tuned()
    scores = [entry["score"] for entry in result.history]
    assert result.score == max(scores) == scores[result.best_round]
    assert objectives.min_recall(confusion(model, gaussians()[2])) == pytest.approx(result.score)
    assert "validation rows that chose it" in str(result)
    again, ruined = tuned(model=deepcopy(model), lr=1e4, rounds=2)
    assert ruined.best_round == 0
    assert not changed(model, again)


def test_an_interrupted_run_leaves_the_best_model_so_far():
    model, calls = deepcopy(gaussians()[0]), iter(range(5))

    def interrupting(inputs):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return inputs

    with pytest.raises(KeyboardInterrupt):
        tuned(model=model, augment=interrupting)
    assert not changed(gaussians()[0], model)


def test_the_seed_decides_and_the_global_generator_is_left_alone():
    gaussians()
    state = torch.get_rng_state()
    with torch.no_grad():
        first, second, other = (tuned(seed=seed)[0] for seed in (1, 1, 2))
    assert not changed(first, second)
    assert changed(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_a_frozen_backbone_sees_each_row_once_and_stays_as_it_was():
    model, rows = deep(), []
    model[0].register_forward_hook(lambda _layer, _inputs, output: rows.append(len(output)))
    tuned(model=model)
    assert sum(rows) <= 735 + 450 + 4
    assert changed(deep(), model) == {"4.weight", "4.bias"}
    assert not model.training
    assert all(p.requires_grad and p.grad is None for p in model.parameters())


def test_an_unfrozen_backbone_trains_but_not_its_batch_norm():
    model, result = tuned(model=deep(), freeze=False)
    assert changed(deep(), model) == {"0.weight", "0.bias", "4.weight", "4.bias"}
    assert objectives.min_recall(confusion(model, gaussians()[2])) == pytest.approx(result.score)


def test_the_labels_of_unlabelled_rows_are_never_read():
    inputs, labels = (part[::10] for part in gaussians()[3])
    bare = tuned(unlabelled=inputs)[0]
    assert not changed(bare, tuned(unlabelled=TensorDataset(inputs, labels))[0])
    right, wrong = (list(zip(inputs, given, strict=True)) for given in (labels, labels.flip(0)))
    assert not changed(tuned(unlabelled=right)[0], tuned(unlabelled=wrong)[0])
    assert changed(bare, tuned()[0])
    result = tuned(unlabelled=inputs[:1])[1]  # Two of the three classes have no partner.
    assert result.score > result.start


def test_rows_of_weight_zero_are_neither_drawn_nor_counted():
    def padded(inputs, labels, filler):
        weights = torch.arange(2 * len(labels)) < len(labels)
        return inputs.repeat(2, 1), torch.cat([labels, filler(labels)]), weights

    models = [
        tuned(data=padded(*gaussians()[1], f), validation=padded(*gaussians()[2], f))[0]
        for f in (torch.zeros_like, torch.ones_like)
    ]
    assert not changed(*models)


def test_the_head_is_found_behind_a_log_softmax_and_with_one_logit():
    plain, wrapped = tuned()[0], nn.Sequential(deepcopy(gaussians()[0]), nn.LogSoftmax(1))
    assert not changed(plain, tuned(model=wrapped)[0][0])
    _, data, validation, _ = gaussians()
    single = nn.Sequential(nn.Linear(6, 1, bias=False), nn.Flatten(0))
    nn.init.zeros_(single[0].weight)
    binary = [(inputs, labels == 2) for inputs, labels in (data, validation)]
    assert tuned(model=single, data=binary[0], validation=binary[1])[1].score > 0.6


@pytest.mark.parametrize(("family", "freeze"), [("Bert", True), ("Bert", False), ("GPT2", True)])
def test_a_hugging_face_classifier(family, freeze):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 4}
    tokens = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    config = getattr(transformers, f"{family}Config")(
        **sizes, **tokens, num_labels=3, intermediate_size=16, initializer_range=0.3
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForSequenceClassification")(config)
    labels = torch.arange(48) % 3
    mask = (torch.arange(4) < 3 + torch.arange(48)[:, None] % 2).long()
    inputs = {"input_ids": (labels[:, None] + 1) * mask, "attention_mask": mask}
    rows = inputs | {"labels": labels}
    result = tuned(model=model, data=rows, validation=rows, freeze=freeze, batch_size=16)[1]
    assert result.start < result.score == 1
    assert torch.equal(model(**inputs).logits.argmax(1), labels)


def test_rules_are_judged_on_rows_that_were_set_aside():
    problem = gaussians(validation=(800,) * 3)
    options = {"objective": "accuracy", "classes": "abc", "rounds": 40}
    model, result = tuned(problem, require="recall[a]>=0.85", **options)
    (rule,) = result.rules
    assert result.unseen
    assert rule.interval[0] < objectives.recall(confusion(model, problem[3]))[0] < rule.interval[1]
    assert (rule.met, rule.margin) == (True, pytest.approx(rule.value - 0.85))
    assert 200 * rule.value == pytest.approx(round(200 * rule.value))
    assert "recall[a]>=0.85: met with 90% confidence, at" in str(result)


def test_an_unreachable_rule_gives_the_nearest_model_and_a_warning():
    with pytest.warns(SteadfitWarning, match=r"recall\[\*\]>=0.999: missed, at"):
        result = tuned(objective="accuracy", require="recall[*]>=0.999")[1]
    margins = [entry["margins"]["recall[*]>=0.999"] for entry in result.history]
    assert margins[0] < margins[result.best_round] < 0


@pytest.mark.parametrize("told", ["matrix", "checked"])
def test_correcting_for_wrong_labels_beats_steering_by_them(told):
    start, data, validation, test = gaussians(validation=(3000, 600, 150))
    generator = torch.Generator().manual_seed(0)
    noisy = [flip_labels(labels, 0.3, generator=generator) for _, labels in (data, validation)]
    problem = start, (data[0], noisy[0].labels), (validation[0], noisy[1].labels), test
    checked = validation[1].where(torch.arange(3750) % 4 == 0, -1)
    options = {"noise": noisy[0].transition} if told == "matrix" else {"checked": checked}
    naive, (model, result) = tuned(problem)[0], tuned(problem, **options)
    true = objectives.min_recall(confusion(model, test)).item()
    assert true > objectives.min_recall(confusion(naive, test)) + 0.1
    assert result.corrected
    assert torch.allclose(result.transition.diagonal(), torch.tensor(0.7).double(), atol=0.2)


def test_corrected_figures_estimate_the_true_ones():
    *_, (inputs, labels), test = problem = gaussians(validation=(4000,) * 3)
    noisy = flip_labels(labels, 0.3, kind="pair", generator=torch.Generator().manual_seed(0))
    options = {"validation": (inputs, noisy.labels), "noise": noisy.transition}
    model, result = tuned(problem, require="recall[0]>=0.5", **options)
    true = objectives.recall(confusion(model, test))
    assert result.score == pytest.approx(true.min().item(), abs=0.05)
    assert result.rules[0].interval[0] < true[0] < result.rules[0].interval[1]


def test_a_class_with_no_training_rows_is_pointed_out():
    with pytest.warns(SteadfitWarning, match="data has no rows of class '2'"):
        tuned(data=tuple(part[:720] for part in gaussians()[1]), rounds=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"validation": (torch.ones(2, 6), torch.arange(2)), "classes": "abc"},
            "none of class 'c'",
        ),
        ({"validation": (torch.ones(4, 6), torch.arange(4))}, "3 outputs"),
        ({"validation": (torch.ones(3, 6) * torch.nan, torch.arange(3))}, "NaN"),
        ({"validation": (torch.ones(3, 6), torch.arange(3)), "require": "recall[0]>=0"}, "too few"),
        ({"require": "recall[7]>=0.5"}, "not a class"),
        ({"require": "coverage[*]>=0.4"}, "contradict"),
        ({"objective": objectives.Cost(np.eye(2))}, "2 x 2"),
        ({"objective": lambda c: np.trace(np.asarray(c))}, "needs its gradient"),
        ({"policy": "gredy"}, "Did you mean 'greedy'"),
        ({"rounds": 0}, "rounds must be"),
        ({"lr": -1}, "lr must be"),
        ({"noise": np.eye(2)}, "3 classes"),
        ({"checked": [0, 1]}, "each of the 450 validation rows"),
        ({"checked": ["a"] * 450}, "each of the 450 validation rows"),
        ({"model": [nn.Linear(6, 3)]}, "one nn.Module"),
        ({"model": StackedMLP(6, 3)}, "of several peers"),
        ({"model": nn.Sequential(nn.Linear(6, 3), nn.Softmax(1))}, "Remove what follows"),
        ({"model": nn.Linear(6, 3).requires_grad_(False)}, "is frozen"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        tuned(**options)


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("freeze", [True, False])
def test_on_an_accelerator(device, freeze):
    if not torch.get_device_module(device).is_available():
        pytest.skip(f"needs {device}")
    result = tuned(model=deep(), device=device, freeze=freeze, unlabelled=gaussians()[3][0])[1]
    assert result.score > result.start


def test_the_example(capsys):
    result = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "selmix.py"))["result"]
    assert result.score > result.start + 0.3
    assert "precision[0]>=0.9: met" in capsys.readouterr().out
