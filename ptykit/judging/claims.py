"""A stranger's claim: check an evidence file before any query is asked, and say what a verdict on it is worth."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from ptykit.errors import InputError
from ptykit.marks import Mark
from ptykit.protocols import Verdict
from ptykit.store import commitments, evidence, timestamps
from ptykit.verification import EvidenceInfo, Verification
from ptykit.wording import probability

VERIFIER = "keyed"
"""Whatever verifier the challenge names."""
NOTABLE = 0.05
"""A p below this might impress a reader, and so is called insufficient in so many words."""


@dataclass(frozen=True)
class Claim:
    mark: Mark
    info: EvidenceInfo


def open_claim(source: str | Path, published: str | None, authority: str | Path | None) -> Claim:
    """A check that was asked for and does not pass is an error, so that it cannot be overlooked."""
    path = Path(source).expanduser()
    wanted = None if published is None else commitments.parse_hex(published)
    trusted = None if authority is None else timestamps.Authority.read(authority)
    opened, sha256 = evidence.read(path)
    commitment, stamp = opened.commitment, None
    if wanted not in (None, commitment.hex):
        raise InputError(f"{path} has the commitment {commitment.hex}, which is not the one given with --commitment")
    if commitment.tokens:
        try:
            stamp = timestamps.check(commitment.tokens[0], commitment.hex, trusted)
        except InputError as error:
            raise InputError(f"{path} cannot be accepted: {error}") from error
    elif trusted:
        raise InputError(f"{path} has no timestamp for --authority to check; leave that out to judge it as undated")
    recipient = opened.mark.copies[0].recipient
    info = EvidenceInfo(path.name, sha256, recipient, commitment.hex, commitment.count, wanted is not None, stamp)
    return Claim(opened.mark, info)


def weighed(result: Verification, claim: Claim) -> Verification:
    assert result.log10_p is not None
    is_verified = result.verdict is Verdict.VERIFIED
    insufficient = not is_verified and result.log10_p <= math.log10(NOTABLE)
    work = abs(result.log10_p) / math.log10(2)
    reason = result.reason
    if insufficient:
        weak = f"p = {probability(result.log10_p)} is insufficient: evidence must reach 2^-80, to rule out forgery."
        reason = f"{reason} {weak}"
    notes = ["Evidence shows that a model carries the mark, not who put it there."]
    if is_verified and claim.info.recipient and not result.recipients:
        notes.append(f"This does not show that the suspect came from the copy made for {claim.info.recipient}.")
    if not is_verified and claim.info.leaves > 1:
        notes.append("This file opens one copy of one mark. It says nothing of the claimant's other copies.")
    if result.verdict is Verdict.INCONCLUSIVE and result.mark:
        notes.append("The claimant chose the test inputs and decoys, so failing them is no sign of guilt.")
    info = replace(claim.info, log2_forgery_work=work, insufficient=insufficient)
    return replace(result, reason=reason, evidence=info, notes=(*notes, *result.notes))
