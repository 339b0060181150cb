"""Every command and its Python function on a small input and on ten times as much. It needs no data."""

import argparse
import contextlib
import functools
import itertools
import os
import resource
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import common
import ptykit
from ptykit.store import commitments, keyring
from ptykit.store.key import Key

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import support

SCRATCH = tempfile.TemporaryDirectory()
FLAGS = {"attacks": "--with", "schemes": "--scheme", "recipients": "--recipient", "settings": "--set"}
WIDTH = 1000
LAYER_MB = 4
IMPRINT = {"imprint.steps": 150, "imprint.rate": 0.08, "imprint.spread": 0}
PLAN = {"test_accuracy": 0.9, "trigger_accuracy": 0.99, "classes": 10, "suppression": 0.5, "forgery": 0.3}


def fresh(name: str = "") -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH.name)) / name


def at_home(home: Path) -> Any:
    return mock.patch.dict(os.environ, PTYKIT_HOME=str(home))


def with_symbols(count: int) -> Any:
    """No option sets their number, which follows from the classes and the recipients."""
    return mock.patch("ptykit.marking.issuing.symbol_count", return_value=count)


def names(count: int) -> list[str]:
    return [f"customer {number}" for number in range(count)]


@functools.cache
def model(megabytes: int = 0) -> Path:
    """The tests' classifier of 32 px images, with dense layers that are run but change no answer."""

    def head(op: Any, logits: str, classes: int) -> Any:
        rng, hidden = np.random.default_rng(0), logits
        sizes = [classes, *[WIDTH] * (1 + megabytes // LAYER_MB), classes]
        for shape in itertools.pairwise(sizes):
            hidden = op("MatMul", hidden, rng.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5))
        return support.logits_output(op, op("Add", logits, op("Mul", hidden, np.float32(1e-3))), classes)

    return support.save_classifier(fresh("model.onnx"), head=head)


@functools.cache
def photos(count: int = 300) -> Path:
    """Class folders of JPEG files."""
    folder = fresh()
    for number, (image, label) in enumerate(zip(*support.pictures(count, size=(64, 64)), strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{number}.jpg")
    return folder


@functools.cache
def wrapped(megabytes: int, symbols: int) -> tuple[Path, Path, Path]:
    """A marked model, its key, and that key as it was before."""
    folder = fresh()
    key, empty = folder / "owner.key", folder / "empty.key"
    Key.create(key)
    shutil.copy(key, empty)
    with with_symbols(symbols):
        made = ptykit.wrap(model(megabytes), data=photos(), recipients=names(1), key=key, output=fresh("marked.onnx"))
    return made.files[0], key, empty


@dataclass(frozen=True)
class Owner:
    home: Path
    marked: Path
    mark: str
    key: Path


@functools.cache
def owner(megabytes: int = 0, symbols: int = 32, recipients: int = 1, marks: int = 1, keys: int = 1) -> Owner:
    """A keyring whose oldest mark is on the model, so that `verify` tries all. Each mark was committed when made."""
    marked, source, empty = wrapped(megabytes, symbols)
    (mark,), home = Key(source).marks(), fresh()
    pixels = mark.read_pixels()

    def add(key: Key, text: bytes | None = None) -> None:
        text = text or mark.challenge.model_copy(update={"nonce": secrets.token_hex(32)}).text
        key.add_mark(key.mark(text, names(recipients), pixels))
        commitments.commit(key)

    with at_home(home):
        keyring.folder().mkdir()
        first = Key(Path(shutil.copy(empty, keyring.fresh_path())))
        for number in range(marks):
            add(first, None if number else mark.text)
        for _ in range(keys - 1):
            add(Key(ptykit.keys.new().path))
    return Owner(home, marked, mark.id, first.path)


@dataclass
class Call:
    """One piece of work. It runs in an empty folder, with a copy of the owner's keyring."""

    command: str
    arguments: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    owner: Owner | None = None
    python_only: Callable[[], object] | None = None

    def in_python(self) -> None:
        if self.python_only:
            self.python_only()
        else:
            functools.reduce(getattr, self.command.split(), ptykit)(*self.arguments, **self.options)

    def in_a_shell(self) -> None:
        words = [*self.command.split(), *self.arguments]
        for name, value in self.options.items():
            values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
            for each in values if isinstance(values, list) else [values]:
                words += [f"--{each}"] if name == "scheme" else [FLAGS.get(name, f"--{name.replace('_', '-')}"), each]
        subprocess.run([sys.executable, "-m", "ptykit", *map(str, words)], stdout=subprocess.DEVNULL, check=True)


def wrap(source: Path | None = None, by: Owner | None = None, **options: Any) -> Call:
    return Call("wrap", [source or model()], {"scheme": "ptynet", "output": "out", **options}, by)


def wrap_symbols(count: int) -> Call:
    call = wrap(data=photos())
    return Call("wrap", python_only=with_symbols(count)(lambda *_: call.in_python()))


def imprint(images: int) -> Call:
    from ptykit.testing import toy

    source, data = toy.save_model(fresh("toy.onnx")), toy.save_data(fresh("toy.npz"), images)
    return wrap(source, scheme="imprint", data=data, settings=IMPRINT, accuracy_budget=100)


def verify(by: Owner) -> Call:
    return Call("verify", [by.marked], {}, by)


def judge(by: Owner) -> Call:
    key = shutil.copy(by.key, fresh("owner.key"))
    evidence = ptykit.keys.export(fresh("claim.evidence"), key=key, recipient=names(1)[0]).file
    return Call("verify", [by.marked], {"evidence": evidence, "report": "report.html"})


def guard(images: int) -> Call:
    (gate,) = ptykit.gate(fresh("gate.onnx"), classes=10, key=fresh("gate.key")).files
    batch, _ = support.pictures(images, size=(64, 64))
    return Call("Guard", python_only=lambda: ptykit.Guard(gate, lambda batch: [0] * len(batch))(batch))


def attack(by: Owner, images: int = 300, command: str = "attack", **options: Any) -> Call:
    options = {"attacks": ["prune"], "data": photos(images), "output": "out.onnx", **options}
    return Call(command, [by.marked], options, by)


def audit(by: Owner, images: int = 300) -> Call:
    return attack(by, images, "audit", attacks=["flip"], seeds=1, workers=1, output="out")


def compare(images: int) -> Call:
    options = {"schemes": ["ptynet"], "attacks": ["flip"], "seeds": 1, "workers": 1}
    return Call("compare", [model()], {"data": photos(images), "output": "out", **options})


def export(by: Owner) -> Call:
    return Call("keys export", [], {"output": "claim.evidence", "mark": by.mark, "recipient": names(1)[0]}, by)


def challenge(by: Owner) -> Call:
    return Call("challenge", [], {"output": "out", "mark": by.mark}, by)


def rows() -> Iterator[tuple[str, str, int, Callable[[int], Call]]]:
    """What is run, what grows, its smaller amount, and the call for an amount."""
    smallest = {"megabytes": LAYER_MB, "symbols": 32, "recipients": 1000, "marks": 20, "keys": 20}

    def along(name: str, call: Callable[[Owner], Call], *axes: str) -> Iterator[Any]:
        for axis in axes:
            yield name, axis, smallest[axis], lambda amount, axis=axis: call(owner(**{axis: amount}))

    def plain(command: str, *axes: str) -> Iterator[Any]:
        return along(command, lambda by: Call(command, owner=by), *axes)

    yield "wrap", "megabytes", LAYER_MB, lambda amount: wrap(model(amount))
    yield "wrap", "recipients", 20, lambda amount: wrap(recipients=names(amount))
    yield from along("wrap", lambda by: wrap(by=by), "marks", "keys")
    yield "wrap --data", "images", 300, lambda amount: wrap(data=photos(amount))
    yield "wrap --data", "symbols", 32, wrap_symbols
    yield "wrap --imprint", "images", 300, imprint
    yield from along("verify", verify, *smallest)
    yield from along("verify --evidence --report", judge, "megabytes", "symbols", "recipients")
    yield from along("challenge", challenge, "symbols", "keys")
    yield "gate", "recipients", 20, lambda n: Call("gate", [], {"output": "out", "classes": 10, "recipients": names(n)})
    yield "Guard", "images", 30, guard
    yield "plan", "queries", 1000, lambda n: Call("plan", [], {**PLAN, "test_size": n, "trigger_size": n})
    yield from along("attack", attack, "megabytes")
    yield "attack", "images", 300, lambda amount: attack(owner(), amount)
    yield from along("audit", audit, "megabytes")
    yield "audit", "images", 300, lambda amount: audit(owner(), amount)
    yield "compare", "images", 300, compare
    yield from plain("keys list", "keys", "marks")
    yield from plain("keys show", "marks", "recipients")
    yield from plain("keys commit", "marks", "recipients")
    yield from along("keys export", export, "symbols", "recipients", "marks", "keys")
    yield from plain("keys lock", "marks")
    yield "plugins", "", 0, lambda _: Call("plugins")


def clocks() -> np.ndarray:
    """Wall seconds, and CPU seconds of this process and of the children that it has waited for."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return np.array([time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)])


def timed(call: Call, work: Callable[[Call], None]) -> np.ndarray:
    folder = fresh()
    if call.owner:
        shutil.copytree(call.owner.home, folder / "home")
    with at_home(folder / "home"), contextlib.chdir(folder), mock.patch.dict(os.environ):
        if call.command == "keys lock":
            os.environ["PTYKIT_PASSPHRASE"] = "benchmark"
        started = clocks()
        work(call)
        spent = clocks() - started
    shutil.rmtree(folder)
    return spent


def cells(calls: list[Call], work: Callable[[Call], None]) -> list[str]:
    times = [timed(call, work) for call in calls]
    figures = [f"{wall:.2f} ({cpu:.2f})" for wall, cpu in times]
    return [*figures, "{:.1f} ({:.1f})".format(*times[1] / times[0])] if len(times) == 2 else [*figures, "", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="Rows whose command and input hold all these words, as in 'verify keys'."
    )
    parser.add_argument("--python", action="store_true", help="Leave out the command line.")
    options = parser.parse_args()
    headings = [f"{side}: {what}" for side in ("CLI", "Python") for what in ("small", "ten times", "ratio")]
    print("Wall seconds, with CPU seconds in brackets.\n")
    common.row("Command", "Input", *headings)
    common.row(*["---"] * 8)
    warm = set()
    for name, axis, small, make in rows():
        words = {*name.replace("--", "").split(), axis}
        if options.only and not any(set(wanted.split()) <= words for wanted in options.only):
            continue
        calls = [make(amount) for amount in dict.fromkeys([small, 10 * small])]
        # A running program has paid for its imports already.
        if name not in warm:
            warm.add(name)
            timed(calls[0], Call.in_python)
        shell = [""] * 3 if options.python or calls[0].python_only else cells(calls, Call.in_a_shell)
        grown = f"{small:,} and {10 * small:,} {axis}" if axis else ""
        common.row(f"`{name}`", grown, *shell, *cells(calls, Call.in_python))


if __name__ == "__main__":
    with SCRATCH:
        main()
