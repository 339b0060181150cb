"""One mark on its way into one model. It reaches the key after the check, and before any file is published."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ptykit.data import Sample
from ptykit.errors import InputError
from ptykit.judging.inspection import secrets_name
from ptykit.judging.interview import Interview
from ptykit.marking.attempts import Attempt, resumable
from ptykit.marking.checking import Reference, check_fidelity, check_triggers
from ptykit.marking.cost import DEFAULT_BUDGET, AccuracyCost, cost_within
from ptykit.marking.hosts import Host
from ptykit.marking.issuing import Request, issue, reissue
from ptykit.marking.original import Original, meet
from ptykit.marking.recipes import Recipe
from ptykit.marking.task import HostTask, split
from ptykit.marks import Mark
from ptykit.protocols import Marked, Tally
from ptykit.store import keyring
from ptykit.store.archive import Passphrase
from ptykit.tensors import Array, Suspect

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Order:
    recipes: list[Recipe]
    sample: Sample | None
    recipients: list[str]
    key: Path | None
    passphrase: Passphrase
    device: str
    accuracy_budget: float = DEFAULT_BUDGET

    @property
    def keeps_scores(self) -> bool:
        return not self.trains and all(recipe.embedder.keeps_scores for recipe in self.recipes)

    @property
    def trains(self) -> bool:
        return any(recipe.trains for recipe in self.recipes)


@dataclass(frozen=True)
class Product:
    key: Path
    mark: Mark
    tally: Tally
    compared: int
    notes: tuple[str, ...]
    cost: AccuracyCost | None
    sidecar: Path | None = None


class Work:
    def __init__(self, order: Order, request: Request, original: Original, task: HostTask, held: Sample | None) -> None:
        self._order, self._request, self._task, self._held = order, request, task, held
        self.issue = issue(request, original, task)
        self.reference = Reference.of(original, self.issue, order.trains)
        self._secrets: dict[str, Mapping[str, Array]] = {}
        self._notes = [*request.host.notes, *original.notes, *self.issue.made.notes]
        if request.key.exposed:
            self._notes.append(
                "Evidence was exported from this key, so others know its backgrounds. A fresh key is safer."
            )
        if not order.trains:
            # A large model must be in memory only once.
            task.original = None

    def embed(self, layer: int, model: onnx.ModelProto) -> Marked:
        recipe = self._order.recipes[layer]
        marked = recipe.embedder.embed(model, job := self.issue.jobs[layer])
        if (marked.triggers or self.issue.mark.challenge.chosen) and self._task.original:
            triggers = marked.triggers or (job.queries, job.labels)
            self.issue = reissue(self._request, self._task.original, self.issue, *triggers)
        if marked.secrets:
            self._secrets[recipe.scheme.name] = marked.secrets
        return marked

    def finish(self, marked: Suspect) -> Product:
        order, key, mark, cost = self._order, self._request.key, self.issue.mark, None
        # Both checks ask the tests and decoys, which are then run only once.
        interview = Interview(marked)
        check_fidelity(interview, self.reference, None if order.trains else order.keeps_scores)
        if self._held and self._task.original:
            cost = cost_within(order.accuracy_budget, self._task.original, marked, self._held)
            if cost.classes < min(mark.challenge.classes, cost.images) / 2:
                self._notes.append(
                    f"The cost was measured on {cost.classes} of {mark.challenge.classes} classes. "
                    "Those that the data lacks may have lost more."
                )
        tally = check_triggers(interview, self.issue, self.reference.interface, order.recipes)
        for scheme, arrays in self._secrets.items():
            key.keep(secrets_name(mark, scheme), dict(arrays).copy)
        key.add_mark(mark)
        compared = cost.images if cost else len(self.reference.images)
        return Product(key.path, mark, tally, compared, tuple(self._notes), cost)


@contextmanager
def working(host: Host, model: Suspect, order: Order, graph: Callable[[], onnx.ModelProto]) -> Iterator[Work]:
    """`graph` gives a copy of the unmarked model."""
    original = Original(model, host.interface, False) if host.interface else meet(model, host.hints, order.sample)
    sample, held = order.sample, None
    if order.trains and sample:
        _refuse_other_outputs(original)
        sample, held = split(sample, original.interface.convention.size)
    key = keyring.key_for_marking(order.key, order.passphrase)
    task = HostTask(original, sample, graph, order.accuracy_budget)
    described = repr((order.recipes, order.recipients, original.interface)).encode()
    with (
        resumable(key, described, graph().SerializeToString(), task.images.tobytes())
        if order.trains
        else nullcontext(Attempt())
    ) as attempt:
        request = Request(key, attempt, host, order.recipes, sample, order.recipients, order.device)
        work = Work(order, request, original, task, held)
        del model, original
        yield work


def _refuse_other_outputs(original: Original) -> None:
    """Only the class is distilled and priced, so nothing would keep or check them."""
    (reply,) = original.replies(original.interface.convention.probes(1))
    if others := reply.keys() - {output.name for output in original.interface.outputs}:
        raise InputError(f"training would change the output {min(others)}; export the scores alone, or use --ptynet")
