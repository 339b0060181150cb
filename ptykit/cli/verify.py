"""ptykit verify"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ptykit.cli import common
from ptykit.wording import probability

if TYPE_CHECKING:
    from ptykit.verification import EvidenceInfo, Verification

EXIT_CODES = {"verified": 0, "not-verified": 3, "inconclusive": 4}


def verify(
    suspect: Annotated[str, typer.Argument(help="A model file, a URL, or a CSV of answers.")],
    key: common.KeyFile = None,
    mark: common.MarkName = None,
    evidence: Annotated[Path | None, typer.Option(help="Judge someone's claim by this file, with no key.")] = None,
    commitment: Annotated[
        str | None, typer.Option(metavar="HEX", help="The published commitment that the evidence must match.")
    ] = None,
    authority: Annotated[
        Path | None, typer.Option(help="The root certificate to trust for the evidence's timestamp.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Also write the verdict as a page.")] = None,
    show_triggers: Annotated[bool, typer.Option("--show-triggers", help="Put some triggers in the report.")] = False,
    data: Annotated[Path | None, typer.Option(help="Labelled images, as test inputs for a mark that has none.")] = None,
    class_names: common.ClassNames = None,
    verifier: Annotated[str | None, typer.Option(help="Another decision rule than the scheme's own.")] = None,
    level: Annotated[
        float | None, typer.Option(help="The accepted chance of a false accusation.", show_default="1e-6")
    ] = None,
    assignments: common.Set = None,
    protocol: Annotated[str | None, typer.Option(help="What a URL speaks, if its path does not tell.")] = None,
    arch: common.Arch = None,
    trust_code: common.TrustCode = False,
    timeout: Annotated[
        float, typer.Option(help="Seconds for loading the suspect, and for each batch or request.")
    ] = 120,
    memory_gb: Annotated[float | None, typer.Option(help="The memory limit of a suspect file.")] = None,
    device: common.Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Ask whether a suspect carries one of your marks, or the mark in an evidence file.

    Exits with 0 if it is verified, 3 if it is not, and 4 if the answer is inconclusive.
    """
    from ptykit.workflows.verify import verify

    result = verify(
        suspect,
        key=key,
        mark=mark,
        passphrase=common.ask_passphrase,
        evidence=evidence,
        commitment=commitment,
        authority=authority,
        report=report,
        show_triggers=show_triggers,
        data=data,
        class_names=common.names_in(class_names),
        verifier=verifier,
        level=level,
        settings=common.settings(assignments),
        protocol=protocol,
        arch=arch,
        trust_code=trust_code,
        timeout=timeout,
        memory_gb=memory_gb,
        device=device,
    )
    common.print_json(result) if as_json else _print(result)
    raise typer.Exit(EXIT_CODES[result.verdict])


def _print(result: "Verification") -> None:
    common.print_rows([("Verdict", f"{result.verdict.replace('-', ' ').upper()}. {result.reason}")])
    if mark := result.mark:
        chance = (
            f"{result.trigger_queries / mark.classes:.2g}"
            if result.trigger_queries < 10 * mark.classes
            else round(result.trigger_queries / mark.classes)
        )
        among = f", one of {result.marks_tried} that fit" if result.marks_tried > 1 else ""
        word = ", the claimant says" if result.evidence else ""
        level = "2^-80" if result.evidence else probability(result.log10_level)
        usual, p = f"chance gives about {chance}", f"{probability(result.log10_p)}, against a level of {level}"
        if result.forgery_rate is not None:
            usual = f"an unmarked model was seen to answer {result.forgery_rate:.0%}"
            p = "none. This scheme chooses its labels, so its rate of false accusations is only an estimate"
        common.print_rows(
            [
                ("Leaked by", ", ".join(result.recipients)),
                (
                    "Triggers",
                    f"{result.trigger_hits} of {result.trigger_queries} answered; {usual}",
                ),
                ("p", p),
                *(("Weights", finding) for finding in result.white_box),
                *(("Rule", note) for note in result.verifier_notes),
                ("Tests", f"{result.test_hits} of {result.test_queries} right" if result.test_queries else None),
                ("Decoys", f"{result.decoy_hits} of {result.decoy_queries} right" if result.decoy_queries else None),
                ("Mark", f"{mark.id}, put on {mark.model} at {mark.created}{word}{among}"),
            ]
        )
    if result.evidence:
        common.print_rows(_evidence_rows(result.evidence))
    common.print_rows([("Report", result.report), *(("Note", note) for note in result.notes)])


def _evidence_rows(evidence: "EvidenceInfo") -> list[tuple[str, str | None]]:
    work = int(evidence.log2_forgery_work)
    compared = "equal to the one given" if evidence.commitment_compared else "not compared with a published one"
    if (stamp := evidence.timestamp) is None:
        dated = "none, so nothing here shows when the mark was made"
    elif stamp.trusted:
        dated = f"the mark existed by {stamp.time}, as signed by {stamp.signer} under the root that you gave"
    else:
        dated = f"unverified, the claimant's own word: {stamp.time}. --authority checks it"
    return [
        ("Forging", f"this p would take at least about 2^{work} tries of a key" if work else None),
        ("Committed", f"{evidence.commitment}, {compared}"),
        ("", f"p allows for all {evidence.leaves:,} marked copies in it" if evidence.leaves > 1 else None),
        ("Timestamp", dated),
    ]
