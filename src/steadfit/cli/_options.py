"""The groups of flags that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from steadfit._data.options import ReadOptions


def _check_device(_: type, name: str) -> None:
    """While the flags are parsed, so before any file is read."""
    if name != "auto":
        from steadfit._devices import choose_device

        choose_device(name)


_DEVICE_HELP = "Where networks train and encoders run: cpu, cuda, cuda:1 or mps. auto takes a GPU."
Device = Annotated[str, Parameter(validator=_check_device, help=_DEVICE_HELP)]
_CLUSTER_HELP = "The address of a Dask scheduler, whose workers then share the work."
Cluster = Annotated[str | None, Parameter(help=_CLUSTER_HELP)]
Data = Annotated[Path, Parameter(allow_leading_hyphen=True)]
_Repeatable = Annotated[tuple[str, ...], Parameter(show_default=False)]
Reading = Annotated[
    ReadOptions | None,
    Parameter(name="*", group=Group("Reading the file", sort_key=4), negative_bool="no-"),
]


@Parameter(name="*", group=Group("Columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Columns:
    """The roles of the columns.

    Args:
        target: The column of labels. An empty cell marks an unlabelled row. A folder of images
            needs none.
        id: A column that names each row. It is no feature, and is copied to the output.
        ignore: A column to leave out. Repeat the flag for several.
        group: Rows with the same value here, such as one patient's, are held out together.
        time: A column of dates or numbers. Each row is then judged by a model of earlier rows.
        checked: True labels for some rows: a list whose "checked" column has been filled in, or a
            column. Repeat the flag for several.
        trusted: A file of further rows whose labels are right. They teach and measure the model.
        votes: Several annotators' answers: their columns as A,B,C, or a file with a column an
            annotator, or with the columns row, annotator and label. With it, --target is optional.
        probabilities: Columns named by this prefix and then a class hold someone's probabilities,
            as from a language model. They join the learners. Repeat the flag for several.
    """

    target: str | None = None
    id: str | None = None
    ignore: _Repeatable = ()
    group: str | None = None
    time: str | None = None
    checked: _Repeatable = ()
    trusted: Path | None = None
    votes: str | None = None
    probabilities: _Repeatable = ()


@Parameter(name="*", group=Group("Objective", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Aim:
    """What the model is judged on.

    Args:
        objective: balanced_accuracy (the default), accuracy, min_recall, head_tail_recall, g_mean,
            h_mean, macro_f1, mcc, quadratic_kappa or cost.
        require: A rule such as "recall[fraud]>=0.9", in quotes. Repeat the flag for several.
        costs: For the objective cost: a table with a row for each true class, named in its first
            column, and a column for each predicted class.
        order: For quadratic_kappa: the classes from lowest to highest, as A,B,C.
    """

    objective: str | None = None
    require: _Repeatable = ()
    costs: Path | None = None
    order: str | None = None


@Parameter(name="*", group=Group("Training", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Training:
    """How to learn.

    Args:
        noise: The share of wrong labels, such as 0.2, if you know it.
        mode: blend cross-fits several learners; network trains one, and uses unlabelled rows.
        threat: Resist an opponent who nudges the numbers, such as linf:0.1 in the columns' own
            units. It implies --mode network.
        encoder: The pretrained model for text or images: a name, a folder, or none.
        effort: How much time to spend. thorough gives the blend a larger text encoder.
        seed: The same seed gives the same model.
    """

    noise: str = "auto"
    mode: Literal["blend", "network"] = "blend"
    threat: str | None = None
    encoder: str | None = None
    effort: Literal["quick", "standard", "thorough"] = "standard"
    seed: int = 0
    device: Device = "auto"
    cluster: Cluster = None
