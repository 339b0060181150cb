"""Put queries to one suspect, each only once, in a form that it accepts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ptykit.answers import Reader, choose_output
from ptykit.convention import BYTES, FLOATS, UNIT, AnyConvention, Convention
from ptykit.errors import InputError
from ptykit.interface import replies_to
from ptykit.marks import Challenge
from ptykit.suspects.endpoint import RejectedInput
from ptykit.tensors import Array, Images, Reply, Suspect

SETTLING_TESTS = 12


class Interview:
    def __init__(self, suspect: Suspect) -> None:
        self.suspect = suspect
        self._replies: dict[tuple[AnyConvention | None, bytes], Reply | None] = {}

    def ask(self, images: Images, convention: AnyConvention | None) -> list[Reply | None]:
        """Marks of one key often share queries, which then cost nothing more."""
        names = [(convention, hashlib.sha256(image.tobytes()).digest()) for image in images]
        if new := {name: index for index, name in enumerate(names) if name not in self._replies}:
            batch = images[list(new.values())]
            replies = replies_to(self.suspect, convention, batch) if convention else self.suspect.ask(batch)
            self._replies.update(zip(new, replies, strict=True))
        return [self._replies[name] for name in names]


@dataclass(frozen=True)
class Feed:
    """How one mark's queries go to the suspect, and how its replies are read."""

    interview: Interview
    challenge: Challenge
    convention: AnyConvention | None
    """None if the suspect takes images."""
    reader: Reader

    def values(self, images: Images) -> list[Array | None]:
        """For each query, the output that tells its class."""
        return [
            self._value(reply)
            for reply in self.interview.ask(_sent(images, self.challenge, self.convention), self.convention)
        ]

    @property
    def reshaped(self) -> bool:
        """Whether the suspect takes another kind of tensor than the marked model did."""
        return self.convention is not None and self.convention.form != self.challenge.convention.form

    def settled_on(self, tests: Images, expected: Array) -> "Feed":
        """The convention under which the suspect gets most test inputs right. No trigger has a say."""
        if self.convention is None or not len(tests):
            return self
        tests, expected = tests[:SETTLING_TESTS], expected[:SETTLING_TESTS]
        best, most = self, -1
        for convention in self.convention.alternatives():
            feed = replace(self, convention=convention)
            hits = int(np.sum(self.reader.read(feed.values(tests)) == expected))
            if hits > most:
                best, most = feed, hits
            if most >= len(tests) * 0.9:
                break
        return best

    def in_other_ranges(self) -> list["Feed"]:
        """With pixels from 0 to 255 and from 0 to 1, to which a suspect may round or clip its input."""
        if not isinstance(self.convention, Convention) or self.convention.dtype not in FLOATS:
            return []
        others = (replace(self.convention, mean=mean, std=std) for mean, std in (BYTES, UNIT))
        return [replace(self, convention=other) for other in others if other != self.convention]

    def _value(self, reply: Reply | None) -> Array | None:
        name = choose_output(reply, self.challenge.classes, self.challenge.output) if reply else None
        return reply[name] if reply and name is not None else None


def open_feed(interview: Interview, challenge: Challenge, class_names: Sequence[str] | None = None) -> Feed | None:
    """None if the suspect has another number of classes. A picture that is no trigger tells."""
    reader = Reader(challenge.classes, class_names or challenge.class_names)
    suspect, usual = interview.suspect, challenge.convention
    if suspect.takes_images and not suspect.remote:
        return Feed(interview, challenge, None, reader)
    conventions = [usual.fitted_to(suspect.input)] if suspect.input else usual.reshapings()
    refusals: list[InputError] = []
    for convention in conventions[: 1 if suspect.takes_images else None]:
        fed = None if suspect.takes_images else convention
        try:
            (reply,) = interview.ask(_sent(convention.probes(4)[-1:], challenge, fed), fed)
        except RejectedInput as refusal:
            refusals.append(refusal)
            continue
        if reply is not None and choose_output(reply, challenge.classes, challenge.output) is None:
            return None
        return Feed(interview, challenge, fed, reader)
    raise refusals[0]


def _sent(queries: Array, challenge: Challenge, convention: AnyConvention | None) -> Array:
    return queries if convention else challenge.convention.as_sent(queries)
