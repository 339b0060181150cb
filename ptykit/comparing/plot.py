"""Accuracy lost against triggers left, with a panel for each scheme."""

import itertools
import math
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import NullLocator, PercentFormatter

from ptykit.attacking.results import CHEAP
from ptykit.comparing.results import Comparison, Standing

COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31", "#666666"
MARKERS = "osD^vPX<>h"
"""Their number and that of the colours have no common factor, so 90 attacks get a look each."""
UNTOUCHED: dict[str, Any] = {"marker": "*", "color": "black", "markersize": 12, "linestyle": ""}
NEEDED: dict[str, Any] = {"color": "#a3161b", "linestyle": ":", "linewidth": 1.2}
DANGER, TICKS = "#f8dcdc", (0, 1, 2, 5, 10, 20, 50, 100)


def draw(comparison: Comparison) -> Figure:
    count = len(comparison.schemes)
    columns = count if count <= 4 else min(6, math.ceil(math.sqrt(1.3 * count)))
    rows, per_line = math.ceil(count / columns), max(3, columns + 1)
    styles = {
        name: {"marker": marker, "color": colour, "markersize": 7, "markeredgewidth": 1.4, "linestyle": ""}
        for name, marker, colour in zip(comparison.attacks, itertools.cycle(MARKERS), itertools.cycle(COLOURS))
    }
    keys: list[Artist] = [Line2D([], [], label="untouched", **UNTOUCHED)]
    keys += [Line2D([], [], label=name, **style) for name, style in styles.items()]  # type: ignore[arg-type]
    keys += [
        Line2D([], [], label="hollow: not always verified", marker="o", color="black", fillstyle="none", linestyle=""),
        Line2D([], [], label="enough to verify", **NEEDED),
        Patch(color=DANGER, label="the thief wins"),
    ]
    height = 2.2 * rows + 0.6 + 0.25 * math.ceil(len(keys) / per_line)
    figure = Figure(figsize=(max(6.5, 2.5 * columns + 0.6), height), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharey=True).ravel()
    reach = [
        point
        for axes, standing in zip(panels, comparison.schemes, strict=False)
        for point in _draw_scheme(axes, standing, styles)
    ]
    for axes in panels[:count]:
        axes.set_xscale("symlog", linthresh=CHEAP, linscale=0.6)
        axes.set_xticks(TICKS, [str(tick) for tick in TICKS])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set(xlim=(min([0, *reach]) - 0.4, 1.4 * max([4, *reach])), ylim=(-0.06, 1.08))
        axes.tick_params(labelsize=9)
        axes.grid(color="#eeeeee")
        axes.set_axisbelow(True)
    for axes in panels[count:]:
        axes.set_visible(False)
    measure = "agreement" if comparison.accuracy is None else "accuracy"
    figure.supxlabel(f"Points of {measure} lost by marking and attack together", fontsize=11)
    figure.supylabel("Triggers left", fontsize=11)
    figure.legend(handles=keys, loc="outside upper center", ncols=per_line, frameon=False, fontsize=10)
    return figure


def _draw_scheme(axes: Axes, standing: Standing, styles: dict[str, dict[str, Any]]) -> list[float]:
    """Returns the losses that were drawn."""
    axes.set_title(standing.scheme, fontsize=11, fontweight="bold")
    if not (summary := standing.summary):
        axes.text(0.5, 0.5, "no marked model", ha="center", color="#555555", transform=axes.transAxes)
        return []
    start, needed = summary.loss.points, summary.share_needed
    axes.add_artist(Rectangle((-100, -1), 100 + start + CHEAP, 1 + needed, color=DANGER, zorder=0))
    axes.axhline(needed, **NEEDED)
    axes.plot(start, summary.share.mean, **UNTOUCHED)
    losses = [start]
    for name, left in summary.attacks.items():
        if left.share and left.loss:
            losses.append(points := start + left.loss.points)
            fill = "full" if left.is_always_verified else "none"
            axes.vlines(points, left.share.lowest, left.share.highest, styles[name]["color"], linewidth=0.8)
            axes.plot(points, left.share.mean, fillstyle=fill, alpha=0.85, **styles[name])
    return losses
