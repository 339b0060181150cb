import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from ptykit import runtime
from ptykit.batching import chunks
from ptykit.errors import InputError
from ptykit.onnx_files import is_onnx, stored_bytes
from ptykit.runtime import Session
from ptykit.tensors import TensorSpec

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
WEIGHTS = np.random.default_rng(0).normal(size=(3, 400)).astype(np.float32)


def model(graph, ir=9, opset=18):
    return onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}, "ai.onnx.ml": 3]> g {graph}')


def session(graph, device="cpu"):
    return Session(model(graph).SerializeToString(), device)


def linear(**versions):
    proto = model("(float[N,3] x) => (float[N,400] y) { y = MatMul(x, w) }", **versions)
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return proto


def with_sidecar(path, location="weights.data"):
    onnx.save(linear(), path, save_as_external_data=True, location=location)
    return path.parent / location


def with_escaping_sidecar(path):
    with_sidecar(path).rename(path.parent.parent / "outside.data")
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../outside.data"
    path.write_bytes(proto.SerializeToString())


BAD_FILES = {
    "does not exist": lambda path: None,
    "is empty": lambda path: path.touch(),
    "is truncated or damaged": lambda path: path.write_bytes(linear().SerializeToString()[:900]),
    "is a web page": lambda path: path.write_text("\n\n<!DOCTYPE html><html><body>Sign in</body></html>"),
    "is not an ONNX model": lambda path: path.write_bytes(b"PK\x03\x04" + bytes(range(200))),
    r"m\.onnx is a Git LFS pointer": lambda path: path.write_bytes(LFS_POINTER),
    r"weights\.data, which is missing": lambda path: with_sidecar(path).unlink(),
    r"weights\.data is a Git LFS pointer": lambda path: with_sidecar(path).write_bytes(LFS_POINTER),
    r"weights file .* is truncated": lambda path: with_sidecar(path).write_bytes(bytes(100)),
    "outside its own folder": with_escaping_sidecar,
    "has ONNX IR version 99, but": lambda path: onnx.save(linear(ir=99), path),
    "uses opset 99, but": lambda path: onnx.save(linear(opset=99), path),
    r"needs 2 inputs \('a', 'b'\)": lambda path: onnx.save(
        model("(float[N,3] a, float[N,3] b) => (float[N,3] y) { y = Add(a, b) }"), path
    ),
    "cannot load .*Unheard": lambda path: onnx.save(model("(float[N] x) => (float[N] y) { y = Unheard(x) }"), path),
}


def rows(count):
    return np.arange(1, 3 * count + 1, dtype=np.float32).reshape(count, 3)


def stacked(replies, name="y"):
    return np.stack([reply[name] for reply in replies])


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_gives_one_line_that_names_the_cause(tmp_path, message, capfd):
    path = tmp_path / "models" / "m.onnx"
    path.parent.mkdir()
    BAD_FILES[message](path)
    with pytest.raises(InputError, match=message) as caught:
        Session(path)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_describes_the_model_and_ignores_inputs_that_are_weights():
    proto = linear()
    proto.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3, 400]))
    onnx.helper.set_model_props(proto, {"classes": "a,b"})
    opened = Session(proto.SerializeToString(), "cpu")
    assert opened.input == TensorSpec("x", "float32", (None, 3))
    assert opened.outputs == [TensorSpec("y", "float32", (None, 400))]
    assert (opened.device, opened.metadata) == ("cpu", {"classes": "a,b"})
    assert opened.ask(rows(0)) == []


NEGATIONS = {
    "free": "(float[N,3] x) => (float[N,3] y) { y = Neg(x) }",
    "fixed at 1": "(float[1,3] x) => (float[1,3] y) { y = Neg(x) }",
    "fixed at 8": "(float[8,3] x) => (float[8,3] y) { y = Neg(x) }",
    "fixed at 1, no batch axis": "(float[1,3] x) => (float[3] y) { n = Neg(x) y = Squeeze(n) }",
    "free, squeezed at 1": "(float[N,3] x) => (float[] y) { n = Neg(x) y = Squeeze(n) }",
    "rows run together": "(float[N,3] x) => (float[A,B] y) <int64[2] s = {1,-1}> { n = Neg(x) y = Reshape(n, s) }",
    "flattened": "(float[N,3] x) => (float[A] y) <int64[1] s = {-1}> { n = Neg(x) y = Reshape(n, s) }",
    "fails above 1": "(float[N,3] x) => (float[A,B] y) <int64[2] s = {1,3}> { n = Neg(x) y = Reshape(n, s) }",
    "fails at 1": "(float[N,3] x) => (float[A,B] y) { n = Neg(x) s = Squeeze(n) y = Transpose<perm=[0,1]>(s) }",
    "first row only": "(float[N,3] x) => (float[A,3] y) <int64[1] i = {0}> { n = Neg(x) y = Gather(n, i) }",
    "two rows at most": """(float[N,3] x) => (float[A,3] y) <int64[1] a = {0}, int64[1] b = {2}>
        { n = Neg(x) y = Slice(n, a, b) }""",
    "run together beside a sound output": """(float[N,3] x) => (float[N,3] z, float[A,B] y) <int64[2] s = {1,-1}>
        { z = Neg(x) y = Reshape(z, s) }""",
}


@pytest.mark.parametrize("kind", NEGATIONS)
@pytest.mark.parametrize("counts", [(1, 3, 1, 300), (3, 1, 8, 13)])
def test_any_number_of_rows_gets_its_own_replies(kind, counts):
    opened = session(NEGATIONS[kind])
    for count in counts:
        np.testing.assert_array_equal(stacked(opened.ask(rows(count))), -rows(count), strict=True)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_outputs_that_are_not_tensors_with_a_row_each_are_left_out(count):
    opened = session("""(float[N,3] x) => (float[3] column_max, float total, seq(map(int64, float)) z, string[N] label)
        <string[3] names = {"ant", "bee", "chèvre"}, int64[1] zero = {0}> {
            column_max = ReduceMax<keepdims=0>(x, zero)
            total = ReduceSum<keepdims=0>(x)
            z = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2]>(x)
            top = ArgMax<axis=1, keepdims=0>(x)
            label = Gather(names, top)
        }""")
    replies = opened.ask(rows(count)) + opened.ask(rows(1))
    assert [list(reply) for reply in replies] == [["label"]] * (count + 1)
    for reply in replies:
        assert (reply["label"].shape, reply["label"].dtype.kind, reply["label"].item()) == ((), "U", "chèvre")


@pytest.mark.parametrize(
    ("declared", "side", "lengths"),
    [(None, 224, [16, 16, 8]), (None, 32, [40]), (12, 224, [12, 12, 12, 4]), (32, 224, [32, 8]), (None, 999, [1] * 40)],
)
def test_chunks_follow_the_size_of_the_input(declared, side, lengths):
    batch = np.broadcast_to(np.uint8(0), (40, 3, side, side))
    assert [len(chunk) for chunk in chunks(batch, TensorSpec("x", "uint8", (declared, 3, side, side)))] == lengths


def test_padding_cannot_cause_nan():
    assert stacked(session("(float[8,3] x) => (float[8,3] y) { y = Div(x, x) }").ask(rows(3))).tolist() == [[1] * 3] * 3


def test_nan_and_failed_runs_are_errors_that_the_session_outlives():
    opened = session("(float[N,3] x) => (float[N,3] y) { y = Sqrt(x) }")
    with pytest.raises(InputError, match=r"fails on float32 input of shape \(1, 4\): .*Expected: 3"):
        opened.ask(np.ones((2, 4), np.float32))
    with pytest.raises(InputError, match="NaN in its output 'y'"):
        opened.ask(-rows(2))
    np.testing.assert_allclose(stacked(opened.ask(rows(2))), np.sqrt(rows(2)), rtol=1e-6)


@pytest.mark.parametrize("large_from", [1, 1 << 30])
@pytest.mark.parametrize("location", ["weights.data", "gewichte-ü" + "x" * 150])
def test_external_data_is_counted_and_read(tmp_path, monkeypatch, large_from, location):
    monkeypatch.setattr(runtime, "LARGE_MODEL_BYTES", large_from)
    path = tmp_path / "m.onnx"
    with_sidecar(path, location)
    assert stored_bytes(path) == path.stat().st_size + WEIGHTS.nbytes
    np.testing.assert_allclose(stacked(Session(path, "cpu").ask(rows(4))), rows(4) @ WEIGHTS, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("m.ONNX", b"", True),
        ("m.pt", linear().SerializeToString(), False),
        ("m.bin", linear().SerializeToString(), True),
        ("m", linear().SerializeToString(), True),
        ("m.bin", b"PK\x03\x04", False),
        ("m.bin", b"\x80\x02\x8a\n", False),
        ("m.bin", b"\x08\x09\x12\0\0\0\0\0{", False),
    ],
    ids=range(7),
)
def test_onnx_is_known_by_suffix_and_then_by_content(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert is_onnx(tmp_path / name) is expected
    assert not is_onnx(tmp_path)
    assert not is_onnx(tmp_path / "timm" / "resnet18.a1_in1k")


@pytest.mark.parametrize(("device", "message"), [("gpu", "unknown device"), ("cuda:999", "cannot use cuda:999")])
def test_a_device_that_cannot_be_had_is_refused(device, message):
    with pytest.raises(InputError, match=message):
        session(NEGATIONS["free"], device)


@pytest.mark.parametrize("fault", ["raises", "falls back", "fails to run"])
def test_a_broken_gpu_is_left_on_auto_and_reported_on_request(monkeypatch, fault):
    create = runtime._create

    def fail(*_):
        raise RuntimeError("no cuDNN")

    def create_with_broken_gpu(source, providers):
        real = create(source, [runtime.CPU])
        if providers == [runtime.CPU] or fault == "falls back":
            return real
        if fault == "raises":
            fail()
        described = {name: getattr(real, name) for name in ("get_inputs", "get_outputs", "get_modelmeta")}
        return SimpleNamespace(**described, get_providers=lambda: [runtime.CUDA], run=fail)

    monkeypatch.setattr(runtime, "_cuda_obstacle", lambda gpu: None)
    monkeypatch.setattr(runtime, "_create", create_with_broken_gpu)
    opened = session(NEGATIONS["free"], "auto")
    np.testing.assert_array_equal(stacked(opened.ask(rows(3))), -rows(3))
    assert opened.device == "cpu"
    with pytest.raises(InputError, match="cuDNN"):
        session(NEGATIONS["free"], "cuda").ask(rows(3))


@pytest.mark.skipif(not runtime._gpu_count(), reason="needs an NVIDIA GPU")
def test_the_gpu_agrees_with_the_cpu():
    proto = model("(float[N,64,16,16] x) => (float[N,64,14,14] y) { y = Conv(x, w) }")
    generator = np.random.default_rng(0)
    proto.graph.initializer.append(numpy_helper.from_array(generator.standard_normal((64, 64, 3, 3), np.float32), "w"))
    batch = generator.standard_normal((20, 64, 16, 16), np.float32)
    gpu, cpu = (Session(proto.SerializeToString(), device) for device in ("auto", "cpu"))
    # TF32 would be off by about 0.03.
    np.testing.assert_allclose(stacked(gpu.ask(batch)), stacked(cpu.ask(batch)), atol=2e-3)
    assert gpu.device == "cuda:0"


def test_auto_is_quiet_and_light_and_telemetry_is_off_before_the_import(tmp_path):
    onnx.save(linear(), tmp_path / "m.onnx")
    script = """
import os, pathlib, sys
seen = []
def note(event, args):
    if event == "import" and args[0] == "onnxruntime":
        seen.append(os.getenv("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(note)
from ptykit.runtime import Session
Session(pathlib.Path(sys.argv[1]))
print(seen[0], {"torch", "onnx"} & set(sys.modules))
"""
    command = [sys.executable, "-c", script, tmp_path / "m.onnx"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "ORT_DISABLE_TELEMETRY": "0"})
    assert (done.stdout, done.stderr) == ("1 set()\n", "")
