"""Figures 4 to 7, each with a table of its points."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ptynet_repeat import published
from ptynet_repeat.lab import DEFAULT, FAN, RECIPE, TRIGGERS, ZHANG, Lab, Marking
from ptynet_repeat.report import Exhibit, Row, percent

CURVES: dict[str, tuple[str, tuple[float, ...]]] = {
    "prune": ("Share of each layer pruned", (0.3, 0.4, 0.6, 0.8)),
    "blur": ("Blur kernel, at 224 px", (7, 15, 19, 31)),
    "rotation": ("Rotation, degrees", (10, 20, 30)),
}
Points = Mapping[str, Mapping[float, float]]
"""For each attack, the share of triggers answered at each strength."""


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    return figure, list(figure.subplots(1, count, sharey=True, squeeze=False).flat)


def _finish(figure: Figure, panels: list[Axes]) -> Figure:
    panels[0].set(ylabel="Triggers answered", ylim=(-0.03, 1.05))
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _label(marking: Marking) -> str:
    return f"{marking.method}, {marking.host.name}"


def figure_4(lab: Lab) -> Exhibit:
    figure, panels = _panels(2)
    markings, rows = lab.markings(lab.scale.attacked), []
    width, places = 0.8 / len(markings), np.arange(len(TRIGGERS))
    attacks = ("ftal", "ftal", "All layers fine-tuned"), ("prune", ("prune", 0.3), "30% of each layer pruned")
    for axes, (name, attack, title) in zip(panels, attacks, strict=True):
        rows.append([title, "Published", "", percent(published.FIGURE_4[name]), ""])
        for index, marking in enumerate(markings):
            heights = np.full(len(TRIGGERS), np.nan)
            if name == "prune" or lab.scale.trains_on(marking.host):
                scores = [lab.score(replace(marking, trigger=trigger), attack) for trigger in TRIGGERS]
                heights[:] = [score.effectiveness for score in scores]
                rows.append([title, _label(marking), *(_with_accuracy(s.effectiveness, s.accuracy) for s in scores)])
            axes.bar(places - 0.4 + (index + 0.5) * width, heights, width, label=_label(marking))
        axes.plot([1], [published.FIGURE_4[name]], "k*", markersize=12, label="Published")
        axes.set(title=title, xticks=places, xticklabels=TRIGGERS)
    note = (
        "Triggers answered, with the accuracy that is left in brackets. The published 94% is a floor for five models; "
        "Inception keeps about 60%. Both attacks treat the branch like any other layers."
    )
    title = "Figure 4: fine-tuning and pruning"
    return Exhibit(title, ("Attack", "Source", *TRIGGERS), rows, note, _finish(figure, panels))


def _with_accuracy(effectiveness: float, accuracy: float | None) -> str:
    return percent(effectiveness) + ("" if accuracy is None else f" ({percent(accuracy)})")


def _curves(lab: Lab, title: str, markings: Sequence[Marking], printed: Mapping[str, Points], note: str) -> Exhibit:
    attacks = list(next(iter(printed.values())))
    ours = {
        _label(marking): {
            attack: {0.0: lab.score(marking).effectiveness}
            | {strength: lab.effectiveness(marking, (attack, strength)) for strength in CURVES[attack][1]}
            for attack in attacks
        }
        for marking in markings
    }
    figure, panels = _panels(len(attacks))
    for axes, attack in zip(panels, attacks, strict=True):
        for (label, points), shape in zip(ours.items(), itertools.cycle("os^D")):
            axes.plot(*zip(*points[attack].items(), strict=True), marker=shape, fillstyle="none", label=label)
        for (label, stated), shape in zip(printed.items(), itertools.cycle("*P")):
            axes.plot(*zip(*stated[attack].items(), strict=True), f"k{shape}", markersize=10, label=label)
        axes.set(xlabel=CURVES[attack][0], xticks=(0, *CURVES[attack][1]))
    columns = [(attack, strength) for attack in attacks for strength in CURVES[attack][1]]
    rows: list[Row] = [
        [label, *(percent(points[attack].get(strength)) for attack, strength in columns)]
        for label, points in {**printed, **ours}.items()
    ]
    header = "Source", *(f"{attack} {strength}" for attack, strength in columns)
    return Exhibit(title, header, rows, note, _finish(figure, panels))


def figure_5(lab: Lab) -> Exhibit:
    markings, printed = lab.markings(lab.scale.plotted, ["search"]), {"Published, Inception": published.FIGURE_5}
    note = "Triggers answered, with search. The kernel shrinks with the image, so 19 is under 3 pixels at 32 px."
    return _curves(lab, "Figure 5: pruning and blur", markings, printed, note)


def figure_6(lab: Lab) -> Exhibit:
    markings = lab.markings((lab.scale.cifar[0], *lab.scale.imagenet[:1]), methods=[FAN, ZHANG])
    printed = {"Published, Fan": published.FIGURE_6_FAN, "Published, Zhang": published.FIGURE_6_ZHANG}
    note = "Triggers answered. The published points are on ImageNet; those for rotation are ceilings."
    return _curves(lab, "Figure 6: the baselines under rotation and blur", markings, printed, note)


def figure_7(lab: Lab) -> Exhibit:
    hosts = [host for host in (*lab.scale.cifar, *lab.scale.imagenet) if lab.scale.trains_on(host)]
    names, unit = [host.name for host in hosts], "Seconds" if lab.options.times else "Training steps"
    (figure, (axes,)), rows = _panels(1), []
    for method, shape in (ZHANG, "s"), (RECIPE, "o"), (DEFAULT, "^"):
        made = [lab.made(marking) for marking in lab.markings(hosts, methods=[method])]
        totals = np.cumsum([each.seconds if lab.options.times else each.steps for each in made])
        axes.plot(["No host", *names], [0, *totals], marker=shape, fillstyle="none", label=method)
        rows.append([method, *(f"{total:,.0f}" for total in totals)])
    axes.set(xlabel="Hosts, marked one after another", ylabel=f"{unit} so far")
    axes.legend(frameon=False)
    note = f"{unit} so far, with one key. {published.FIGURE_7}"
    return Exhibit("Figure 7: the cost of marking several hosts", ("Source", *names), rows, note, figure)


FIGURES = figure_4, figure_5, figure_6, figure_7
