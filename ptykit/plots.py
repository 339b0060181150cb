"""Figures 1 to 7 of the formal paper, drawn for one scenario."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ptykit.calculus.attackers import RandomAnswers, Thief
from ptykit.calculus.outcomes import Thresholds
from ptykit.calculus.properties import Property, Scenario
from ptykit.errors import InputError
from ptykit.files import atomic_write

FORMATS = ("png", "svg", "pdf")
VERIFIABLE, ROBUST, UNFORGEABLE = Property
# Indexed by the broken properties as bits, in the order of `Property`.
REGIONS = {
    "all three hold": "#009e73",
    "not verifiable": "#dddddd",
    "not robust": "#f0c566",
    "not verifiable, not robust": "#b99a55",
    "forgeable": "#9ecae9",
    "not verifiable, forgeable": "#6f93ab",
    "not robust, forgeable": "#cc79a7",
    "none holds": "#555555",
}


def save_regions(path: Path, scenario: Scenario, epsilon: float, chosen: Thresholds | None) -> None:
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise InputError(f"Cannot tell which format {path} should have: end its name in .png, .svg or .pdf.")
    try:
        with atomic_write(path) as stream:
            draw_regions(scenario, epsilon, chosen).savefig(stream, format=file_format, dpi=110)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path for --plot.") from error


def draw_regions(scenario: Scenario, epsilon: float, chosen: Thresholds | None) -> Figure:
    """Six panels over N and N', with the chosen thresholds marked."""
    figure = Figure(figsize=(16, 9.5), layout="constrained")
    curves, owner, random, thief, forger, together = figure.subplots(2, 3).flat
    plane = _Plane(scenario, chosen)
    guessing = replace(scenario, thief=RandomAnswers())
    _draw_triggers_alone(curves, scenario, guessing, plane.triggers)
    panels: list[tuple[Axes, str, Callable[[Thresholds], float]]] = [
        (owner, "The owner's claim succeeds (Fig. 2)", lambda at: 1 - scenario.epsilon(VERIFIABLE, at)),
        (random, "Random answers refute the claim (Fig. 4)", lambda at: guessing.epsilon(ROBUST, at)),
        (
            thief,
            f"The thief refutes the claim (Figs. 5, 6)\n{_described(scenario.thief)}",
            lambda at: scenario.epsilon(ROBUST, at),
        ),
        (
            forger,
            f"A forged claim succeeds (Fig. 7)\nk={scenario.forger.k:g}",
            lambda at: scenario.epsilon(UNFORGEABLE, at),
        ),
    ]
    for axes, title, probability in panels:
        mesh = plane.draw(axes, title, probability, "viridis", 0, 1)
    figure.colorbar(mesh, ax=random, label="probability, in the four maps")
    _draw_all_properties(together, plane, scenario, epsilon)
    model, challenge = scenario.model, scenario.challenge
    figure.suptitle(
        f"{challenge.test_size:,} test inputs at accuracy {model.test_accuracy:g}, {challenge.trigger_size:,} triggers "
        f"at {model.trigger_accuracy:g}, {model.classes:,} classes, "
        + ("normal approximation" if scenario.normal else "exact binomials")
        + (f". The dot is N = {chosen.test}, N' = {chosen.trigger}." if chosen else ".")
    )
    return figure


class _Plane:
    """The pairs of thresholds that are drawn."""

    def __init__(self, scenario: Scenario, chosen: Thresholds | None) -> None:
        rates = [*scenario.rates.values(), RandomAnswers().rates(scenario.model)]
        self.chosen = chosen
        self.tests = _samples(-1, scenario.challenge.test_size, {each.test for each in rates})
        self.triggers = _samples(0, scenario.challenge.trigger_size, {each.trigger for each in rates})
        if chosen:
            self.tests = sorted({*self.tests, chosen.test})
            self.triggers = sorted({*self.triggers, chosen.trigger})

    def draw(
        self,
        axes: Axes,
        title: str,
        value: Callable[[Thresholds], float],
        colours: str | Colormap,
        low: float,
        high: float,
    ) -> QuadMesh:
        values = [[value(Thresholds(test, trigger)) for test in self.tests] for trigger in self.triggers]
        mesh = axes.pcolormesh(
            self.tests, self.triggers, values, shading="nearest", cmap=colours, vmin=low, vmax=high, rasterized=True
        )
        axes.set(title=title, xlabel="N (test threshold)", ylabel="N' (trigger threshold)")
        axes.locator_params(integer=True)
        if self.chosen:
            axes.plot(*self.chosen, "o", color="red", markeredgecolor="white", clip_on=False)
        return mesh


def _samples(lowest: int, size: int, chances: Iterable[float]) -> list[int]:
    """Thresholds spread evenly, and densely around each mean, where the probabilities change."""
    near_means = [size * p + np.linspace(-4, 4, 25) * math.sqrt(size * p * (1 - p)) for p in chances]
    points = np.concatenate([np.linspace(lowest, size, 101), *near_means])
    return np.unique(points.round().clip(lowest, size)).astype(int).tolist()


def _draw_triggers_alone(axes: Axes, scenario: Scenario, guessing: Scenario, triggers: list[int]) -> None:
    lines = {"nobody interferes": (scenario, VERIFIABLE), "random answers": (guessing, ROBUST)}
    if scenario != guessing:
        lines["the thief"] = (scenario, ROBUST)
    for label, (case, property_) in lines.items():
        axes.plot(triggers, [case.epsilon(property_, Thresholds(-1, trigger)) for trigger in triggers], label=label)
    axes.set(
        title="With no test inputs, the claim fails (Figs. 1, 3)", xlabel="N' (trigger threshold)", ylabel="probability"
    )
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=3, fontsize="small", frameon=False)


def _draw_all_properties(axes: Axes, plane: _Plane, scenario: Scenario, epsilon: float) -> None:
    def broken(at: Thresholds) -> int:
        return sum(1 << bit for bit, each in enumerate(Property) if not scenario.holds(each, at, epsilon))

    colours = ListedColormap(list(REGIONS.values()))
    mesh = plane.draw(axes, f"All three properties at epsilon {epsilon:g}", broken, colours, -0.5, len(REGIONS) - 0.5)
    present = set(np.ravel(np.asarray(mesh.get_array())))
    keys = [Patch(color=colour, label=name) for bits, (name, colour) in enumerate(REGIONS.items()) if bits in present]
    axes.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=2, fontsize="small", frameon=False)


def _described(thief: Thief) -> str:
    if isinstance(thief, RandomAnswers):
        return "random answers"
    settings = " ".join(f"{name}={value:g}" for name, value in asdict(thief).items())
    return f"{type(thief).__name__.lower()}: {settings}"
