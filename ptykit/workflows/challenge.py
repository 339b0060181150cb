"""Write a mark's queries as files, to be put to a suspect by hand."""

from dataclasses import dataclass
from pathlib import Path

from ptykit.errors import InputError
from ptykit.progress import track
from ptykit.store import keyring
from ptykit.store.archive import Passphrase
from ptykit.suspects.sheets import query_name


@dataclass(frozen=True)
class ChallengeFiles:
    mark: str
    files: tuple[Path, ...]
    answers: Path
    """A CSV to fill in and pass to `verify`."""


def challenge(
    output: str | Path,
    *,
    key: str | Path | None = None,
    mark: str | None = None,
    passphrase: Passphrase = None,
    evidence: str | Path | None = None,
) -> ChallengeFiles:
    """`mark` is needed if there are several. `output` is a folder that is new or empty."""
    if evidence is None:
        _, chosen = keyring.one_mark(key, mark, passphrase)
    elif key is not None or mark is not None:
        raise InputError("evidence holds its own mark; leave out --key and --mark")
    else:
        from ptykit.judging.claims import open_claim

        chosen = open_claim(evidence, None, None).mark
    folder = Path(output).expanduser()
    convention, asked = chosen.challenge.convention, chosen.queries()
    suffix = convention.file(asked[0])[0]
    queries = {
        folder / f"{query_name(sent)}{suffix}": query
        for sent, query in zip(convention.as_sent(asked), asked, strict=True)
    }
    # In the order of their names, so that the files' times show nothing either.
    files, answers = tuple(sorted(queries)), folder / "answers.csv"
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty; choose a new folder")
        for path in track(files, "Writing files"):
            path.write_bytes(convention.file(queries[path])[1])
        answers.write_text("file,answer\n" + "".join(f"{path.name},\n" for path in files), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    return ChallengeFiles(chosen.id, files, answers)
