"""One call of every block that takes data, to be tried with each form of array and each device."""

import math
from functools import partial

import numpy as np
import torch

from steadfit import attacks, geometry, noise, objectives, sharpness, teaching
from steadfit.models import mlp

_rng = np.random.default_rng(0)
Y = np.arange(60) % 3
GUESSES = np.where(np.arange(60) % 7 == 0, 1, Y)
# Multiples of 1/64 are the same numbers in float32 and float64.
X = 3 * np.eye(4)[Y] + _rng.integers(64, size=(60, 4)) / 64
P = (_rng.multinomial(46, [1 / 3] * 3, size=60) + 2 + 12 * np.eye(3)[GUESSES]) / 64
LOSSES = _rng.permutation(120).reshape(2, 60) / 64
WEIGHTS = 1.0 + Y
CONFUSION = np.array([[8.0, 1, 1], [2, 5, 0], [1, 1, 4]])
TRANSITION = np.array([[0.75, 0.25, 0], [0, 1, 0], [0.125, 0, 0.875]])
WEIGHT, BIAS = np.eye(3, 4), np.array([0, 0.25, 0])
THREAT = attacks.Threat(math.inf, 0.25, bounds=(0, 4))
METRICS = [
    *("accuracy", "balanced_accuracy", "coverage", "g_mean", "h_mean", "macro_f1", "mcc"),
    *("min_recall", "precision", "quadratic_kappa", "recall"),
]


def all_blocks(form, device="cpu"):
    """Give a function for each block. `form` turns a NumPy array into what the block is passed."""
    x, y, guesses, p, losses, weights = map(form, (X, Y, GUESSES, P, LOSSES, WEIGHTS))
    confusion, linear = form(CONFUSION), (form(WEIGHT), form(BIAS), x, y)

    def seeded():
        return {"generator": torch.Generator().manual_seed(0)}

    def network():
        with torch.inference_mode(False), torch.no_grad():
            model = mlp(4, 3, hidden=[5])
            for parameter in model.parameters():
                parameter.copy_(torch.arange(parameter.numel()).view_as(parameter).cos())
            return model.to(device)

    def decide(objective):
        rule = objectives.decision_rule(objective, p, y, prior=form(np.array([1, 2, 3])))
        return rule.scores(p), rule.predict(p)

    def estimate():
        known = {"weights": weights, "checked": form(np.where(Y == GUESSES, -1, Y).astype(float))}
        return noise.estimate_noise(form(4 * P), guesses, noise=form(TRANSITION), **known).posterior

    def attack(function, **options):
        return lambda: function(network(), x, y, THREAT, **options)

    def evaluate():
        found = attacks.evaluate_robustness(network(), x, y, THREAT, steps=2, rivals=1)
        return found.predictions, found.recall

    def select(method, forget):
        chosen = teaching.Teaching(method, forget=forget, ramp=0)
        selector = teaching.Selector(chosen, n_peers=2, n_rows=60).to(device)
        known = {"predictions": form(np.stack([Y, GUESSES])), "rows": form(np.arange(60))}
        kept = selector(losses, epoch=0, labels=y, **known)
        return selector.weights(form(kept.cpu().numpy()), weights)

    def minimize():
        model = network()
        optimizer = sharpness.SAM(torch.optim.SGD(model.parameters(), lr=0.1), model)
        inputs = np.array(x) if isinstance(x, list) else x  # A model may take a list as it is.
        first = optimizer.first_pass(inputs)
        optimizer.minimize(sharpness.Batch(inputs, y, weights=weights, first=first))
        return model[-1].weight.detach()

    def track():
        model = torch.nn.Linear(4, 3).to(device)
        model.load_state_dict({"weight": torch.eye(3, 4), "bias": torch.zeros(3)})
        return geometry.MarginTracker(model, x, y, weight_norms=[1]).record()

    return {name: partial(getattr(objectives, name), confusion) for name in METRICS} | {
        "head_tail_recall": lambda: objectives.head_tail_recall(confusion, tail=form(Y[1:3])),
        "ranks": lambda: objectives.quadratic_kappa(confusion, ranks=form(np.array([0, 1, 5]))),
        "negative_cost": lambda: objectives.negative_cost(confusion, costs=form(1 - TRANSITION)),
        "confusion_matrix": lambda: objectives.confusion_matrix(y, guesses, 3, weights=weights),
        "soft targets": lambda: objectives.confusion_matrix(p, guesses, 3),
        "decision_rule": lambda: decide("balanced_accuracy"),
        "Cost": lambda: decide(objectives.Cost(form(1 - np.eye(3)))),
        "DecisionRule": lambda: objectives.DecisionRule(form(BIAS), form(TRANSITION)).predict(p),
        "selmix_gain": lambda: objectives.selmix_gain(
            "g_mean", confusion, form(X[:3]), *linear[:2]
        ),
        "estimate_noise": estimate,
        "corrected_confusion": lambda: noise.corrected_confusion(
            form(CONFUSION.astype(int)), form(TRANSITION)
        ),
        "flip_labels": lambda: noise.flip_labels(y, form(TRANSITION), **seeded()),
        "instance noise": lambda: noise.flip_labels(
            y, 0.3, kind="instance", features=x, **seeded()
        ),
        "margin": lambda: geometry.margin(*linear, weight_norm=2, radius=0.1),
        "max_margin": lambda: geometry.max_margin(x, y, weight_norm=1).margin,
        "largest_radius": lambda: geometry.largest_radius(x, form(Y == 0)),
        "MarginTracker": track,
        "fgsm": attack(attacks.fgsm),
        "pgd": lambda: attack(attacks.pgd, steps=2, **seeded())(),
        "apgd": lambda: attack(attacks.apgd, steps=2, **seeded())(),
        "evaluate_robustness": evaluate,
        "robust_accuracy": attack(attacks.robust_accuracy, steps=1, rivals=0),
        "linear_robust_loss": lambda: attacks.linear_robust_loss(*linear, THREAT),
        "linear_worst_case": lambda: attacks.linear_worst_case(*linear, THREAT),
        "small_loss_mask": lambda: teaching.small_loss_mask(
            losses, keep=form(np.array([0.5, 0.75, 1])), labels=y, among=form(Y == GUESSES)
        ),
        "jocor_loss": lambda: teaching.jocor_loss(losses, form(np.stack([P, P[::-1]]))),
        "Selector": lambda: select("co_teaching_plus", form(np.array([0.5, 0.25, 0]))),
        "CNLCU": lambda: select("cnlcu_soft", 0.25),
        "self-paced": lambda: select("self_paced", 0.25),
        "bisam_loss": lambda: sharpness.bisam_loss(p, y, weight=form(BIAS), sample_weight=weights),
        "minimize": minimize,
    }


def as_float32(array):
    tensor = torch.tensor(array.copy())
    return tensor.float() if tensor.is_floating_point() else tensor


def assert_same(found, expected):
    options = {"rtol": 1e-4, "atol": 1e-5, "equal_nan": True}
    torch.testing.assert_close(found, expected, check_dtype=False, check_device=False, **options)
