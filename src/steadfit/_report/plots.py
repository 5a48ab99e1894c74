"""Pictures for problems with too many classes to read as a table, as SVG in data URLs.

They hold none of the user's text. That is left to the browser, which has the fonts for it.
"""

import io
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from steadfit._report.numbers import ClassResult, CountMatrix

_RIGHT, _WRONG, _MUTED = "#1f66a8", "#b9480f", "#59636e"
_MOST_CELLS_ACROSS = 125
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "steadfit",  # Otherwise the ids are random.
    "font.size": 9,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.edgecolor": "#d5dae0",
    **dict.fromkeys(["axes.labelcolor", "xtick.color", "ytick.color"], _MUTED),
}


def heat_map(table: CountMatrix, *, columns: str) -> str:
    """Draw shares by [`table.lines`, `columns`], with the mistakes on a scale of their own."""
    shares = table.shares
    n_classes, wrong = len(shares), shares.copy()
    np.fill_diagonal(wrong, 0)
    hits, misses = np.diag(_pooled(shares.diagonal())), _pooled(wrong)
    reds = LinearSegmentedColormap.from_list("wrong", ["white", "#f0a070", _WRONG, "#5c1f00"])
    blues = LinearSegmentedColormap.from_list("right", ["white", _RIGHT])
    scale = Normalize(0, max(misses.max(), 0.05))
    colours = np.where(hits[..., None] > 0, blues(hits), reds(scale(misses)))
    with _axes(7, 6) as axes:
        edges = (0.5, n_classes + 0.5, n_classes + 0.5, 0.5)
        image = axes.imshow(colours, extent=edges, interpolation="none", cmap=reds, norm=scale)
        axes.set(xlabel=columns, ylabel=table.lines)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
            axis.set_major_formatter("#{x:.0f}")
        label = f"Mistakes, as a share of the {table.lines.lower()}"
        axes.figure.colorbar(image, shrink=0.5, label=label, format=PercentFormatter(1))
        return _data_url(axes)


def recall_by_size(results: list[ClassResult]) -> str:
    """Draw each class's recall against its size, which shows whether rare classes suffer."""
    points = [(each.labelled, each.recall.value) for each in results if each.recall]
    sizes, recalls = np.array(points).T
    with _axes(8.5, 2.8) as axes:
        axes.scatter(sizes, recalls, s=18, color=_RIGHT, alpha=0.6, linewidths=0, clip_on=False)
        axes.set(xlabel="Rows labelled with the class", ylabel="Found (recall)", ylim=(0, 1))
        if sizes.max() > 10 * sizes.min():
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#eef1f4")
        return _data_url(axes)


def _pooled(cells: np.ndarray) -> np.ndarray:
    """Keep the largest of each block of cells, so that a single mistake stays visible."""
    starts = np.linspace(0, len(cells), min(len(cells), _MOST_CELLS_ACROSS), False, dtype=int)
    pooled = np.maximum.reduceat(cells, starts, -1)
    return pooled if cells.ndim == 1 else np.maximum.reduceat(pooled, starts, 0)


@contextmanager
def _axes(width: float, height: float) -> Iterator[Axes]:
    """Axes that the user's own matplotlib settings do not reach."""
    with style.context(["default", _STYLE]):
        yield Figure(figsize=(width, height)).add_subplot(axisbelow=True)


def _data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.canvas.print_figure(svg, format="svg", metadata=metadata, bbox_inches="tight")
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
