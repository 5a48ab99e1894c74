"""The choice of a teaching method and its schedule."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

import torch
from torch import Tensor

from steadfit._arrays import as_tensor
from steadfit._errors import InputError, suggest

Method = Literal[
    "small_loss",
    "self_paced",
    "co_teaching",
    "co_teaching_plus",
    "jocor",
    "decoupling",
    "cnlcu_soft",
    "cnlcu_hard",
]
Exchange = Literal["ring", "mean"]
RAMP = 10  # Epochs, as in the papers. Checkpoints of format 1 that name no ramp mean this one.


@dataclass(frozen=True)
class Teaching:
    """Which rows each network learns from.

    Attributes:
        method: For one network (or several that ignore each other):

            - "small_loss": the rows with the smallest loss.
            - "self_paced": the rows under a running quantile of the loss (MentorNet's fixed rule;
              Jiang et al., 2018). The quantile follows the schedule of `keep`.

            For two or more peers:

            - "co_teaching": the rows on which a peer has the smallest loss (Han et al., 2018).
            - "co_teaching_plus": likewise, among the rows where peers disagree (Yu et al., 2019).
            - "jocor": the rows with the smallest `jocor_loss` (Wei et al., 2020).
            - "decoupling": all rows on which the peers disagree (Malach and Shalev-Shwartz, 2017).
            - "cnlcu_soft", "cnlcu_hard": co-teaching on a lower bound of each row's recent losses
              (Xia et al., 2022).
        forget: The share of labels that are wrong (tau), or one share per given class. If left
            out, `steadfit.train` takes it from its `noise`. Decoupling needs none.
        ramp: Epochs over which the dropped share rises from 0 to `forget` (T_k). If left out, it
            is 10; in a run of `steadfit.train` under 30 epochs, a third of them and at least 1.
        warmup: Epochs before disagreement counts. Until then co-teaching+ is co-teaching, and
            Decoupling learns from every row.
        exchange: With three or more peers, each learns from the selection of the next ("ring"),
            or from the rows with the smallest mean loss over all the others ("mean").
        agreement: JoCoR's weight on the peers' divergence (lambda).
        bonus: CNLCU's preference for seldom selected rows (sigma squared, or tau_min). It falls
            linearly to 0 over 80 epochs.

    Examples:
        >>> [Teaching(forget=0.4, ramp=10).keep(epoch) for epoch in (0, 5, 10, 20)]
        [1.0, 0.8, 0.6, 0.6]
    """

    method: Method = "co_teaching"
    _: KW_ONLY
    forget: float | Sequence[float] | None = None
    ramp: int | None = None
    warmup: int = 0
    exchange: Exchange = "ring"
    agreement: float = 0.85
    bonus: float = 1e-4

    def __post_init__(self) -> None:
        for name, known in [("method", get_args(Method)), ("exchange", get_args(Exchange))]:
            if (value := getattr(self, name)) not in known:
                raise InputError(f"Unknown teaching {name} {value!r}. {suggest(value, known)}")
        for name in ("ramp", "warmup"):
            if (value := getattr(self, name) or 0) < 0:
                raise InputError(f"{name} counts epochs and must be 0 or more, got {value}.")
        for name in ("agreement", "bonus"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise InputError(f"{name} must be in [0, 1), got {value}.")
        if self.warmup and not self._needs_predictions:
            raise InputError(
                f"warmup has no effect on {self.method!r}. To start more gently, lengthen ramp."
            )
        if self.forget is not None:
            object.__setattr__(self, "forget", self._checked_forget(self.forget))

    def _checked_forget(self, forget: float | Sequence[float]) -> float | tuple[float, ...]:
        if isinstance(forget, str):
            raise InputError("forget is a number. To estimate it, pass noise='auto' to train.")
        rates = as_tensor(forget, "forget").detach().cpu().double()
        if self.method == "decoupling":
            raise InputError("Decoupling selects by disagreement alone. Leave out forget.")
        if rates.ndim > 1 or not rates.numel() or not ((rates >= 0) & (rates < 1)).all():
            raise InputError(
                f"forget must be a share in [0, 1), or one per class, got {forget}; "
                "for 20% wrong labels pass forget=0.2."
            )
        if rates.ndim and self.method == "self_paced":
            raise InputError(
                "Self-paced selection has one threshold, so it takes one forget rate. For a rate "
                "per class use 'small_loss'."
            )
        return tuple(rates.tolist()) if rates.ndim else rates.item()

    @property
    def _needs_peers(self) -> bool:
        """Whether networks teach each other, so that there must be two or more."""
        return self.method not in ("small_loss", "self_paced")

    @property
    def _needs_predictions(self) -> bool:
        """Whether the method looks at the rows on which the peers disagree."""
        return self.method in ("co_teaching_plus", "decoupling")

    def keep(self, epoch: int) -> float | Tensor:
        """Give the share of rows kept in an epoch (R), or one per class. Epochs count from 0."""
        ramp = RAMP if self.ramp is None else self.ramp
        progress = min(epoch / ramp, 1.0) if ramp else 1.0
        if isinstance(self.forget, Sequence):
            return 1 - progress * torch.tensor(self.forget)
        return 1 - progress * (self.forget or 0.0)


def default_ramp(n_epochs: int | None) -> int:
    """A third of the run, so that a short one still selects; `RAMP` if its length is not known."""
    return RAMP if n_epochs is None or n_epochs < 0 else min(RAMP, max(1, int(n_epochs) // 3))
