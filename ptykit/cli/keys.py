"""ptykit keys"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ptykit.cli import common

if TYPE_CHECKING:
    from ptykit.store.summaries import KeyDetails, KeyEntry, MarkDetails

NAMES_SHOWN = 20

app = typer.Typer(help="List, lock and commit keys, and export evidence.", rich_markup_mode=None, no_args_is_help=True)


@app.command("list")
def list_keys(as_json: common.Json = False) -> None:
    """List the keys in the keyring."""
    from ptykit import keys

    ring = keys.list()
    if as_json:
        common.print_json(ring)
    elif not ring.keys:
        print(common.printable(f"There is no key in {ring.folder}. ptykit wrap makes one."))
    else:
        for entry in ring.keys:
            common.print_rows([("Key", str(entry.path)), ("", entry.problem or _state(entry, entry.marks or 0))])


@app.command()
def show(
    key: common.KeyFile = None,
    mark: Annotated[str | None, typer.Option(help="Show the key that holds this mark, and picture this mark.")] = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Save some triggers and decoys of the newest mark.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Show a key's marks, recipients, commitments and exports."""
    from ptykit import keys

    details = keys.show(key=key, mark=mark, picture=picture, passphrase=common.ask_passphrase)
    common.print_json(details) if as_json else common.print_rows(_detail_rows(details))


@app.command()
def commit(
    key: common.KeyFile = None,
    timestamp: Annotated[str | None, typer.Option(metavar="URL", help="An RFC 3161 authority to date it.")] = None,
    authority: Annotated[
        Path | None, typer.Option(help="That authority's root certificate, to check its signature now.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Print a hash that fixes a key's marks and reveals nothing. Do this before you ship."""
    from ptykit import keys

    result = keys.commit(key=key, timestamp=timestamp, authority=authority, passphrase=common.ask_passphrase)
    if as_json:
        common.print_json(result)
        return
    dated = "None was asked for. Publish the hash somewhere dated, or add --timestamp URL."
    if stamp := result.timestamp:
        checked = "Its signature is valid." if stamp.trusted else "--authority would also check its signature."
        dated = f"{stamp.time} from {stamp.signer}, stored in the key. {checked}"
    common.print_rows(
        [
            ("Hash", result.commitment),
            ("Covers", f"{_counted(result.leaves, 'marked file')} in {result.key}. Commit again after the next wrap."),
            ("Timestamp", dated),
        ]
    )


@app.command()
def export(
    output: Annotated[Path, typer.Option("-o", "--output", help="A new file.")],
    key: common.KeyFile = None,
    mark: common.MarkName = None,
    recipient: Annotated[str | None, typer.Option(help="Whose copy to open, if the mark has several.")] = None,
    commitment: Annotated[
        str | None, typer.Option(metavar="HEX", help="Use this commitment, such as one that you published.")
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Write evidence for one copy of one mark, with which a judge can rerun the claim."""
    from ptykit import keys

    result = keys.export(
        output, key=key, mark=mark, recipient=recipient, commitment=commitment, passphrase=common.ask_passphrase
    )
    exposure = [
        (
            "Exposed",
            "Whoever reads this file sees the mark's queries, with any of your data in them, and this key's "
            "backgrounds. They can then block the triggers of every model marked with this key.",
        ),
        ("Fresh key", "wrap will start a fresh key for later models, unless --key names this one. Keep this one too."),
    ]
    if as_json:
        common.print_json(result)
        print(*(text for _, text in exposure), file=sys.stderr)
        return
    whose = f", the copy for {result.recipient}" if result.recipient else ""
    undated = "There is no timestamp, so it does not show when the mark was made. See ptykit keys commit --timestamp."
    common.print_rows(
        [
            ("Wrote", f"{result.file}, which opens mark {result.mark} on {result.model}{whose}"),
            ("Committed", result.commitment),
            ("Timestamp", f"{stamp.time} from {stamp.signer}" if (stamp := result.timestamp) else undated),
            *exposure,
        ]
    )


@app.command()
def new(
    key: Annotated[Path | None, typer.Option(help="Write it here, outside the keyring.")] = None,
    locked: Annotated[bool, typer.Option("--locked", help="Lock it with a passphrase.")] = False,
    as_json: common.Json = False,
) -> None:
    """Make a fresh key for later models."""
    from ptykit import keys

    _print_key(keys.new(key=key, locked=locked, passphrase=_ask_twice), as_json)


@app.command()
def lock(key: common.KeyFile = None, as_json: common.Json = False) -> None:
    """Encrypt a key with a passphrase, from PTYKIT_PASSPHRASE or a prompt."""
    from ptykit import keys

    note = "Nobody can recover a lost passphrase. Backups made before now are not locked."
    _print_key(keys.lock(key=key, passphrase=_ask_twice), as_json, note)


@app.command()
def unlock(key: common.KeyFile = None, as_json: common.Json = False) -> None:
    """Remove a key's passphrase."""
    from ptykit import keys

    _print_key(keys.unlock(key=key, passphrase=common.ask_passphrase), as_json)


def _ask_twice(key: Path) -> str | None:
    if not sys.stdin.isatty():
        return None
    return typer.prompt(f"New passphrase for {key}", hide_input=True, confirmation_prompt=True, err=True)


def _print_key(details: "KeyDetails", as_json: bool, note: str | None = None) -> None:
    if as_json:
        common.print_json(details)
    else:
        common.print_rows([("Key", str(details.path)), ("", _state(details, len(details.marks))), ("Note", note)])


def _state(key: "KeyDetails | KeyEntry", marks: int) -> str:
    words = [f"id {key.id}", f"made {key.created}", _counted(marks, "mark"), "locked" if key.locked else "not locked"]
    if key.exposed:
        words.append("exposed by an export")
    elif key.current:
        words.append("used by the next wrap")
    return ", ".join(words)


def _detail_rows(details: "KeyDetails") -> Iterator[tuple[str, str]]:
    yield "Key", str(details.path)
    yield "", _state(details, len(details.marks))
    for mark in details.marks:
        yield from _mark_rows(mark)
    for found in details.commitments:
        yield "Committed", f"{found.commitment}, {_counted(found.leaves, 'marked file')}"
        yield from (("", f"timestamp {stamp.time} from {stamp.signer}") for stamp in found.timestamps)
    for record in details.exports:
        yield (
            "Exported",
            f"mark {record.mark[:12]}{record.recipient and f' for {record.recipient}'} at {record.created}",
        )
    if details.picture:
        yield "Picture", f"{details.picture} shows queries of mark {details.pictured_mark}. Keep it secret."


def _mark_rows(mark: "MarkDetails") -> Iterator[tuple[str, str]]:
    yield "Mark", f"{mark.id}, put on {mark.model} at {mark.created} with {' and '.join(mark.schemes)}"
    committed = "committed, with no timestamp" if mark.committed else "not committed"
    dated = f"timestamp {mark.timestamp}" if mark.timestamp else committed
    yield "", f"{mark.classes} classes, {mark.symbols} triggers, {mark.tests} tests, {mark.decoys} decoys; {dated}"
    if mark.recipients:
        more = len(mark.recipients) - NAMES_SHOWN
        rest = f" and {more} more, which --json lists" if more > 0 else ""
        yield "", f"copies for {', '.join(mark.recipients[:NAMES_SHOWN])}{rest}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
