"""Sum a scheme's entries up over their seeds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from statistics import fmean

import numpy as np

from ptykit.attacking.results import Outcome
from ptykit.auditing.trials import Run
from ptykit.comparing.ground import Ground
from ptykit.comparing.results import Entry, Loss, Spread, Standing, Summary, Survival
from ptykit.marking.recipes import Recipe
from ptykit.protocols import Verdict
from ptykit.significance import paired_points
from ptykit.tensors import Array


def standing_of(
    name: str,
    recipes: Sequence[Recipe],
    entries: Sequence[Entry],
    attacks: Sequence[str],
    ground: Ground,
    answers: Mapping[str, Array],
) -> Standing:
    lost = {
        folder: (ground.answers == ground.truths).astype(float) - (answers[folder] == ground.truths)
        for folder in (entry.folder for entry in entries if entry.appraisal)
    }
    entries = [replace(e, loss=Loss(*paired_points(lost[e.folder]))) if e.appraisal else e for e in entries]
    problems = [f"Seed {e.seed} was refused: {e.wrap.refused}" for e in entries if e.wrap and e.wrap.refused]
    problems += [f"Seed {entry.seed} failed: {why}" for entry in entries for why in entry.failures]
    reasons = {entry.wrap and entry.wrap.refused for entry in entries}
    if len(reasons) == 1 and None not in reasons:
        problems = [f"Refused: {reasons.pop()}"]
    parts = [part for recipe in recipes for part in (recipe.scheme, recipe.trigger, recipe.embedder)]
    options = {f"{part.name}.{option}": value for part in parts for option, value in asdict(part).items()}  # type: ignore[call-overload]
    # Every seed is measured on the same images, so the interval comes from each image's mean.
    summary = _summary(entries, attacks, Loss(*paired_points(np.mean([*lost.values()], axis=0)))) if lost else None
    return Standing(name, options, summary, tuple(problems), tuple(entries))


def _summary(entries: Sequence[Entry], attacks: Sequence[str], loss: Loss) -> Summary:
    marked = [entry for entry in entries if entry.appraisal]
    appraisals = [entry.appraisal for entry in marked if entry.appraisal]
    wraps = [entry.wrap for entry in marked if entry.wrap]
    unmarked = [finding for entry in entries for finding in entry.unmarked.values()]
    return Summary(
        marks=len(marked),
        is_exact=all(each.untouched.log10_p is not None for each in appraisals),
        loss=loss,
        points=_spread(entry.loss.points for entry in marked if entry.loss),
        seconds=fmean(wrap.seconds for wrap in wraps),
        cpu_seconds=fmean(wrap.cpu_seconds for wrap in wraps),
        triggers=fmean(each.untouched.trigger_queries for each in appraisals),
        share=_spread(each.untouched.share for each in appraisals),
        share_needed=fmean(each.hits_needed / each.untouched.trigger_queries for each in appraisals),
        queries=_spread(each.queries for each in appraisals),
        attacks={attack: _survival([entry.runs[attack] for entry in marked]) for attack in attacks},
        unmarked_share=max((finding.share for finding in unmarked), default=None),
        unmarked_checks=len(unmarked),
        accusations=sum(finding.verdict is Verdict.VERIFIED for finding in unmarked),
    )


def _survival(runs: Sequence[Run]) -> Survival:
    found = [run.measurement for run in runs if run.measurement]
    evidence, costs = [each.evidence for each in found if each.evidence], [each.cost for each in found if each.cost]
    # Seeds may share test images, so their margins are averaged, and do not shrink with their number.
    loss = Loss(fmean(c.points for c in costs), fmean(c.margin for c in costs)) if costs else None
    problems = (
        f"Failed: {run.failed}" if run.failed else f"Skipped: {run.skipped}" for run in runs if not run.measurement
    )
    return Survival(
        share=_spread(each.trigger_hits / each.trigger_queries for each in evidence) if evidence else None,
        verdicts=dict(Counter(each.verdict for each in evidence).most_common()),
        wins=sum(each.outcome in (Outcome.REMOVED, Outcome.INCONCLUSIVE) for each in found),
        loss=loss,
        seconds=fmean(each.seconds for each in found) if found else None,
        k=max((each.k for each in found if each.k is not None), default=None),
        problems=tuple(dict.fromkeys(problems)),
    )


def _spread(values: Iterable[float]) -> Spread:
    listed = list(values)
    return Spread(fmean(listed), min(listed), max(listed))
