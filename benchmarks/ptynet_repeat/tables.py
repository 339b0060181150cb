"""Tables 1 to 10."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ptynet_repeat import published
from ptynet_repeat.lab import FAN, RECIPE, TRIGGERS, ZHANG, Lab, Marking
from ptynet_repeat.report import Exhibit, Row, percent

PUBLISHED = "Published"
WHO = "Source", "Host"
FOUR = "Accuracy, original", "Accuracy, marked", "Triggers, original", "Triggers, marked"


def _published(table: Mapping[str, Sequence[Any]], *more: str, lab: Lab | None = None) -> list[Row]:
    """With a lab, only the average and the models that it runs."""
    shown = {published.AVERAGE, *(host.name for host in lab.scale.imagenet)} if lab else table
    return [[PUBLISHED, name, *more, *map(percent, values)] for name, values in table.items() if name in shown]


def _ours(marking: Marking, *cells: str | float | None) -> Row:
    return [marking.method, marking.host.name, *(cell if isinstance(cell, str) else percent(cell) for cell in cells)]


def _four(lab: Lab, marking: Marking, *more: str) -> Row:
    before, after = lab.original(marking), lab.score(marking)
    return _ours(marking, *more, before.accuracy, after.accuracy, before.effectiveness, after.effectiveness)


def _fidelity(lab: Lab, title: str, printed: list[Row], markings: Iterable[Marking], note: str) -> Exhibit:
    return Exhibit(title, (*WHO, *FOUR), printed + [_four(lab, marking) for marking in markings], note)


def table_1(lab: Lab) -> Exhibit:
    note = "Published rows are on CIFAR-100, and ours on CIFAR-10, where chance answers a tenth of the triggers."
    markings = lab.markings(lab.scale.cifar)
    return _fidelity(lab, "Table 1: CIFAR, with a fixed background", _published(published.TABLE_1), markings, note)


def table_2(lab: Lab) -> Exhibit:
    rows = []
    for trigger in TRIGGERS:
        rows += _published(published.TABLE_2[trigger], trigger, lab=lab)
        rows += [_four(lab, marking, trigger) for marking in lab.markings(lab.scale.attacked, [trigger])]
    note = "The paper's diffusion branch learns a generator's whole distribution. Both of ours learn the key's samples."
    return Exhibit("Table 2: three kinds of background", (*WHO, "Background", *FOUR), rows, note)


def table_3(lab: Lab) -> Exhibit:
    rows = [row for task, table in published.TABLE_3.items() for row in _published(table, task, lab=lab)]
    for attack, task in ("rtll", "The same classes"), ("transfer", "Fewer classes"):
        for marking in lab.markings(filter(lab.scale.trains_on, lab.scale.attacked)):
            scores = [lab.score(replace(marking, trigger=trigger), attack) for trigger in TRIGGERS]
            rows.append(_ours(marking, task, *(v for score in scores for v in (score.accuracy, score.effectiveness))))
    columns = (f"{trigger}: {what}" for trigger in TRIGGERS for what in ("accuracy", "triggers"))
    note = (
        "The paper retrains the host's last layer for another data set and leaves the branch in place. Ours are the "
        "attacks `rtll`, which keeps the classes and the branch, and `transfer`, which groups the classes and drops "
        "all that followed the old last layer."
    )
    return Exhibit("Table 3: a new last layer", (*WHO, "New task", *columns), rows, note)


def table_4(lab: Lab) -> Exhibit:
    rows = _published(published.TABLE_4, lab=lab) + [
        _ours(marking, lab.score(marking).effectiveness, lab.effectiveness(marking, "relighting"))
        for marking in lab.markings(lab.scale.attacked)
    ]
    note = "With a fixed background. A smooth shading field stands in for the paper's relighting network."
    return Exhibit("Table 4: relighting", (*WHO, "Triggers, plain", "Triggers, relit"), rows, note)


def table_5(lab: Lab) -> Exhibit:
    rows = _published(published.TABLE_5, lab=lab) + [
        _ours(marking, *(lab.effectiveness(marking, attack) for attack in (("rotation", 20), ("scaling", 0.7))))
        for marking in lab.markings(lab.scale.attacked, ["search"])
    ]
    note = "Triggers answered, with search. The attacks fill what they uncover with a reflection."
    return Exhibit("Table 5: rotation and scaling", (*WHO, "Rotated 20 degrees", "Scaled to 0.7"), rows, note)


def table_6(lab: Lab) -> Exhibit:
    markings = lab.markings((*lab.scale.cifar, *lab.scale.imagenet), methods=[ZHANG])
    note = "`--zhang-content` distils from the original while it learns its triggers."
    return _fidelity(lab, "Table 6: the pattern baseline", _published(published.TABLE_6, lab=lab), markings, note)


def table_7(lab: Lab) -> Exhibit:
    markings = lab.markings((lab.scale.cifar[0], *lab.scale.imagenet[:1]), methods=[FAN])
    note = "`--fan` fine-tunes a trained model. Its triggers are the very pictures that it was trained on."
    return _fidelity(lab, "Table 7: the passport baseline", _published(published.TABLE_7), markings, note)


def table_8(lab: Lab) -> Exhibit:
    markings = lab.markings(lab.scale.transformers)
    note = "ViT-B/16 stands in for MPViT." if markings else "Not run at this scale."
    return _fidelity(lab, "Table 8: vision transformers", _published(published.TABLE_8), markings, note)


def table_9(lab: Lab) -> Exhibit:
    note = "The paper's is on VoxCeleb1. Ours has six speakers, so chance answers a sixth of the triggers."
    markings = lab.markings(lab.scale.speakers)
    return _fidelity(lab, "Table 9: speaker recognition", _published(published.TABLE_9), markings, note)


def table_10(lab: Lab) -> Exhibit:
    rows = []
    for alpha, values in published.TABLE_10.items():
        rows += _published({"Inception": values}, str(alpha))
        markings = lab.markings(lab.scale.plotted, ["search"], [RECIPE])
        rows += [_four(lab, replace(marking, alpha=alpha), str(alpha)) for marking in markings]
    note = "With search. Each row is a new mark on the same trained branch, with new labels. The default has no alpha."
    return Exhibit("Table 10: the branch's weight", (*WHO, "Alpha", *FOUR), rows, note)


TABLES = table_1, table_2, table_3, table_4, table_5, table_6, table_7, table_8, table_9, table_10
