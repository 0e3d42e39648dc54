"""Charts as SVG. They use no pyplot, so they need no display and leave no state."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Curves = Mapping[int, Mapping[str, Sequence[tuple[int, float]]]]  # fold > name > (step, value)
Arguments = ParamSpec("Arguments")

BLUE, GREY = "#2563a8", "#667085"
FOLD_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
MOST_DOTS = 120
STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#c9cfd8",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "prostaray",  # the same results give the same file
    "text.parse_math": False,  # a user's `$` is a dollar sign
    "xtick.color": GREY,
    "ytick.color": GREY,
}


def _as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def render(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        stream = io.BytesIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
            draw(*arguments, **options).savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
        return stream.getvalue()

    return render


def _panels(count: int, height: float, columns: int = 3) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(10, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


@_as_svg
def distributions(panels: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """A panel for each metric, with a box for each level. Dots are all the cases, or the outliers of many."""
    levels = list(next(iter(panels.values())))
    figure, axes = _panels(len(panels), 0.7 + 0.32 * len(levels))
    for axis, (label, by_level) in zip(axes, panels.items(), strict=True):
        for row, given in enumerate(by_level.values()):
            values = np.array([value for value in given if not np.isnan(value)])
            if not values.size:
                continue
            axis.boxplot(
                values,
                positions=[row],
                orientation="horizontal",
                widths=0.6,
                patch_artist=True,
                showcaps=False,
                showfliers=len(values) > MOST_DOTS,
                manage_ticks=False,
                boxprops={"facecolor": "#dce9f7", "edgecolor": BLUE},
                medianprops={"color": "#12335a", "linewidth": 1.6},
                whiskerprops={"color": BLUE},
                flierprops={"marker": ".", "markersize": 4, "markeredgecolor": "none", "markerfacecolor": BLUE},
            )
            if len(values) <= MOST_DOTS:
                jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
                axis.plot(values, row + jitter, ".", color=BLUE, alpha=0.55, markersize=5, markeredgewidth=0, zorder=3)
        axis.set_yticks(range(len(levels)), [level[:24] if axis is axes[0] else "" for level in levels])
        axis.set(xlabel=label, ylim=(len(levels) - 0.5, -0.5), axisbelow=True)
        axis.tick_params(axis="y", length=0)
        axis.grid(axis="x")
    return figure


@_as_svg
def volume_agreement(volumes_ml: np.ndarray, bias_ml: float, limits_ml: Sequence[float]) -> Figure:
    """Plots predicted against reference volume, and the Bland-Altman differences."""
    reference, predicted = volumes_ml.T
    figure, (scatter, bland_altman) = _panels(2, 3.1)
    scatter.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
    scatter.plot(reference, predicted, "o", color=BLUE, alpha=0.6, markersize=4)
    scatter.set(xlabel="Reference (ml)", ylabel="Predicted (ml)")
    bland_altman.axhline(bias_ml, color=GREY, linewidth=0.8)
    for limit in limits_ml:
        bland_altman.axhline(limit, color=GREY, linewidth=0.8, linestyle="--")
    bland_altman.plot((reference + predicted) / 2, predicted - reference, "o", color=BLUE, alpha=0.6, markersize=4)
    bland_altman.set(xlabel="Mean of the two (ml)", ylabel="Predicted − reference (ml)")
    return figure


@_as_svg
def learning_curves(curves: Curves) -> Figure:
    """Plots each curve in a panel, with a line for each fold."""
    names = list(dict.fromkeys(name for fold in curves.values() for name, points in fold.items() if points))
    figure, axes = _panels(len(names), 2.5)
    for axis, name in zip(axes, names, strict=True):
        for fold in sorted(curves):
            if points := curves[fold].get(name):
                colour, marker = FOLD_COLOURS[fold % len(FOLD_COLOURS)], "." if len(points) < 10 else ""
                axis.plot(*np.array(points).T, color=colour, marker=marker, linewidth=1.1, label=f"fold {fold}")
        axis.set(xlabel="step", axisbelow=True)
        axis.set_title(name, loc="left", fontsize=9)
        axis.grid(axis="y")
    axes[0].legend(ncols=2, fontsize=8)
    return figure
