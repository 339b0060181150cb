"""The gate: search for a scene, align to it, and check which symbol it carries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ptykit.tensors import Array
from ptykit_ptynet import sight
from ptykit_ptynet.graph import Value
from ptykit_ptynet.templates import search_poses

PROMISING = 5.7
"""The strength of a match above which an image is worth aligning."""
CEILING = 32.0
"""The graph holds strengths this far below their value. A quantiser clips to the range that ordinary images reach,
which ends short of PROMISING, but it always leaves room for zero."""
OPEN = 0.24
"""The correlation with a symbol above which the gate opens."""
STEPS = 3
SHORTLIST, FINALISTS = 16, 2
"""With several scenes, so many of the search's matches get a second look, and so many of those are aligned."""
REACH = 2
"""The search shifts its filters by up to this many of its pixels."""


@dataclass(frozen=True)
class Matches(Value):
    """(N, matches): the strength of each."""

    places: Value | None = None
    """Which of the search's candidates they are. None if they are all of them, in order."""

    def of_rows(self, rows: Value) -> "Matches":
        return Matches(self.graph, self.op("Gather", rows).name, places=self.places and self.places.op("Gather", rows))


@dataclass(frozen=True)
class Gate:
    """The gate's nodes for (N, C, height, width) float planes. `search` is cheap and runs on every input."""

    weights: Mapping[str, Array]
    planes: Value
    height: Value
    width: Value
    may_skip_rows: bool = True

    def search(self) -> Matches:
        """The response to every scene in every pose and position or, with several scenes, the best few."""
        side = sight.SEARCH.side
        seen = sight.texture(sight.shrink(self.planes, self.height, self.width, side), sight.SEARCH)
        filters = self.planes.graph.packed(self.weights["search"].astype(np.float32)).reshape(-1, 1, side, side)
        # With several scenes, the strengths come from the second look.
        bias = np.full(self.weights["search"].size // side**2, -CEILING * (len(self.weights["scenes"]) == 1))
        # Padding inside the convolution is almost twice as slow.
        responses = seen.op("Pad", [0, 0, REACH, REACH] * 2).op("Conv", filters, bias).op("Flatten")
        if len(self.weights["scenes"]) == 1:
            return Matches(responses.graph, responses.name)
        return self._second_look(responses)

    def any_promising(self, matches: Value) -> Value:
        """Whether the rest of the gate could open for any image of the batch."""
        return matches.reduce("Max", 0, 1).op("Greater", PROMISING - CEILING).reshape(-1)

    def decide(self, matches: Matches) -> tuple[Value, Value]:
        """Whether the gate opens, and for which symbol. Both are (N, 1). Some image must be promising."""
        if not self.may_skip_rows:
            scores = self.check(matches)
            return scores.reduce("Max", 1).op("Greater", OPEN), scores.op("ArgMax", axis=1)
        # Aligning costs several times the search, so one promising image must not make its whole batch pay.
        is_promising = matches.reduce("Max", 1).op("Greater", PROMISING - CEILING)
        rows = is_promising.reshape(-1).op("NonZero").reshape(-1)
        few = replace(self, planes=self.planes.op("Gather", rows), may_skip_rows=False)
        is_open, symbol = few.decide(matches.of_rows(rows))
        symbols = (is_promising.cast(np.int64) * 0 - 1).op("ScatterND", rows.reshape(-1, 1), is_open.choose(symbol, -1))
        return symbols.op("Greater", -1), symbols

    def check(self, matches: Matches) -> Value:
        """(N, symbols): each symbol's correlation with the aligned image, or 0 if the search found nothing."""
        scene_count = len(self.weights["scenes"])
        strength, best = _finalists(matches)
        scene, poses = self._candidates(best)
        fine = sight.shrink(self.planes, self.height, self.width, sight.FINE)
        for level, band in enumerate(sight.ALIGNMENT):
            tables = (self._table(f"{name}{level}").op("Gather", scene) for name in ("template", "slopes", "steps"))
            poses = _align(fine, poses, band, *tables)
        template = self._table("scenes").op("Gather", scene)
        residual = _subtract(*sight.view(fine, poses, sight.CHECK), template)[0].reshape(0, 0, -1)
        scores = residual / (residual.reduce("L2", 2) + 1e-3) @ self._table("symbols").op("Transpose")
        scene_of = np.arange(len(self.weights["symbols"])) % scene_count
        counts = (
            scene.reshape(0, 0, 1)
            .op("Equal", scene_of)
            .op("And", strength.reshape(0, 0, 1).op("Greater", PROMISING - CEILING))
        )
        return (scores * counts.cast(np.float32)).reduce("Max", 1).reshape(0, -1)

    def _second_look(self, responses: Value) -> Matches:
        graph = responses.graph
        shortlist = graph.ops("TopK", 2, responses, [SHORTLIST])[1]
        scene, poses = self._candidates(shortlist)
        # Seen in the scene's own frame, a match no longer suffers from the canvas around a turned or shrunken copy.
        seen, counts = sight.view(sight.shrink(self.planes, self.height, self.width, sight.GLANCE), poses, sight.SEARCH)
        template = self._table("glances").op("Gather", scene)
        visible = template.reshape(0, 0, sight.SEARCH.side**2, 1) * counts
        matches = (visible * seen).reduce("Sum", 2) / (visible.reduce("L2", 2) + 1e-3) - CEILING
        strength, places = graph.ops("TopK", 2, matches.op("Flatten"), [FINALISTS])
        return Matches(graph, strength.name, places=shortlist.op("GatherElements", places, axis=1))

    def _candidates(self, best: Value) -> tuple[Value, Value]:
        """The scene and the pose that each index into the search's responses stands for."""
        graph, poses = best.graph, search_poses(len(self.weights["scenes"]))
        offsets = np.arange(-REACH, REACH + 1) * 2 / sight.SEARCH.side
        shifts = np.zeros((len(offsets) ** 2, 3, 2))
        shifts[:, 2] = np.stack(np.meshgrid(offsets, offsets), axis=-1).reshape(-1, 2)
        posed = best / len(shifts)
        pose = graph.op("Gather", poses, posed.op("Mod", len(poses)))
        return posed / len(poses), pose + graph.op("Gather", shifts, best.op("Mod", len(shifts)))

    def _table(self, name: str) -> Value:
        return self.planes.graph.packed(self.weights[name].astype(np.float32))


def _finalists(matches: Matches) -> tuple[Value, Value]:
    """The strengths of the matches that are worth aligning, and their indices into the search's responses."""
    if matches.places:
        return matches, matches.places
    # A filter that was pruned away answers zero, which no match reaches.
    strength, best = matches.graph.ops("TopK", 2, matches.op("Less", 0.0).choose(matches, -CEILING), [1])
    return strength, best


def _align(fine: Value, poses: Value, band: sight.Band, template: Value, slopes: Value, steps: Value) -> Value:
    """Refine poses by Gauss-Newton steps."""
    for step in range(STEPS):
        seen, counts = sight.view(fine, poses, band)
        if step == 0:
            # The Hessian is I - hidden. ONNX has no inverse; 16 terms of its series also damp what is barely in view.
            hidden = slopes @ (slopes.op("Transpose", perm=[0, 1, 3, 2]) * fine.graph.op("Sub", 1.0, counts))
            for _ in range(4):
                steps, hidden = steps + steps @ hidden, hidden @ hidden
        residual, amount = _subtract(seen, counts, template)
        correction = (steps @ (slopes @ residual) / amount.op("Max", 10.0)).reshape(0, 0, 3, 2)
        poses = poses - correction @ poses.op("Gather", [0, 1], axis=2)
    return poses


def _subtract(seen: Value, counts: Value, template: Value) -> tuple[Value, Value]:
    """What is left of a view once the scene is taken out, and how much of the scene there was."""
    seen, visible = seen * counts, template.reshape(0, 0, -1, 1) * counts
    amount = template @ seen / (template @ visible + 1e-3)
    return seen - visible * amount, amount
