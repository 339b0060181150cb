"""Signals, full disks and commands that run at once. benchmarks/faults.py does the same at random moments."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import ptykit
import support
from cases import entries_of
from ptykit import InputError, files
from ptykit.auditing import workers
from ptykit.auditing.trials import Run, Trial
from ptykit.store import keyring

PHRASE = "correct horse"
SIGNALLED_AT_RENAME = """
import os, sys
from ptykit.cli import main
number, victim, *arguments = sys.argv[1:]
def hook(event, details):
    if event in ("os.rename", "os.link") and str(details[1]).endswith(victim):
        os.kill(os.getpid(), int(number))
sys.addaudithook(hook)
main(arguments)
"""


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parent)


def drafts(folder):
    return sorted(folder.rglob(files.STAGING_GLOB))


@pytest.fixture(scope="module")
def marked_key(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    return ptykit.wrap(support.save_classifier(folder / "model.onnx"), key=folder / "owner.key").key.read_bytes()


@pytest.fixture
def key(marked_key, home, monkeypatch):
    monkeypatch.setenv("PTYKIT_PASSPHRASE", PHRASE)
    (path := home / "keys" / "key-1.key").parent.mkdir(parents=True)
    path.write_bytes(marked_key)
    return path


class TestStaging:
    def test_it_is_private_and_only_abandoned_ones_are_swept(self, tmp_path):
        (tmp_path / ".ptykit-0123456789abcdef.part" / "host").mkdir(parents=True)
        (tmp_path / ".ptykit-fedcba9876543210.lock").touch()
        (tmp_path / ".ptykit-notes.part").mkdir()
        with files.staging(tmp_path) as first:
            with files.staging(tmp_path):
                assert first.stat().st_mode & 0o777 == 0o700
            assert drafts(tmp_path) == [first.with_suffix(".lock"), first]
        assert [path.name for path in tmp_path.iterdir()] == [".ptykit-notes.part"]

    def test_a_disk_without_locks_is_written_and_never_swept(self, tmp_path, monkeypatch):
        def refuse(*_):
            raise OSError(errno.ENOLCK, "No locks available")

        monkeypatch.setattr("fcntl.flock", refuse)
        with files.staging(tmp_path) as first, files.atomic_write(tmp_path / "file") as stream:
            stream.write(b"whole")
            assert first.is_dir()
        assert list(tmp_path.iterdir()) == [tmp_path / "file"]

    def test_it_leaves_sigterm_as_it_found_it(self, tmp_path):
        for handler in print, signal.SIG_DFL:
            signal.signal(signal.SIGTERM, handler)
            with files.staging(tmp_path):
                assert (signal.getsignal(signal.SIGTERM) == handler) == (handler is print)
            assert signal.getsignal(signal.SIGTERM) == handler

    def test_an_old_model_never_meets_new_weights(self, tmp_path):
        for name in "model.onnx", "model.data":
            (tmp_path / name).write_text("old")
        with files.staging(tmp_path) as folder, pytest.raises(FileNotFoundError):
            (folder / "model.data").write_text("new")
            files.publish([folder / "model.data", folder / "model.onnx"], tmp_path)
        assert list(tmp_path.iterdir()) == [tmp_path / "model.data"]

    def test_a_name_that_was_taken_meanwhile_can_be_refused(self, tmp_path):
        slow, quick = (files.atomic_write(tmp_path / "file", overwrite=False) for _ in range(2))
        with pytest.raises(FileExistsError), slow, quick as stream:
            stream.write(b"first")
        assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "first")]


@pytest.mark.parametrize(
    ("number", "victim", "command"),
    [
        (signal.SIGKILL, "marked.onnx", "wrap"),
        (signal.SIGTERM, "marked.onnx", "wrap"),
        (signal.SIGKILL, "key-1.key", "lock"),
        (signal.SIGTERM, "key-1.key", "commit"),
    ],
)
def test_a_signal_at_the_last_moment_loses_and_leaves_nothing(key, model, tmp_path, cli, number, victim, command):
    before, output = entries_of(key), tmp_path / "marked.onnx"
    arguments = ["wrap", model, "--ptynet", "-o", output] if command == "wrap" else ["keys", command]
    process = python(SIGNALLED_AT_RENAME, int(number), victim, *arguments)
    process.communicate()
    assert process.returncode == -number and not output.exists()
    assert entries_of(key).items() >= before.items()
    assert bool(drafts(tmp_path)) == (number == signal.SIGKILL)
    if number == signal.SIGKILL:
        assert cli(*arguments).code == 0 and not drafts(tmp_path)


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("command", ["wrap", "new", "commit", "export", "show", "lock", "unlock"])
def test_a_full_disk_is_one_line_and_changes_nothing(key, model, tmp_path, cli, command):
    if command == "unlock":
        ptykit.keys.lock()
    arguments = {
        "wrap": ["wrap", model, "--ptynet"],
        "export": ["keys", "export", "-o", tmp_path / "claim.evidence"],
        "show": ["keys", "show", "--picture", tmp_path / "queries.png"],
    }.get(command, ["keys", command])

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size}

    before = contents()
    with files_of_at_most(100):
        run = cli(*arguments)
    assert (run.code, run.err.count("\n")) == (2, 1) and "cannot write" in run.err
    assert contents() == before and not drafts(tmp_path)


def test_new_keys_at_once_each_get_a_number():
    with ThreadPoolExecutor(6) as threads:
        made = list(threads.map(lambda _: ptykit.keys.new(), range(6)))
    assert len(keyring.paths()) == len({details.id for details in made}) == 6


def sleeping_trial(_, trial):
    """Stands in for a trial. It tells its process id, and sleeps for `seed` seconds."""
    os.write(1, b"%d\n" % os.getpid())
    time.sleep(trial.seed)
    return Run(trial.seed, skipped=str(os.getpid()))


def sleep_for(seconds):
    return Trial(None, seconds, "main", "all")


def wait_for_the_end_of(pid):
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


class TestWorkers:
    @pytest.fixture(autouse=True)
    def sleeping(self, monkeypatch):
        monkeypatch.setattr(workers, "run_trial", sleeping_trial)

    def test_an_endless_trial_is_stopped(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PTYKIT_TRIAL_SECONDS", "1")
        with workers.local_workers(None, 1, tmp_path) as submit:
            assert "stopped after 1 s" in str(submit(sleep_for(300)).exception())
        monkeypatch.setenv("PTYKIT_TRIAL_SECONDS", "1 h")
        with pytest.raises(InputError, match="whole number"), workers.local_workers(None, 1, tmp_path):
            pass

    def test_the_audit_goes_on_when_an_idle_worker_dies(self, tmp_path):
        with workers.local_workers(None, 1, tmp_path) as submit:
            os.kill(pid := int(submit(sleep_for(0)).result().skipped), signal.SIGKILL)
            wait_for_the_end_of(pid)
            assert "crashed" in str(submit(sleep_for(0)).exception())
            assert submit(sleep_for(0)).result().skipped

    def test_a_busy_worker_ends_with_its_killed_audit(self, tmp_path):
        code = """
import pathlib, sys
from test_faults import sleep_for, sleeping_trial, workers
workers.run_trial = sleeping_trial
with workers.local_workers(None, 1, pathlib.Path(sys.argv[1])) as submit:
    submit(sleep_for(300)).result()
"""
        with python(code, tmp_path) as audit:
            worker = int(audit.stdout.readline())
            audit.kill()
        wait_for_the_end_of(worker)
