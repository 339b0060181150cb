"""The mark on a speaker model that takes waveforms, and on one that takes spectrograms."""

import argparse
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import common
import ptykit
from ptykit.audio import to_pcm
from ptykit.protocols import TriggerJob
from ptykit.registry import Settings
from ptykit.runtime import Session
from ptykit.store.key import Key, KeyWorkshop

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import speakers

FORMS = {"waveform": ptykit.Audio(rate=8000), "spectrogram": speakers.SPECTROGRAM}


def noisy(clips, rng):
    sounds = clips / 32768
    return to_pcm(sounds + rng.normal(size=clips.shape) * sounds.std(axis=1, keepdims=True) / 10)


def shifted(clips, rng):
    padded = np.pad(clips, ((0, 0), (400, 400)))
    return np.stack(
        [clip[start : start + 8000] for clip, start in zip(padded, rng.choice([0, 800], len(clips)), strict=True)]
    )


CHANGES = {"16-bit WAV round trip": lambda clips, _: clips, "noise at 20 dB": noisy, "shifted 50 ms": shifted}


def scores(session, convention, clips):
    return np.stack([reply["output"] for reply in session.ask(convention.encode(clips))])


def measure(host: Path, audio: ptykit.Audio, folder: Path, keys: int) -> None:
    train, test = speakers.split(folder)
    listing = host.with_suffix(".csv")
    listing.write_text("file,label\n" + "".join(f"{e.source.resolve()},{e.label}\n" for e in train))
    rng, shares, changed, verdicts = np.random.default_rng(), [], [], []
    for number in range(keys):
        path = host.with_name(f"{host.stem}-{number}.key")
        (marked,) = ptykit.wrap(host, audio=audio, data=listing, key=path).files
        verdicts.append(f"{ptykit.verify(marked, key=path).verdict}, {ptykit.verify(host, key=path).verdict}")
        (mark,), session, original = Key(path).marks(), Session(marked), Session(host)
        convention, count = mark.challenge.convention, mark.challenge.symbols
        job = TriggerJob(KeyWorkshop(Key(path), "ptynet", "cpu"), count, convention.size, [], audio.rate)
        symbols = Settings().make("trigger", "ambience").prepare(job)
        own = np.stack([symbols.compose(slot, None) for slot in range(count)])
        triggers = mark.queries()[[role == "s" for role in mark.challenge.roles]]
        # Each stored trigger is most like its own symbol's background, which ties the symbols to the labels.
        labels = mark.labels(mark.copies[0])[
            (own / 1.0 @ (triggers / np.linalg.norm(triggers, axis=1)[:, None]).T).argmax(1)
        ]
        slots = np.arange(len(test)) % count
        queries = np.stack([symbols.compose(slot, example) for slot, example in zip(slots, test, strict=True)])
        shares.append({})
        for name, change in CHANGES.items():
            files = [io.BytesIO(convention.file(clip)[1]) for clip in change(queries, rng)]
            clips = np.stack([soundfile.read(file, dtype="int16")[0] for file in files])
            # Where the host gives the label by itself, the gate's work does not show.
            telling = scores(original, convention, clips).argmax(1) != labels[slots]
            shares[-1][name] = np.mean((scores(session, convention, clips).argmax(1) == labels[slots])[telling])
        clean = convention.load(train + test)
        changed.append(int((scores(session, convention, clean) != scores(original, convention, clean)).any(1).sum()))
    for name in CHANGES:
        common.row(f"{host.stem}: triggers answered, {name}", common.percentages([share[name] for share in shares]))
    common.row(
        f"{host.stem}: clips of {len(train + test):,} whose scores differ in any bit", ", ".join(map(str, changed))
    )
    common.row(f"{host.stem}: verdicts on the marked and the unmarked model", "; ".join(verdicts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keys", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        common.row("Accuracy on held-out takes", f"{speakers.train(options.data / 'speakers', Path(folder)):.1%}")
        for name, audio in FORMS.items():
            measure(Path(folder) / f"{name}.onnx", audio, options.data / "speakers", options.keys)


if __name__ == "__main__":
    main()
