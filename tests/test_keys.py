import io
import json
import os
import shutil
import stat
import subprocess
import sys
import termios
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import ptykit
import support
from cases import entries_of
from ptykit import InputError, Verdict
from ptykit.pictures import contact_sheet
from ptykit.store.key import Key

PHRASE = "corrèct horse"


def python(code, *arguments):
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.PIPE, text=True)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def secret_of(path):
    return json.loads(entries_of(path)["key.json"])["secret"]


def test_the_api_needs_only_a_bare_import():
    code = "import sys, ptykit; print(ptykit.keys.list().keys, 'torch' in sys.modules)"
    assert python(code).communicate()[0] == "() False\n"


def test_an_empty_keyring(cli, home):
    assert "no key" in cli("keys", "list").out
    assert cli("keys", "list", "--json").json["keys"] == []
    for command in "show", "commit", "lock", "unlock":
        run = cli("keys", command)
        assert run.code == 2 and "there is no key" in run.err
    assert not home.exists()


def test_list_and_show_tell_all_but_the_secret(cli, model, data, home):
    wrapped = ptykit.wrap(model, data=data, recipients=["Acme", "Bolt"])
    commitment = cli("keys", "commit", "--json").json["commitment"]
    shown = cli("keys", "show", "--json").json
    (mark,) = shown["marks"]
    assert (mark["id"], mark["recipients"], mark["committed"]) == (wrapped.mark, ["Acme", "Bolt"], True)
    assert shown["commitments"] == [{"commitment": commitment, "leaves": 2, "timestamps": []}]
    (entry,) = cli("keys", "list", "--json").json["keys"]
    assert (entry["id"], entry["marks"], entry["current"], entry["exposed"]) == (shown["id"], 1, True, False)

    text = "".join(cli("keys", name, *flag).out for name in ("list", "show", "commit") for flag in ([], ["--json"]))
    secrets = [secret_of(wrapped.key), *(copy.label_key.hex() for copy in Key(wrapped.key).marks()[0].copies)]
    assert "Acme, Bolt" in text and not any(secret in text for secret in secrets)
    assert (mode(wrapped.key), mode(home / "keys")) == (0o600, 0o700)


def test_a_commitment_changes_only_with_the_marks(model):
    key = ptykit.wrap(model).key
    first, stored = ptykit.keys.commit(), key.read_bytes()
    assert ptykit.keys.commit() == first and key.read_bytes() == stored
    ptykit.wrap(model)
    assert [mark.committed for mark in ptykit.keys.show().marks] == [True, False]
    assert ptykit.keys.commit().commitment != first.commitment


def test_the_picture(cli, model, data, tmp_path):
    plain, full = ptykit.wrap(model), ptykit.wrap(model, data=data)
    assert cli("keys", "show", "--picture", tmp_path / "both.png", "--json").json["pictured_mark"] == full.mark
    ptykit.keys.show(mark=plain.mark, picture=tmp_path / "alone.png")
    both, alone = (np.array(Image.open(tmp_path / name)) for name in ("both.png", "alone.png"))
    assert both.shape[1] == 2 * alone.shape[1] and mode(tmp_path / "both.png") == 0o600
    mark = Key(full.key).marks()[1]
    for left, role in (16, "s"), (16 + alone.shape[1], "d"):
        query = mark.queries()[mark.challenge.roles.index(role)]
        assert np.array_equal(both[36:196, left : left + 160], Image.fromarray(query).resize((160, 160)))
    assert cli("keys", "show", "--picture", full.key).code == 2 and len(Key(full.key).marks()) == 2


def test_sounds_are_pictured_as_spectrograms():
    tone = (8000 * np.sin(np.arange(8000) * np.pi / 4)).astype("<i2")
    challenge = SimpleNamespace(roles="s")
    sheet = Image.open(io.BytesIO(contact_sheet(SimpleNamespace(challenge=challenge, queries=lambda: tone[None]))))
    # An eighth of the sampling rate lies a quarter of the way up.
    assert np.array(sheet)[36:196, 96, 0].argmax() in (119, 120)


def test_a_new_key_serves_later_models_and_the_old_one_still_verifies(cli, model):
    old = ptykit.wrap(model)
    fresh = cli("keys", "new", "--json").json["path"]
    assert str(ptykit.wrap(model).key) == fresh != str(old.key)
    assert ptykit.verify(old.files[0]).key == str(old.key)
    assert [entry.current for entry in ptykit.keys.list().keys] == [False, True]
    assert ptykit.keys.show(mark=old.mark).path == old.key


@pytest.mark.parametrize("content", [b"", b"my thesis", b"PK\x05\x06" + bytes(18), b"ptykit-locked-1\n"])
def test_a_file_that_is_no_key_is_left_alone(cli, model, tmp_path, monkeypatch, content):
    monkeypatch.setenv("PTYKIT_PASSPHRASE", PHRASE)
    (tmp_path / "notes").write_bytes(content)
    commands = [["keys", name] for name in ("new", "show", "commit", "lock", "unlock")]
    commands += [["wrap", model, "--ptynet"], ["verify", model], ["keys", "export", "-o", tmp_path / "e"]]
    for command in commands:
        run = cli(*command, "--key", tmp_path / "notes")
        assert run.code == 2 and run.err.count("\n") == 1
    assert (tmp_path / "notes").read_bytes() == content
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "notes"]


def test_a_key_is_never_replaced(tmp_path):
    key = ptykit.keys.new(key=tmp_path / "k").path
    before = key.read_bytes()
    with pytest.raises(InputError, match="never replaces"):
        ptykit.keys.new(key=key)
    assert key.read_bytes() == before


def test_a_key_copied_alone_verifies_elsewhere(model, home, tmp_path, monkeypatch):
    wrapped = ptykit.wrap(model)
    (tmp_path / "elsewhere" / "keys").mkdir(parents=True)
    copy = shutil.copy(wrapped.key, tmp_path / "elsewhere" / "keys" / "backup.key")
    shutil.rmtree(home)
    model.unlink()
    assert ptykit.verify(wrapped.files[0], key=copy).verdict is Verdict.VERIFIED
    monkeypatch.setenv("PTYKIT_HOME", str(tmp_path / "elsewhere"))
    assert ptykit.verify(wrapped.files[0]).verdict is Verdict.VERIFIED
    assert ptykit.keys.show().path == copy


@pytest.mark.parametrize("locked", [False, True])
def test_wraps_at_once_lose_no_mark(model, tmp_path, monkeypatch, locked):
    if locked:
        monkeypatch.setenv("PTYKIT_PASSPHRASE", PHRASE)
        ptykit.keys.new(locked=True)
    code = """
import sys, time, pathlib, ptykit
wrap, output = ptykit.wrap, pathlib.Path(sys.argv[2])
output.with_suffix(".ready").touch()
while len(list(output.parent.glob("*.ready"))) < 3:
    time.sleep(0.005)
print(wrap(sys.argv[1], output=output).mark)
"""
    outputs = [tmp_path / f"{index}.onnx" for index in range(3)]
    marks = [process.communicate()[0].strip() for process in [python(code, model, output) for output in outputs]]
    assert [(entry.marks, entry.locked) for entry in ptykit.keys.list().keys] == [(3, locked)]
    for output, mark in zip(outputs, marks, strict=True):
        result = ptykit.verify(support.Answering(support.answers_of(output)))
        assert (result.verdict, result.mark.id) == (Verdict.VERIFIED, mark)


@pytest.mark.parametrize(("victim", "marks"), [("key-1.key", 1), ("second.onnx", 2)])
def test_a_killed_wrap_loses_nothing(model, tmp_path, home, victim, marks):
    first, second = ptykit.wrap(model), tmp_path / "second.onnx"
    code = """
import os, sys, ptykit
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]) == sys.argv[3] and os.kill(os.getpid(), 9))
ptykit.wrap(sys.argv[1], output=sys.argv[2])
"""
    process = python(code, model, second, first.key if victim.endswith(".key") else second)
    process.communicate()
    assert process.returncode == -9 and not second.exists()
    assert len(ptykit.keys.show().marks) == marks
    assert ptykit.verify(first.files[0]).verdict is Verdict.VERIFIED
    assert ptykit.wrap(model, output=second).key == first.key
    # The draft of a killed writer holds the secret in the clear.
    assert not list((home / "keys").glob(".*.part"))


def test_damage_never_hides_or_changes_a_mark(model, tmp_path):
    key, damaged = ptykit.wrap(model).key, tmp_path / "damaged.key"
    ptykit.wrap(model)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries_of(key).items():
            if name.endswith(".json"):
                archive.writestr(name, content)
    data, genuine = stream.getvalue(), [(mark.text, mark.copies) for mark in Key(key).marks()]
    secret = secret_of(key)
    directory = data.index(b"PK\x01\x02")
    for place in [*range(0, directory, 11), *range(directory, len(data))]:
        for flip in 1, 0x80:
            damaged.write_bytes(data[:place] + bytes([data[place] ^ flip]) + data[place + 1 :])
            try:
                assert [(mark.text, mark.copies) for mark in Key(damaged).marks()] == genuine, place
            except InputError as error:
                assert secret not in str(error)


def test_a_damaged_key_is_reported_and_clears_nobody(cli, model):
    first = ptykit.wrap(model)
    first.key.write_bytes(damaged := first.key.read_bytes()[:-30])
    assert "restore it from a backup" in cli("wrap", model, "--ptynet").err
    assert "damaged" in cli("keys", "list").out
    ptykit.keys.new()
    ptykit.wrap(model)
    assert ptykit.verify(first.files[0]).verdict is Verdict.INCONCLUSIVE
    with pytest.raises(InputError, match="--mark"):
        ptykit.keys.export(model.with_name("e"))
    assert first.key.read_bytes() == damaged


def test_a_newer_format_asks_for_an_upgrade(model, tmp_path):
    with zipfile.ZipFile(tmp_path / "plain", "w") as archive:
        archive.writestr("key.json", '{"format": "ptykit-key", "version": 3, "seed": "?"}')
    (tmp_path / "locked").write_bytes(b"ptykit-locked-2\n" + bytes(100))
    for name in "plain", "locked":
        with pytest.raises(InputError, match="upgrade ptykit"):
            ptykit.wrap(model, key=tmp_path / name)


def test_a_locked_key_does_everything_and_stays_locked(cli, model, tmp_path, monkeypatch):
    first = ptykit.wrap(model)
    assert "needs a passphrase" in cli("keys", "lock").err
    monkeypatch.setenv("PTYKIT_PASSPHRASE", PHRASE)
    assert cli("keys", "lock").code == 0 and "already locked" in cli("keys", "lock").err
    second = ptykit.wrap(model)
    assert ptykit.verify(first.files[0]).verdict is Verdict.VERIFIED
    assert ptykit.keys.commit().leaves == 2
    file = ptykit.keys.export(tmp_path / "e", mark=second.mark).file
    assert b"key.json" not in first.key.read_bytes() and mode(first.key) == 0o600

    monkeypatch.delenv("PTYKIT_PASSPHRASE")
    assert ptykit.verify(second.files[0], evidence=file).verdict is Verdict.VERIFIED
    assert "is locked" in cli("verify", first.files[0]).err and "is locked" in cli("keys", "list").out
    fresh = ptykit.wrap(model, passphrase=lambda path: PHRASE).key
    assert fresh != first.key and ptykit.keys.show(passphrase=PHRASE).locked


def test_unlocking_restores_the_key_and_a_wrong_passphrase_changes_nothing(model):
    key = ptykit.wrap(model).key
    plain = key.read_bytes()
    ptykit.keys.lock(passphrase=PHRASE)
    locked = key.read_bytes()
    for attempt in ptykit.keys.unlock, ptykit.keys.commit, lambda passphrase: ptykit.wrap(model, passphrase=passphrase):
        with pytest.raises(InputError, match="does not open"):
            attempt(passphrase="wrong")
    assert key.read_bytes() == locked
    assert not ptykit.keys.unlock(passphrase="corre\u0300ct horse").locked
    assert key.read_bytes() == plain and mode(key) == 0o600


def test_a_terminal_asks_twice_and_echoes_nothing():
    ptykit.keys.new()
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([sys.executable, "-m", "ptykit", "keys", "lock"], start_new_session=True, **streams)
    os.close(theirs)
    screen = b""
    for prompt, typed in (b"New pass", "one"), (b"Repeat", "typo"), (b"New pass", PHRASE), (b"Repeat", PHRASE):
        start = len(screen)
        while prompt not in screen[start:] or not screen.endswith(b" ") or b":" not in screen[start:]:
            screen += os.read(ours, 1000)
        # The prompt may appear before echo is turned off, which also discards what was typed.
        while termios.tcgetattr(ours)[3] & termios.ECHO:
            assert process.poll() is None
        os.write(ours, f"{typed}\n".encode())
    assert process.wait(60) == 0
    screen += os.read(ours, 1000)
    os.close(ours)
    assert PHRASE.encode() not in screen and ptykit.keys.show(passphrase=PHRASE).locked
