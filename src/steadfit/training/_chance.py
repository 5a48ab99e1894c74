"""Noticing a run whose networks have learnt nothing."""

import warnings

import torch
from torch import Tensor

from steadfit._errors import SteadfitWarning
from steadfit.objectives import balanced_accuracy, confusion_matrix, coverage
from steadfit.training._data import Rows, labels_of
from steadfit.training._peers import Peers
from steadfit.training._settings import Settings
from steadfit.training._world import World

# Fewer cannot tell a weak model from chance; more only cost time.
_FEWEST_ROWS, _MOST_ROWS = 200, 2000
_STANDARD_ERRORS = 2.5  # The best of many epochs is ahead by luck alone.
_WIDEST = 0.1  # If luck could add more than this, the rows cannot tell a good model from none.


def warn_if_at_chance(peers: Peers, data: Rows, settings: Settings, world: World) -> None:
    """Try the networks on the validation rows or, if those are too few, on the training rows."""
    held_out = settings.validation
    if held_out is not None and len(held_out.active) >= _FEWEST_ROWS:
        name, rows = "validation", held_out
    else:
        name, rows = "training", data
    if len(rows.active) < _FEWEST_ROWS:
        return
    rows = rows.subset(_sample(rows))
    logits = peers.logits(rows, world, settings.batch_size)
    labels, predictions = labels_of(rows.targets), logits.softmax(-1).mean(0).argmax(-1)
    confusion = confusion_matrix(labels, predictions, logits.shape[-1])

    sizes, named = confusion.sum(1) * len(rows), coverage(confusion)
    sizes, named = sizes[sizes > 0], named[sizes > 0]
    # Guesses that ignore the inputs find each class as often as they name it.
    luck = _STANDARD_ERRORS * (named * (1 - named) / sizes).sum().sqrt().item() / len(sizes)
    found, chance = balanced_accuracy(confusion).item(), 1 / len(sizes)
    if len(sizes) > 1 and luck <= _WIDEST and found <= chance + luck + 1e-9:
        warnings.warn(
            f"Training ended at chance: balanced accuracy is {found:.1%} on {len(rows)} {name} "
            f"rows, and guessing gives {chance:.1%}. {_advice(settings)}",
            SteadfitWarning,
            stacklevel=3,
        )


def _sample(rows: Rows) -> Tensor:
    """Draw rows evenly from the classes, so that a rare one is not left out."""
    active = rows.active
    if len(active) <= _MOST_ROWS:
        return active
    labels = labels_of(rows.targets)[active]
    generator = torch.Generator().manual_seed(0)
    waits = torch.empty(len(active)).exponential_(generator=generator) * labels.bincount()[labels]
    return active[waits.topk(_MOST_ROWS, largest=False).indices.sort().values]


def _advice(settings: Settings) -> str:
    suspects = {"sharpness": settings.sharpness, "threat": settings.threat}
    radii = " or ".join(name for name, value in suspects.items() if value is not None)
    return (
        "Check that the labels line up with the inputs and that the inputs are standardised. Then "
        f"try another learning rate, more epochs, {f'a smaller radius for {radii}, ' * bool(radii)}"
        "or balance='logit_adjustment' if a class is rare."
    )
