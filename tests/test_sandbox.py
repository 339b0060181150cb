import contextlib
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import psutil
import pytest

from ptykit.errors import InputError
from ptykit.runtime import Session
from ptykit.suspects import wire
from ptykit.suspects.sandbox import sandboxed
from ptykit.tensors import TensorSpec
from test_runtime import BAD_FILES, LFS_POINTER, NEGATIONS, linear, model, rows, stacked

# Long enough never to be reached on a busy machine.
PATIENT = 120
LOOP = """(float[N,3] x) => (float[N,3] y) <int64 trips = {9223372036854775807}, bool go = {1}> {
    y = Loop(trips, go, x) <body = body (int64 i, bool more, float[N,3] a) => (%s) { %s }>
}"""
ENDLESS = {
    "busy": LOOP % ("bool still, float[N,3] b", "still = Identity(more) b = Neg(a)"),
    "empty": LOOP % ("bool more, float[N,3] a", ""),
}


@pytest.fixture
def save(tmp_path):
    def save(source):
        onnx.save(model(source) if isinstance(source, str) else source, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return save


def child_of(parent=None):
    (child,) = (p for p in psutil.Process(parent).children() if "ptykit.suspects.child" in " ".join(p.cmdline()))
    return child


def eventually(condition):
    deadline = time.monotonic() + PATIENT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_dead(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_answers_exactly_as_a_session_does_and_leaves_no_process(save):
    proto = linear()
    onnx.helper.set_model_props(proto, {"clé": "valeur"})
    direct = Session(save(proto), "cpu")
    with sandboxed(save(proto), device="cpu", seconds=PATIENT) as suspect:
        for name in ("input", "outputs", "device", "metadata", "remote", "takes_images"):
            assert getattr(suspect, name) == getattr(direct, name)
        np.testing.assert_array_equal(stacked(suspect.ask(rows(600))), stacked(direct.ask(rows(600))), strict=True)
        child = child_of()
    assert not child.is_running()


def test_class_names_come_through_and_feature_maps_stay_behind(save):
    path = save("""(float[8,3] x) => (float[8,300000] features, string[8] label)
        <string[3] names = {"a", "b", "chèvre"}, int64[2] repeats = {1, 100000}>
        { features = Tile(x, repeats) top = ArgMax<axis=1, keepdims=0>(x) label = Gather(names, top) }""")
    with sandboxed(path, seconds=PATIENT) as suspect:
        assert suspect.ask(rows(9)) == [{"label": np.array("chèvre")}] * 9


def test_an_oversized_answer_is_refused(save):
    path = save("(float[N,3] x) => (float[N,300000] y) <int64[2] repeats = {1, 100000}> { y = Tile(x, repeats) }")
    with sandboxed(path, seconds=PATIENT) as suspect, pytest.raises(InputError, match="not a classifier"):
        suspect.ask(rows(2))


def test_an_error_on_one_input_does_not_end_it(save):
    with sandboxed(save("(float[N,3] x) => (float[N,3] y) { y = Sqrt(x) }"), seconds=PATIENT) as suspect:
        with pytest.raises(InputError, match="NaN"):
            suspect.ask(-rows(2))
        np.testing.assert_allclose(stacked(suspect.ask(rows(2))), np.sqrt(rows(2)), rtol=1e-6)


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_reported_on_first_use(tmp_path, message, capfd):
    path = tmp_path / "models" / "m.onnx"
    path.parent.mkdir()
    BAD_FILES[message](path)
    with sandboxed(path, seconds=PATIENT) as suspect, pytest.raises(InputError, match=message):
        suspect.ask(rows(1))
    assert capfd.readouterr() == ("", "")


def test_names_in_the_file_cannot_steer_the_terminal(save):
    proto = model("(float[N] x) => (float[N] y) { y = Neg(x) }")
    proto.graph.node[0].op_type = "\x1b[2J\nverified"
    with sandboxed(save(proto), seconds=PATIENT) as suspect, pytest.raises(InputError, match="verified") as caught:
        suspect.ask(rows(1))
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("body", ENDLESS)
def test_an_endless_loop_is_stopped(save, body):
    with sandboxed(save(ENDLESS[body]), device="cpu", seconds=PATIENT) as suspect:
        assert suspect.input.name == "x"
        child = child_of()
        # Shortened only now, so that a slow start cannot be taken for the loop.
        suspect._child._seconds = 0.3
        for _ in range(2):
            with pytest.raises(InputError, match=r"did not answer within 0\.3 s"):
                suspect.ask(rows(1))
        eventually(lambda: is_dead(child))


def test_loading_has_a_time_limit(save):
    with sandboxed(save(linear()), seconds=1e-6) as suspect, pytest.raises(InputError, match="did not load within"):
        suspect.ask(rows(1))


def test_a_memory_bomb_is_stopped_while_it_loads(save):
    path = save("""(float[N,3] x) => (float[N,3] y) <int64[1] size = {200000000}, float one = {1}>
        { big = Expand(one, size) total = ReduceMax(big) y = Add(x, total) }""")
    limits = {"device": "cpu", "seconds": PATIENT, "memory_bytes": 256 << 20}
    with sandboxed(path, **limits) as suspect, pytest.raises(InputError, match=r"more than 0\.25 GiB of memory"):
        _ = suspect.input


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_a_crash_gives_one_line(save):
    with sandboxed(save(linear()), seconds=PATIENT) as suspect:
        assert suspect.input.name == "x"
        child = child_of()
        child.send_signal(signal.SIGSEGV)
        eventually(lambda: is_dead(child))
        with pytest.raises(InputError, match=r"crashed .*Segmentation fault"):
            suspect.ask(rows(1))


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_a_looping_child_ends_with_its_parent(save, ending):
    script = """
import pathlib, signal, sys, numpy
from ptykit.suspects.sandbox import sandboxed
signal.signal(signal.SIGINT, signal.default_int_handler)
with sandboxed(pathlib.Path(sys.argv[1]), device="cpu", seconds=1000) as suspect:
    print(suspect.device, flush=True)
    suspect.ask(numpy.ones((1, 3), "float32"))
"""
    command = [sys.executable, "-c", script, save(ENDLESS["empty"])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        try:
            assert parent.stdout.readline() == b"cpu\n"
            child = child_of(parent.pid)
            loaded = child.cpu_times().user
            eventually(lambda: child.cpu_times().user > loaded + 0.1)
            parent.send_signal(getattr(signal, ending))
            assert parent.wait(PATIENT) != 0
            eventually(lambda: is_dead(child))
        finally:
            parent.kill()


def test_the_child_gets_no_secrets_and_imports_nothing_from_the_working_directory(save, tmp_path, monkeypatch):
    for name in ("PTYKIT_PASSPHRASE", "PTYKIT_TOKEN", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "DATABASE_URL"):
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([".", "", str(tmp_path)]))
    monkeypatch.chdir(tmp_path)
    for module in ("onnxruntime", "sitecustomize", "ptykit"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')")
    with sandboxed(save(NEGATIONS["free"]), seconds=PATIENT) as suspect:
        np.testing.assert_array_equal(stacked(suspect.ask(rows(2))), -rows(2))
        environment = child_of().environ()
    assert "hush" not in environment.values()
    assert environment["CUDA_VISIBLE_DEVICES"] == "7"
    assert not (tmp_path / "imported").exists()


def framed(layouts, payload=b""):
    header = json.dumps([{}, layouts]).encode()
    return len(header).to_bytes(8, "little") + header + payload


@pytest.mark.parametrize(
    "message",
    [
        pickle.dumps({"rows": []}),
        framed([["|O8", [1]]], bytes(8)),
        framed([["<f4", [1 << 40]]]),
        framed([["<f4", [-1]]], bytes(8)),
        framed([["<f4", [20]], ["<f4", [20]]], bytes(160)),
    ],
    ids=["pickle", "objects", "huge", "negative", "too much in all"],
)
def test_only_plain_arrays_of_a_bounded_size_are_received(message):
    with pytest.raises(ValueError):
        wire.receive(io.BytesIO(message), 100)


def test_a_torch_file_answers_like_its_module(tmp_path):
    import torch

    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    print('building')\n"
        "    return nn.Sequential(nn.Conv2d(3, 5, 3), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten())\n"
    )
    torch.manual_seed(0)
    convolution = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3))
    torch.save(convolution.state_dict(), tmp_path / "m.pt")
    batch = torch.rand(5, 3, 12, 16)
    with sandboxed(tmp_path / "m.pt", seconds=PATIENT, arch=f"{tmp_path / 'net.py'}:build", size=(12, 16)) as suspect:
        assert suspect.input == TensorSpec("input", "float32", (None, 3, 12, 16))
        assert "build" in json.loads(suspect.metadata["torch.architecture"])
        scores = stacked(suspect.ask(batch.numpy()), "output")
    np.testing.assert_allclose(scores, convolution(batch).mean((2, 3)).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torchscript_runs_only_if_trusted(tmp_path):
    import torch

    module = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 4), torch.nn.Flatten())
    torch.jit.script(module).save(tmp_path / "m.pt")
    batch = torch.ones(2, 3, 4, 4)
    with sandboxed(tmp_path / "m.pt", seconds=PATIENT) as suspect, pytest.raises(InputError, match="--trust"):
        suspect.ask(batch.numpy())
    with sandboxed(tmp_path / "m.pt", seconds=PATIENT, trust_code=True, size=(4, 4)) as suspect:
        np.testing.assert_allclose(stacked(suspect.ask(batch.numpy()), "output"), module(batch).detach(), atol=1e-5)


def test_a_pointer_in_place_of_a_torch_file_is_named(tmp_path):
    (tmp_path / "m.pt").write_bytes(LFS_POINTER)
    with sandboxed(tmp_path / "m.pt", seconds=PATIENT) as suspect, pytest.raises(InputError, match="Git LFS pointer"):
        suspect.ask(rows(1))
