"""Kill commands at random moments, fill their disk and run them at once, and count what is lost or left. POSIX only."""

import argparse
import contextlib
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

import psutil

import ptykit
from common import row, run
from ptykit.files import STAGING_GLOB, staging
from ptykit.marks import MOST_PIXEL_BYTES, Mark
from ptykit.store import commitments, evidence
from ptykit.store.key import Key

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="a small ONNX classifier")
parser.add_argument("images", type=Path, help="anything that --data takes")
parser.add_argument("--kills", type=int, default=20, help="for each command, half of them with SIGTERM")
parser.add_argument("--small-disk", type=Path, help="an empty file system of about 32 MB, which is filled to the brim")
parser.add_argument("--only", nargs="*", help="commands, such as wrap or 'keys lock'")
parser.add_argument("--crowds", type=int, default=1, help="how often to run nine commands at once")
parser.add_argument("--memory", action="store_true", help="also judge the heaviest evidence, which needs 8 GB")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
rng = random.Random(options.seed)

PHRASE = "correct horse"
MODEL, IMAGES = options.model.resolve(), options.images.resolve()
COMMANDS = {
    "wrap": ["wrap", MODEL, "--ptynet", "--recipient", "ann", "--recipient", "bob", "-o", "out"],
    "keys new": ["keys", "new"],
    "keys commit": ["keys", "commit"],
    "keys export": ["keys", "export", "-o", "out/claim.evidence"],
    "keys show": ["keys", "show", "--picture", "out/queries.png"],
    "keys lock": ["keys", "lock"],
    "keys unlock": ["keys", "unlock"],
    "audit": ["audit", "marked.onnx", "--data", IMAGES, "--with", "noise", "--seeds", 1, "--workers", 1, "-o", "out"],
}


class Site:
    """A keyring, an output folder and a temporary directory, for one try."""

    def __init__(self, template: Path, folder: Path, command: str) -> None:
        self.folder, self.command = Path(shutil.copytree(template, folder)), command
        self.keys, self.temporary = folder / "home" / "keys", folder / "temporary"
        self.temporary.mkdir()
        if command == "keys unlock":
            ptykit.keys.lock(key=self.keys / "key-1.key", passphrase=PHRASE)
        with zipfile.ZipFile(template / "home" / "keys" / "key-1.key") as entries:
            self.before = {name: entries.read(name) for name in entries.namelist()}

    def start(self, arguments: list | None = None) -> subprocess.Popen:
        paths = {"PTYKIT_HOME": str(self.keys.parent), "TMPDIR": str(self.temporary), "PTYKIT_PASSPHRASE": PHRASE}
        command = [sys.executable, "-m", "ptykit", *map(str, arguments or COMMANDS[self.command])]
        return subprocess.Popen(
            command, cwd=self.folder, env=os.environ | paths, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )

    def drafts(self) -> list[Path]:
        return [path for name in ("home/keys", "out", "temporary") for path in (self.folder / name).glob(STAGING_GLOB)]

    def faults(self) -> list[str]:
        """What no interruption may cause."""
        try:
            self._check()
        except (AssertionError, ptykit.InputError, ValueError, KeyError) as error:
            return [f"{type(error).__name__}: {error}"]
        return []

    def _check(self) -> None:
        keys = [Key(path, PHRASE) for path in sorted(self.keys.glob("*.key"))]
        with keys[0].archive.open() as entries:
            assert all(entries.read(name) == content for name, content in self.before.items()), "the key lost an entry"
        assert all(len(mark.queries()) for key in keys for mark in key.marks())
        for path in (self.folder / "out").rglob("[!.]*.*"):
            if path.parent.name.startswith("."):
                continue
            data = path.read_bytes()
            match path.suffix:
                case ".onnx":
                    result = ptykit.verify(path, key=keys[0].path, passphrase=PHRASE)
                    assert result.verdict is ptykit.Verdict.VERIFIED, f"{path.name} is not verified"
                case ".evidence":
                    evidence.unpack(data, path.name)
                    assert keys[0].exposed, "evidence was written from a key that does not count as exposed"
                case ".json":
                    json.loads(data)
                case ".png" | ".html":
                    assert b"IEND" in data[-12:] or b"</html>" in data[-12:], f"{path.name} is cut short"


def wait_for_writing(site: Site, process: subprocess.Popen) -> None:
    while process.poll() is None and not site.drafts():
        time.sleep(0.0002)


def kill(template: Path, root: Path, command: str) -> None:
    """Half the kills fall anywhere in the run, and half between the first write and the last."""
    site = Site(template, root / "timed", command)
    start, process, writing = time.perf_counter(), site.start(), []
    while process.poll() is None:
        if site.drafts():
            writing.append(time.perf_counter())
        time.sleep(0.0002)
    seconds, span = time.perf_counter() - start, writing[-1] - writing[0] if writing else 0
    assert process.returncode == 0 and not site.faults(), process.communicate()
    shutil.rmtree(site.folder)
    counts, faults = Counter[str](), []
    for number in range(options.kills):
        site, sent = Site(template, root / "killed", command), (signal.SIGKILL, signal.SIGTERM)[number % 2]
        process, children = site.start(), []
        if number % 4 < 2:
            wait_for_writing(site, process)
        time.sleep(rng.uniform(0, span if number % 4 < 2 else seconds))
        with contextlib.suppress(psutil.NoSuchProcess):
            children = psutil.Process(process.pid).children(recursive=True)
        counts["writing"] += bool(site.drafts())
        process.send_signal(sent)
        counts["killed"] += process.wait() == -sent
        if process.returncode not in (0, -sent):
            faults.append(f"exit code {process.returncode} after {sent.name}")
        faults += site.faults() + [f"process {pid} lives on" for pid in survivors(children)]
        counts[sent.name] += bool(drafts := site.drafts())
        for folder in {draft.parent for draft in drafts}:
            with staging(folder):
                pass
        faults += [f"{draft.name} was not swept" for draft in site.drafts()]
        shutil.rmtree(site.folder)
    row(command, options.kills, *(counts[name] for name in ("killed", "writing", "SIGKILL", "SIGTERM")), faults or 0)


def survivors(processes: list[psutil.Process]) -> list[int]:
    def lives(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 10
    while any(map(lives, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [process.pid for process in processes if lives(process)]


def fill(template: Path, disk: Path, command: str) -> None:
    """From no room at all, give it four times more until it succeeds."""
    refusals, faults, room = 0, [], 0
    while room < shutil.disk_usage(disk).total:
        site = Site(template, disk / "site", command)
        (site.folder / "filler").write_bytes(bytes(max(0, shutil.disk_usage(disk).free - room)))
        process = site.start()
        message = process.communicate()[1].decode()
        (site.folder / "filler").unlink()
        faults += site.faults() + [f"{draft.name} was left" for draft in site.drafts()]
        shutil.rmtree(site.folder)
        if process.returncode == 0:
            break
        if process.returncode != 2 or message.count("Error: ") != 1 or "Traceback" in message:
            faults.append(f"exit code {process.returncode}: {message.splitlines()[-1:]}")
        refusals, room = refusals + 1, 4 * room or 4096
    row(command, refusals, f"{room // 1024} KiB", faults or 0)


def crowd(template: Path, root: Path) -> None:
    """Every wrap that succeeds must leave its own file, whatever happens to the key meanwhile."""
    site, key = Site(template, root / "crowded", "wrap"), ["--key", "home/keys/key-1.key"]
    shutil.copy(MODEL, site.folder / "model.onnx")
    wraps = [["wrap", "model.onnx", "--ptynet", *key, "-o", "out"]] * 3
    others = [*(["keys", verb, *key] for verb in ("lock", "commit", "unlock")), *[["keys", "new"]] * 3]
    processes = [site.start(arguments) for arguments in wraps + others]
    errors = [process.communicate()[1].decode().strip() for process in processes]
    wrapped, faults = sum(process.returncode == 0 for process in processes[: len(wraps)]), site.faults()
    files = {hashlib.sha256(path.read_bytes()).digest() for path in (site.folder / "out").glob("*.onnx")}
    if len(files) != wrapped:
        faults.append(f"{wrapped} wraps left {len(files)} files")
    if len(list(site.keys.glob("*.key"))) != 4:
        faults.append("a new key is missing")
    refused = [error for error, process in zip(errors, processes, strict=True) if process.returncode]
    row(len(processes), refused or 0, faults or 0)
    shutil.rmtree(site.folder)


def heaviest_evidence(template: Path, root: Path) -> None:
    """Peak memory on the largest queries that the limits allow, with the most leaves."""
    (mark,) = Key(template / "home" / "keys" / "key-1.key").marks()
    pictures = json.loads(mark.text)["convention"] | {"height": 2048, "width": 2048, "dtype": "float64"}
    sounds = {"audio": {"rate": 192_000, "seconds": 30}, "samples": 30 * 192_000}
    others = [rng.randbytes(32) for _ in range(commitments.MOST_LEAVES - 1)]
    (sheet := root / "answers.csv").write_text("file,answer\nother.wav,1\n")
    for name, convention, size, suspect in (
        ("pictures", pictures, 3 * 2048**2, MODEL),
        ("sounds", sounds, 60 * 192_000, sheet),
    ):
        count, file = MOST_PIXEL_BYTES // size, root / "heavy.evidence"
        pixels = b"".join(bytes([number]) * size for number in range(count))
        fields = {"convention": convention, "roles": "s" * count, "expected": []}
        fields["queries_sha256"] = hashlib.sha256(pixels).hexdigest()
        heavy = Mark(json.dumps(json.loads(mark.text) | fields).encode(), mark.copies, pixels.__bytes__)
        leaves = commitments.Commitment.to([commitments.leaf(heavy, mark.copies[0]), *others])
        packed = evidence.pack(evidence.Evidence(heavy, leaves))
        # Bytes before a ZIP's first entry are allowed.
        for length in len(packed), evidence.MOST_FILE_BYTES:
            file.write_bytes(evidence.sealed(packed.rjust(length)))
            usage = run("verify", suspect, "--evidence", file, codes=(2, 3, 4))
            row(name, f"{length / 2**20:,.0f} MiB", usage.code, f"{usage.peak_bytes / 2**30:.2f} GiB")


with tempfile.TemporaryDirectory() as temporary:
    root = Path(temporary)
    template, chosen = root / "template", options.only or list(COMMANDS)
    ptykit.wrap(MODEL, data=IMAGES, key=template / "home" / "keys" / "key-1.key", output=template / "marked.onnx")
    if options.kills:
        row("Command", "Signals", "Ended by it", "While writing", "Drafts after SIGKILL", "After SIGTERM", "Faults")
        for name in chosen:
            kill(template, root, name)
    if options.small_disk:
        row("Command", "Refusals", "Room that sufficed", "Faults")
        for name in chosen:
            fill(template, options.small_disk, name)
    if options.crowds:
        row("Commands at once", "Refusals", "Faults")
        for _ in range(options.crowds):
            crowd(template, root)
    if options.memory:
        row("Queries", "File", "Exit code", "Peak memory")
        heaviest_evidence(template, root)
