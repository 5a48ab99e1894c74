"""`steadfit retune`."""

from pathlib import Path

from steadfit._errors import InputError
from steadfit.cli._fit import save_and_show
from steadfit.cli._options import Aim
from steadfit.cli._terminal import tell


def retune(model: Path, /, *, out: Path, json: bool = False, aim: Aim | None = None) -> None:
    """Give a model another objective or other rules, in seconds and without training.

    What is not named stays as it is; --require "" drops the rules.

    Args:
        model: The folder that fit wrote.
        out: The model folder to write.
        json: Print the summary as JSON.
    """
    if aim is None or aim == Aim():
        raise InputError(
            "There is nothing to change. Pass --objective, --require, --costs or --order."
        )

    from steadfit._pipeline import fit
    from steadfit._storage.folder import check_destination
    from steadfit._storage.model import load_model
    from steadfit.cli._objective import chosen_objective

    check_destination(out)
    result = load_model(model)
    goal = result.predictor.goal
    require = list(filter(None, aim.require)) if aim.require else goal.require
    result = fit.retune(result, chosen_objective(aim, goal.objective), require)
    tell(*(f"Warning: {text}" for text in result.performance.warnings))
    save_and_show(result, out, json=json)
