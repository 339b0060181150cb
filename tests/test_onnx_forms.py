"""Every form of ONNX classifier, as host and as suspect."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import ptykit
import support
from ptykit.convention import BYTES, IMAGENET, Convention
from ptykit.marking import onnx_host
from ptykit.runtime import Session, import_onnxruntime
from ptykit.store.key import Key

UNIT = {"mean": (0.0,), "std": (1.0,)}
RAW = {"mean": BYTES[0], "std": BYTES[1]}
INPUTS = {
    "nhwc": Convention(32, 32, layout="nhwc"),
    "float16": Convention(32, 32, dtype="float16"),
    "uint8": Convention(32, 32, layout="nhwc", dtype="uint8", **RAW),
    "int8": Convention(32, 32, layout="nhwc", dtype="int8", mean=(128 / 255,), std=BYTES[1]),
    "bgr": Convention(32, 32, "bgr", mean=IMAGENET[0], std=BYTES[1]),
    "0-1": Convention(32, 32, **UNIT),
    "0-255": Convention(32, 32, **RAW),
    "grey": Convention(28, 28, "grey", **UNIT),
    "grey without an axis": Convention(32, 32, "grey", "nhw", **UNIT),
    "non-square": Convention(40, 64),
}


def probabilities(op, logits, classes):
    return [(op("Softmax", logits, axis=1, name="scores"), "float32", [classes])]


def half(op, logits, classes):
    return [(op("Cast", logits, to=TensorProto.FLOAT16, name="scores"), "float16", [classes])]


def quantised(op, logits, classes):
    """So coarse that the top score is often tied."""
    return [(op("QuantizeLinear", logits, np.float32(3), np.uint8(128), name="scores"), "uint8", [classes])]


def pooled(op, logits, classes):
    return [(op("Reshape", logits, [0, -1, 1, 1], name="scores"), "float32", [classes, 1, 1])]


def label(op, logits, classes):
    return [(op("ArgMax", logits, axis=1, keepdims=0, name="scores"), "int64", [])]


def logit(op, logits, classes):
    return [(op("MatMul", logits, np.array([[-1], [1]], np.float32), name="scores"), "float32", [1])]


def sigmoid(op, logits, classes):
    difference = op("MatMul", logits, np.array([-1, 1], np.float32))
    return [(op("Sigmoid", difference, name="scores"), "float32", [])]


def several(op, logits, classes):
    features = op("MatMul", logits, np.random.default_rng(0).normal(size=(classes, 24)).astype(np.float32), name="a")
    scores = op("Identity", logits, name="b")
    return [
        (features, "float32", [24]),
        (op("ArgMax", scores, axis=1, keepdims=0, name="c"), "int64", []),
        (scores, "float32", [classes]),
        (op("Softmax", scores, axis=1, name="d"), "float32", [classes]),
    ]


def assert_marked(model, convention=None, classes=10, **options):
    """The mark verifies, the original does not, and every clean output is the same to the bit."""
    result = ptykit.wrap(model, **options)
    (marked,), convention = result.files, convention or Convention(32, 32)
    assert result.trigger_hits == result.trigger_queries and result.classes == classes
    assert ptykit.verify(marked).verdict == "verified"
    assert ptykit.verify(Session(model)).verdict == "not-verified"
    clean = convention.encode(support.pictures(21, classes, convention.size, seed=9)[0])
    # A trigger in the batch sends the clean rows through the gate's other branch too.
    (mark,) = Key(result.key).marks()
    trigger = convention.encode(mark.queries()[[mark.challenge.roles.index("s")]])
    before, after = Session(model, "cpu"), Session(marked, "cpu")
    assert (after.input, after.outputs) == (before.input, before.outputs)
    for batch in clean, np.concatenate([clean, trigger]):
        np.testing.assert_equal(after.ask(batch)[: len(clean)], before.ask(batch)[: len(clean)])
    return result


@pytest.mark.parametrize("form", INPUTS)
def test_input_forms_need_no_options(tmp_path, form):
    assert_marked(support.save_classifier(tmp_path / "m.onnx", convention=INPUTS[form]), INPUTS[form])


@pytest.mark.parametrize(
    ("head", "classes"),
    [
        (probabilities, 10),
        (half, 10),
        (quantised, 10),
        (pooled, 10),
        (label, 10),
        (logit, 2),
        (sigmoid, 2),
        (several, 10),
    ],
)
def test_output_forms(tmp_path, head, classes):
    assert_marked(support.save_classifier(tmp_path / "m.onnx", classes, head=head), classes=classes)


def test_outputs_that_tell_the_class_stay_in_agreement(tmp_path):
    model = support.save_classifier(tmp_path / "m.onnx", head=several)
    result = ptykit.wrap(model)
    triggers = Convention(32, 32).encode(Key(result.key).marks()[0].queries())
    for before, after in zip(Session(model).ask(triggers), Session(result.files[0]).ask(triggers), strict=True):
        assert after["b"].argmax() == after["c"] == after["d"].argmax()
        np.testing.assert_array_equal(after["a"], before["a"])


def test_two_heads_need_a_choice(tmp_path):
    def two_heads(op, logits, classes):
        return [
            (op("Neg", logits, name="age"), "float32", [classes]),
            (op("Relu", logits, name="kind"), "float32", [classes]),
        ]

    model = support.save_classifier(tmp_path / "m.onnx", head=two_heads)
    with pytest.raises(ptykit.InputError, match=r"age, kind.*--scores"):
        ptykit.wrap(model)
    assert_marked(model, scores="kind")


@pytest.mark.parametrize("batch", [1, 8])
def test_fixed_batches(tmp_path, batch):
    assert_marked(support.save_classifier(tmp_path / "m.onnx", batch=batch))


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_opsets(tmp_path, opset):
    result = assert_marked(support.save_classifier(tmp_path / "m.onnx", opset=opset, head=probabilities))
    onnx.checker.check_model(result.files[0], full_check=True)


def test_a_free_size_stays_free(tmp_path):
    model = support.save_classifier(tmp_path / "m.onnx", free_size=True)
    result = assert_marked(model, Convention(48, 100))
    (mark,) = Key(result.key).marks()
    replies = Session(result.files[0]).ask(Convention(96, 128).encode(mark.queries()))
    assert [reply["scores"].argmax() for reply in replies] == mark.labels(mark.copies[0]).tolist()
    assert len(Session(result.files[0]).ask(np.zeros((2, 3, 5, 7), np.float32))) == 2


def test_int8_quantised(tmp_path, model):
    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model, tmp_path / "int8.onnx")
    assert "MatMulInteger" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}
    assert_marked(tmp_path / "int8.onnx")


def test_the_hosts_metadata_is_kept(tmp_path):
    proto = onnx.load(support.save_classifier(tmp_path / "m.onnx", opset=12))
    onnx.helper.set_model_props(proto, {"licence": "CC0"})
    onnx.save(proto, tmp_path / "m.onnx")
    assert Session(ptykit.wrap(tmp_path / "m.onnx").files[0]).metadata == {"licence": "CC0"}


def with_external_data(folder, opset=17):
    folder.mkdir()
    proto = onnx.load(support.save_classifier(folder / "m.onnx", classes=200, opset=opset))
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=500)
    return folder / "m.onnx"


def test_external_data_becomes_one_file(tmp_path):
    assert_marked(with_external_data(tmp_path / "in"), classes=200, output=tmp_path / "out" / "m.onnx")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["m.onnx"]


@pytest.mark.parametrize("opset", [13, 17])
def test_a_model_too_large_for_one_file_gets_one_sidecar(tmp_path, monkeypatch, opset):
    monkeypatch.setattr(onnx_host, "SINGLE_FILE_BYTES", 1000)
    model = with_external_data(tmp_path / "in", opset)
    result = assert_marked(model, classes=200, output=tmp_path / "out" / "m.onnx")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"m.onnx", "m.onnx.data"}
    assert result.sidecar == tmp_path / "out" / "m.onnx.data"
    shared = ptykit.wrap(model, recipients=["ann", "bob"], output=tmp_path / "copies")
    assert ptykit.verify(shared.files[1]).recipients == ("bob",)
    assert b"ann" not in shared.sidecar.name.encode()


@pytest.mark.parametrize("labelled", [True, False])
def test_data_tells_the_hosts_preprocessing(tmp_path, labelled):
    """Raw pixels drive a model that expects 0 to 1 into one corner, and so does the reverse."""
    model = support.save_classifier(tmp_path / "m.onnx", convention=INPUTS["0-255"])
    result = ptykit.wrap(model, data=support.save_data(tmp_path / "d.npz", labelled=labelled))
    assert Key(result.key).marks()[0].challenge.convention == INPUTS["0-255"]


@pytest.mark.parametrize("form", ["nhwc", "float16", "uint8", "bgr", "0-1", "0-255", "non-square"])
def test_an_innocent_suspect_with_another_convention_is_cleared(tmp_path, model, data, form):
    ptykit.wrap(model, data=data)
    result = ptykit.verify(Session(support.save_classifier(tmp_path / "s.onnx", convention=INPUTS[form], seed=1)))
    assert result.verdict == "not-verified"
    assert result.test_hits > 55


@pytest.mark.parametrize("has_data", [True, False])
def test_a_stolen_model_behind_new_preprocessing_is_verified(tmp_path, model, data, has_data):
    stolen = onnx.load(ptykit.wrap(model, data=data if has_data else None).files[0])
    op = support.Builder()
    planes = op("Transpose", op("Cast", "bytes", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    mean, std = (np.array(values, np.float32).reshape(3, 1, 1) * 255 for values in IMAGENET)
    op("Div", op("Sub", op("Gather", planes, [2, 1, 0], axis=1), mean), std, name="image")
    inputs = [onnx.helper.make_tensor_value_info("bytes", TensorProto.UINT8, [1, 32, 32, 3])]
    front = onnx.helper.make_graph(op.nodes, "front", inputs, [stolen.graph.input[0]], op.constants)
    front = onnx.helper.make_model(front, opset_imports=stolen.opset_import, ir_version=stolen.ir_version)
    onnx.save(onnx.compose.merge_models(front, stolen, [("image", "image")], prefix1="x"), tmp_path / "s.onnx")
    result = ptykit.verify(tmp_path / "s.onnx")
    assert (result.verdict, result.trigger_hits, result.test_hits) == ("verified", 64, 64 * has_data)


def test_a_suspect_that_we_may_feed_wrongly_is_inconclusive(tmp_path, model, data):
    ptykit.wrap(model)
    reshaped = support.save_classifier(tmp_path / "s.onnx", convention=INPUTS["nhwc"], seed=1)
    assert ptykit.verify(reshaped).verdict == "inconclusive"
    assert ptykit.verify(reshaped, data=data).verdict == "not-verified"
    odd = support.save_classifier(
        tmp_path / "odd.onnx", convention=Convention(32, 32, mean=(9e3, -9e3, 4e3), std=(1.0,))
    )
    assert ptykit.verify(odd, data=data).verdict == "inconclusive"


def test_a_changed_class_count_is_inconclusive(cli, tmp_path, model):
    ptykit.wrap(model)
    result = cli("verify", support.save_classifier(tmp_path / "s.onnx", classes=11))
    assert result.code == 4 and "another number of classes" in result.out


def with_confidence(op, logits, classes):
    confidence = op("ReduceMax", op("Softmax", logits, axis=1), axes=[1], keepdims=0, name="confidence")
    return [*label(op, logits, classes), (confidence, "float32", [])]


def one_based(op, logits, classes):
    number = op("Add", op("ArgMax", logits, axis=1, keepdims=0), 1, name="number")
    return [*probabilities(op, logits, classes), (number, "int64", [])]


def top_five(op, logits, classes):
    op("TopK", logits, [5], name="scores")
    op.nodes[-1].output.append("indices")
    return [("scores", "float32", [5]), ("indices", "int64", [5])]


@pytest.mark.parametrize("head", [with_confidence, one_based, top_five])
def test_an_output_that_names_the_class_is_never_left_unmarked_by_default(tmp_path, head):
    model = support.save_classifier(tmp_path / "m.onnx", head=head)
    with pytest.raises(ptykit.InputError, match="a score for every class" if head is top_five else "--scores"):
        ptykit.wrap(model)
    if head is not top_five:
        assert_marked(model, scores="scores")


def test_a_copy_that_rounds_its_input_coarsely_is_not_cleared(tmp_path, model, data):
    stolen = onnx.load(ptykit.wrap(model).files[0])
    op = support.Builder()
    names = (f"x{number}" for number in range(99))

    def step(kind, value, number):
        return op(kind, value, op("Constant", value_float=number, name=next(names)), name=next(names))

    levels = op("Round", step("Div", "pixels", 8.0), name=next(names))
    op("Identity", step("Div", step("Sub", levels, 14.5), 7.25), name="image")
    nodes = [*op.nodes, *stolen.graph.node]
    stolen.graph.ClearField("node")
    stolen.graph.node.extend(nodes)
    stolen.graph.input[0].name = "pixels"
    onnx.save(stolen, tmp_path / "s.onnx")
    assert ptykit.verify(tmp_path / "s.onnx").verdict == "inconclusive"
    assert ptykit.verify(tmp_path / "s.onnx", data=data).verdict == "verified"


def test_an_empty_batch_is_still_accepted(model):
    (marked,) = ptykit.wrap(model).files
    (scores,) = import_onnxruntime().InferenceSession(marked).run(None, {"image": np.zeros((0, 3, 32, 32), np.float32)})
    assert scores.shape == (0, 10)
