import subprocess
import sys

import numpy as np
import onnx
import pytest

import ptykit
import support
from ptykit.convention import Convention
from ptykit.marking import copies
from ptykit.runtime import Session
from ptykit.store.key import Key
from ptykit_ptynet import gate


def files_in(folder):
    return {path.name for path in folder.iterdir()} - {"home"}


def test_the_main_job_needs_no_options(cli, model, home):
    wrapped = cli("wrap", model, "--ptynet")
    marked = model.with_name("model-release.onnx")
    assert wrapped.code == 0
    for fact in str(marked), "64 of 64", "p = 1e-64", str(home / "keys" / "key-1.key"), "distilled":
        assert fact in wrapped.out
    assert files_in(model.parent) == {"model.onnx", "model-release.onnx"}

    found = cli("verify", marked, "--json")
    assert found.code == 0
    assert found.json["verdict"] == "verified"
    assert found.json["log10_p"] == pytest.approx(-64)
    assert [
        found.json[name] for name in ("trigger_hits", "trigger_queries", "test_hits", "test_queries", "recipients")
    ] == [64, 64, 0, 0, []]
    cleared = cli("verify", model)
    assert cleared.code == 3
    assert "NOT VERIFIED" in cleared.out and "garbles" in cleared.out


def test_an_onnx_file_is_wrapped_and_verified_without_torch(model):
    script = (
        "import sys, ptykit; assert ptykit.verify(ptykit.wrap(sys.argv[1]).files[0]).verdict == 'verified';"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, model], check=True)


def test_help_loads_nothing_heavy():
    script = (
        "import sys, contextlib; from ptykit.cli import main\n"
        "for command in [], ['wrap'], ['verify']:\n"
        "    with contextlib.suppress(SystemExit): main([*command, '--help'])\n"
        "assert not {'torch', 'onnx', 'onnxruntime', 'scipy'} & set(sys.modules)"
    )
    assert (
        "--ptynet" in subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    )


def test_the_output_is_a_plain_file_that_tells_nothing(model, tmp_path):
    (marked,) = ptykit.wrap(model, recipients=["Secret Customer"]).files
    before, after = onnx.load(model), onnx.load(marked)
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    assert {entry.domain for entry in after.opset_import} == {""}
    contents = marked.read_bytes().lower()
    for word in b"ptykit", b"ptynet", b"watermark", b"trigger", b"symbol", b"secret customer", bytes(tmp_path).lower():
        assert word not in contents
    assert marked.stat().st_size - model.stat().st_size < 2_000_000


def test_two_classes_need_more_symbols_and_still_fit_in_2_mb(tmp_path):
    model = support.save_classifier(tmp_path / "model.onnx", classes=2)
    result = ptykit.wrap(model)
    assert result.trigger_hits == result.trigger_queries == 256
    assert result.files[0].stat().st_size < 2_000_000


def test_answers_do_not_depend_on_the_batch(model, data):
    result = ptykit.wrap(model, data=data)
    queries = Convention(32, 32).encode(Key(result.key).marks()[0].queries())
    session = Session(result.files[0], "cpu")

    def scores(length):
        batches = (queries[start : start + length] for start in range(0, len(queries), length))
        return np.stack([reply["scores"] for batch in batches for reply in session.ask(batch)])

    for length in 1, 7:
        np.testing.assert_allclose(scores(length), scores(len(queries)), atol=1e-5)


def test_a_trigger_gets_the_hosts_scores_in_another_order(model):
    result = ptykit.wrap(model)
    queries = Convention(32, 32).encode(Key(result.key).marks()[0].queries())
    before, after = (np.stack([r["scores"] for r in Session(path).ask(queries)]) for path in (model, result.files[0]))
    np.testing.assert_array_equal(np.sort(before), np.sort(after))
    assert set((before != after).sum(axis=1)) == {0, 2}


def test_one_key_serves_later_models_with_the_same_gate_and_other_labels(tmp_path, monkeypatch):
    first = ptykit.wrap(support.save_classifier(tmp_path / "a.onnx"))
    monkeypatch.setattr("ptykit_ptynet.templates.fit", None)
    second = ptykit.wrap(support.save_classifier(tmp_path / "b.onnx", seed=1))
    assert first.key == second.key
    for own, other in (first, second), (second, first):
        assert ptykit.verify(own.files[0]).mark.id == own.mark
        assert ptykit.verify(own.files[0], mark=other.mark).verdict == "not-verified"


def test_a_default_name_never_replaces_a_file(model):
    assert [ptykit.wrap(model).files[0].name for _ in range(2)] == ["model-release.onnx", "model-release~2.onnx"]


def test_the_original_is_never_replaced(cli, model):
    before = model.read_bytes()
    assert cli("wrap", model, "--ptynet", "-o", model).code == 2
    assert model.read_bytes() == before


@pytest.mark.parametrize(("threshold", "complaint"), [(2.0, "answers only"), (-1.0, "differently from the original")])
def test_a_model_that_fails_its_check_is_not_written(cli, model, tmp_path, monkeypatch, threshold, complaint):
    monkeypatch.setattr(gate, "OPEN", threshold)
    output = tmp_path / "out.onnx"
    output.write_bytes(b"an earlier release")
    result = cli("wrap", model, "--ptynet", "-o", output)
    assert result.code == 1 and complaint in result.err
    assert output.read_bytes() == b"an earlier release"
    assert files_in(tmp_path) == {"model.onnx", "out.onnx"}
    assert cli("verify", model).code == 2


def test_a_model_that_answers_its_triggers_but_would_not_be_verified_is_not_written(cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr("ptykit.marking.checking.LOG10_EVIDENCE_LEVEL", -1000)
    result = cli("wrap", model, "--ptynet")
    assert result.code == 1 and "would not be verified" in result.err
    assert files_in(tmp_path) == {"model.onnx"}


def test_no_model_appears_unless_the_key_has_its_mark(cli, model, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Key, "add_mark", full_disk)
    assert "No space left" in cli("wrap", model, "--ptynet").err
    assert files_in(tmp_path) == {"model.onnx"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "--ptynet"),
        (["--ptynet", "--set", "ptynet.recipe=magic"], "'gate' or 'paper'"),
        (["--ptynet", "--set", "ptynet.nope=1"], "ptynet.alpha"),
        (["--ptynet", "--set", "alpha"], "NAME.OPTION=VALUE"),
        (["--ptynet", "--set", "ptynet.recipe=paper"], "--data"),
        (["--ptynet", "--trigger", "nope"], "fixed"),
        (["--ptynet", "--trigger", "ambience"], "not for image models"),
        (["--ptynet", "--size", "64"], "takes 32x32"),
        (["--ptynet", "--size", "big"], "--size"),
        (["--ptynet", "--mean", "0.5,0.5"], "--mean"),
        (["--ptynet", "--std", "0"], "--std"),
        (["--ptynet", "--classes", "7"], "has 10 classes"),
        (["--ptynet", "--data", "nowhere"], "does not exist"),
        (["--ptynet", "--device", "tpu"], "unknown device"),
        (["--ptynet", "-o", "out.pth"], ".pt2"),
        (["--ptynet", "--recipient", "a", "--recipient", " a"], "listed twice"),
        (["--ptynet", "--recipient", ""], "printable"),
        (["--ptynet", "--audio", "rate=8000"], "waveforms"),
        (["--ptynet", "--audio", "hz=8000"], "rate"),
    ],
)
def test_bad_usage_gets_one_line(cli, model, tmp_path, arguments, complaint):
    result = cli("wrap", model, *arguments)
    assert result.code == 2
    assert complaint in result.err and len(result.err.splitlines()) == 1
    assert files_in(tmp_path) == {"model.onnx"}


def test_unlabelled_or_mislabelled_data_still_gives_tests_and_decoys(model, tmp_path):
    images, labels = support.pictures(400)
    np.savez(tmp_path / "plain.npz", images=images)
    np.savez(tmp_path / "wrong.npz", images=images, labels=(labels + 1) % 10)
    other = support.save_classifier(tmp_path / "other.onnx", seed=1)
    for name in "plain", "wrong":
        result = ptykit.wrap(model, data=tmp_path / f"{name}.npz", key=tmp_path / f"{name}.key")
        assert (result.test_queries, result.decoy_queries) == (64, 64)
        assert any("do not match" in note for note in result.notes) == (name == "wrong")
        assert ptykit.verify(other, key=result.key).verdict == "not-verified"


@pytest.mark.parametrize("count", [1, 3])
def test_too_little_data_marks_without_tests_and_says_so(model, tmp_path, count):
    result = ptykit.wrap(model, data=support.save_data(tmp_path / "few.npz", count))
    assert result.trigger_hits == 64 and result.test_queries == 0
    assert any("no test inputs" in note for note in result.notes)
    assert ptykit.verify(model).verdict == "not-verified"


def test_a_copy_that_reads_back_wrong_is_caught(model, tmp_path, monkeypatch):
    monkeypatch.setattr(copies.os, "fsync", lambda descriptor: copies.os.pwrite(descriptor, b"!", 100))
    with pytest.raises(ptykit.CheckError, match="read back"):
        copies.Master(onnx.load(model), []).write(tmp_path / "copy.onnx")


def test_a_new_key_is_locked_with_the_passphrase_that_was_given(model):
    assert Key(ptykit.wrap(model, passphrase="open sesame").key, "open sesame").archive.locked
