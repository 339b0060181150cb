"""Run `ptykit.wrap` so that it delivers even a mark that fails its checks, and note what happened inside."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import ptykit
from ptykit.errors import CheckError, InputError
from ptykit.marking import issuing, work
from ptykit.protocols import Count, EmbedJob, Tally
from ptykit.training.trainer import Trainer

NO_TALLY = Tally(Count(0, 0), Count(0, 0), Count(0, 0), 2, 0, 0)


@dataclass
class Watched:
    mark: str = ""
    steps: int = 0
    seconds: float = 0
    refusals: list[str] = field(default_factory=list)


def watched_wrap(host: Path, scheme: str, symbols: int | None, **options: Any) -> tuple[Watched, EmbedJob]:
    """`symbols` replaces the number that a sound verdict needs."""
    watched, fit, issue = Watched(), Trainer.fit, work.issue
    issued: list[issuing.Issue] = []

    def forgiving(check: Callable[..., Any], instead: Any) -> Callable[..., Any]:
        def checked(*arguments: Any) -> Any:
            try:
                return check(*arguments)
            except (CheckError, InputError) as refusal:
                watched.refusals.append(str(refusal))
                return instead

        return checked

    def counted_fit(*arguments: Any, **keywords: Any) -> int:
        watched.steps += (steps := fit(*arguments, **keywords))
        return steps

    def noted_issue(*arguments: Any) -> issuing.Issue:
        issued.append(issue(*arguments))
        return issued[-1]

    with ExitStack() as patches:
        for name, instead in ("check_fidelity", None), ("check_triggers", NO_TALLY), ("cost_within", None):
            patches.enter_context(mock.patch.object(work, name, forgiving(getattr(work, name), instead)))
        patches.enter_context(mock.patch.object(work, "issue", noted_issue))
        patches.enter_context(mock.patch.object(Trainer, "fit", counted_fit))
        if symbols:
            patches.enter_context(mock.patch.object(issuing, "symbol_count", return_value=symbols))
        started = time.perf_counter()
        watched.mark = ptykit.wrap(host, scheme, **options).mark
        watched.seconds = time.perf_counter() - started
    return watched, issued[-1].jobs[0]
