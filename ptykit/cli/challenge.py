"""ptykit challenge"""

from pathlib import Path
from typing import Annotated

import typer

from ptykit.cli import common


def challenge(
    output: Annotated[Path, typer.Option("-o", "--output", help="A new folder.")],
    key: common.KeyFile = None,
    mark: common.MarkName = None,
    evidence: Annotated[Path | None, typer.Option(help="Take the mark from this evidence file, with no key.")] = None,
    as_json: common.Json = False,
) -> None:
    """Write a mark's queries as PNG or WAV files, to ask a suspect by hand."""
    from ptykit.workflows.challenge import challenge

    result = challenge(output, key=key, mark=mark, passphrase=common.ask_passphrase, evidence=evidence)
    if as_json:
        common.print_json(result)
        return
    common.print_rows(
        [
            ("Wrote", f"{len(result.files)} queries of mark {result.mark} in {output}. Keep them secret."),
            ("Next", f"Put the suspect's class for each in {result.answers}, then pass that file to ptykit verify."),
        ]
    )
