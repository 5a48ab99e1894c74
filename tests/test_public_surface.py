"""Once released, each of these names must keep working. Add to the list with care."""

from importlib import import_module

import pytest

PUBLIC = {
    "steadfit": "InputError SteadfitClassifier SteadfitWarning load selmix train",
    "steadfit.attacks": """Robustness Threat apgd evaluate_robustness fgsm
        linear_robust_loss linear_worst_case pgd robust_accuracy""",
    "steadfit.geometry": """DiagonalLinear MarginTracker PowerDecay ScaleFreeAdam
        SteepestDescent largest_radius margin max_margin""",
    "steadfit.integrations": "SharpnessCallback SharpnessTrainer",
    "steadfit.models": "StackedMLP linear mlp resnet18 small_cnn wide_resnet",
    "steadfit.noise": "NoiseEstimate corrected_confusion estimate_noise flip_labels",
    "steadfit.objectives": """Cost DecisionRule HeadTailRecall QuadraticKappa Requirement accuracy
        balanced_accuracy confusion_matrix coverage decision_rule g_mean h_mean head_tail_recall
        macro_f1 mcc min_recall negative_cost precision quadratic_kappa recall
        scorer selmix_gain""",
    "steadfit.sharpness": "SAM Batch Sharpness bisam_loss",
    "steadfit.teaching": "Selector Teaching jocor_loss small_loss_mask",
    "steadfit.training": "FineTuned FixMatch Trained selmix train",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_exactly_these(package):
    module = import_module(package)
    assert sorted(module.__all__) == sorted(PUBLIC[package].split())
    assert all(getattr(module, name).__doc__ for name in module.__all__)
