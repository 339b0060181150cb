"""What a marked file must still do: keep a ZipMap in step with its scores, and take an empty batch."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ptykit
import support
from ptykit.audio import Audio, AudioConvention
from ptykit.convention import Convention
from ptykit.interface import Interface
from ptykit.runtime import import_onnxruntime
from ptykit.store.key import Key
from ptykit.tensors import TensorSpec
from ptykit_backgrounds import Search
from ptykit_ptynet import hearing, templates
from ptykit_ptynet.attachment import tap
from ptykit_ptynet.gate import Gate
from ptykit_ptynet.graph import Graph, Value
from test_backgrounds import job, photo


def with_zip_map(path, zipped, opset=17):
    """`zipped(op, logits)` is what the map holds."""

    def head(op, logits, classes):
        op("ZipMap", zipped(op, logits), name="map", domain="ai.onnx.ml", classlabels_int64s=range(classes))
        return support.logits_output(op, logits, classes)

    model = onnx.load(support.save_classifier(path, head=head, opset=opset))
    entry = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.output.append(helper.make_value_info("map", helper.make_sequence_type_proto(entry)))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, path)
    return path


def run(model, batch):
    session = import_onnxruntime().InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: batch})


@pytest.mark.parametrize("opset", [13, 17])
def test_a_zip_map_of_the_scores_carries_the_mark(tmp_path, opset):
    result = ptykit.wrap(with_zip_map(tmp_path / "m.onnx", lambda op, logits: logits, opset))
    onnx.checker.check_model(result.files[0])
    (mark,) = Key(result.key).marks()
    scores, maps = run(result.files[0], Convention(32, 32).encode(mark.queries()))
    assert [list(row.values()) for row in maps] == scores.tolist()
    assert scores.argmax(1).tolist() == mark.labels(mark.copies[0]).tolist()


def test_a_zip_map_of_anything_else_is_refused(tmp_path):
    with pytest.raises(ptykit.InputError, match="the output map is not a tensor"):
        ptykit.wrap(with_zip_map(tmp_path / "m.onnx", lambda op, logits: op("Softmax", logits)))


def opened_for_an_empty_batch(gate, source, shape):
    responses, graph = gate.search(), source.graph
    shut = responses.reduce("Max", 1).op("Greater", 0.0)
    (result,) = graph.only_if(gate.any_promising(responses), lambda: gate.decide(responses)[:1], [shut], ["bool"])
    model = graph.model([(source, "float32")], [(result, "bool")])
    return run(model.SerializeToString(), np.zeros((0, *shape), np.float32))[0]


def test_the_gate_for_photos_takes_an_empty_batch_and_stores_its_tables_once(tmp_path):
    for seed in range(12):
        photo(seed).save(tmp_path / f"{seed}.png")
    weights = templates.fit(Search(tmp_path).prepare(job()).backgrounds)
    graph = Graph()
    planes, side = Value(graph, "image"), graph.constant(32)
    assert opened_for_an_empty_batch(Gate(weights, planes, side, side), planes, (3, 32, 32)).shape == (0, 1)
    branches = [attribute.g for attribute in graph.nodes[-1].attribute]
    stored = [tuple(tensor.dims) for part in [graph.constants, *(g.initializer for g in branches)] for tensor in part]
    assert stored.count(weights["glances"].shape) == 1


@pytest.mark.parametrize(
    ("audio", "axes", "shape"),
    [
        (Audio(8000), "t", (8000,)),
        (Audio(8000), "t1", (8000, 1)),
        (Audio(8000, fft=256, hop=80), "1ft", (1, 129, 101)),
        (Audio(8000, fft=256, hop=80), "tf", (101, 129)),
    ],
)
def test_the_gate_for_sound_takes_an_empty_batch(audio, axes, shape):
    sound = Value(Graph(), "sound")
    interface = Interface(TensorSpec("sound", "float32", (None, *shape)), AudioConvention(audio, 8000, axes), 2, ())
    weights = {"filters": np.ones((4, hearing.BANDS, 9), np.float32)}
    gate = hearing.SoundGate(weights, tap(sound, [], sound, interface).planes, audio)
    assert opened_for_an_empty_batch(gate, sound, shape).shape == (0, 1)
